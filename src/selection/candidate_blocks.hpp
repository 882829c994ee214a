// The kernels of two-level selection. One gives each block of keys the maximum of their scores, for a top-k of blocks,
// and the other restricts a token's candidates to given blocks. A team takes `team_blocks` blocks of one row.
#pragma once

#include "primitives/atomics.hpp"
#include "primitives/collectives.hpp"
#include "selection/scoring.hpp"

namespace winnow::detail {

struct ScoreBlocks {
  static constexpr int threads = 256;
  static constexpr int team_blocks = 1024;

  Candidates candidates;
  Strided<float, 3> scores;
  int first_row;
  Divisor block_size;

  [[nodiscard]] WINNOW_INLINE int count_blocks(int key_count) const { return ceil_div(key_count, block_size.value()); }
  [[nodiscard]] WINNOW_INLINE int get_row_teams() const { return count_blocks(candidates.limit) / team_blocks + 1; }

  struct Work {
    int row;  // Of the pass.
    int first_block;
    int first_key;
    int key_count;  // Of the row.
  };

  template <class Team>
  [[nodiscard]] WINNOW_INLINE Work get_work(const Team& team) const {
    const int row = team.league_rank() / get_row_teams();
    const int first_block = team.league_rank() % get_row_teams() * team_blocks;
    return {row, first_block, first_block * block_size.value(),
            candidates.get_count(candidates.batch.locate(team, first_row + row))};
  }
};

/// A token's last block scores +inf. NaN scores are ignored, so a block of them is not selected.
struct BlockMaximaKernel : ScoreBlocks {
  Strided<float, 2> maxima;
  Strided<std::int32_t, 1> block_counts;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    const Work work = get_work(team);
    const int block_count = count_blocks(work.key_count);
    if (work.first_block == 0 && team.rank() == 0) block_counts(work.row) = block_count;
    for_each_strided(team, min(block_count - work.first_block, +team_blocks), [&](int i) {
      const int block = work.first_block + i;
      const bool is_last = block == block_count - 1;
      float maximum = is_last ? infinity : not_a_number;
      const float* block_scores = scores.at(work.row, 0, block * block_size.value());
      for (int key = 0; !is_last && key < block_size.value(); ++key) maximum = fmaxf(maximum, block_scores[key]);
      maxima(work.row, block) = maximum;
    });
  }
};

/// Replaces the scores outside a row's `blocks` by NaN. The scratch is a bitmap of the team's blocks.
struct MaskBlocksKernel : ScoreBlocks {
  static constexpr std::size_t scratch_bytes = team_blocks / 8;

  Strided<const std::int32_t, 2> blocks;
  int column_count;  // Of `blocks`.
  FaultSink faults;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    const Work work = get_work(team);
    const int block_count = count_blocks(work.key_count);
    if (work.first_block >= block_count) return;
    auto* bitmap = reinterpret_cast<std::uint32_t*>(team.scratch());
    for_each_strided(team, team_blocks / 32, [&](int word) { bitmap[word] = 0; });
    team.barrier();
    for_each_strided(team, column_count, [&](int column) {
      const int block = blocks(first_row + work.row, column);
      if (block >= block_count && work.first_block == 0) faults.report(first_row + work.row, Fault::index_out_of_range);
      const unsigned bit = static_cast<unsigned>(block) - work.first_block;
      if (block >= 0 && bit < team_blocks) team_test_and_set(bitmap, bit);
    });
    team.barrier();
    for_each_strided(team, min(work.key_count - work.first_key, team_blocks * block_size.value()), [&](int i) {
      const int bit = block_size.quotient(i);
      if ((bitmap[bit / 32] >> bit % 32 & 1) == 0) scores(work.row, 0, work.first_key + i) = not_a_number;
    });
  }
};

}  // namespace winnow::detail
