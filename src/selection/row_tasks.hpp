// The scoring kernels' work for each row, beside its scores: the token's faults, and the padding after its scores.
#pragma once

#include "core/divisor.hpp"
#include "primitives/collectives.hpp"
#include "primitives/pack.hpp"
#include "selection/scoring.hpp"

namespace winnow::detail {

/// The work of `worker_count` warps. With few rows, several share one.
class RowTasks {
 public:
  RowTasks() = default;
  RowTasks(const Scoring& scoring, int worker_count)
      : worker_count_(worker_count),
        part_count_(clamp(worker_count / (scoring.end_row - scoring.first_row), 1, 64)),
        heads_(scoring.heads) {}

  /// Each of the warps calls it, with its own rank as `worker`. `AlignedQueries` is that of `load_pack`.
  template <bool AlignedQueries, class Team>
  WINNOW_INLINE void run(const Team& team, const Scoring& scoring, int worker) const {
    const int part = part_count_.remainder(worker);
    const unsigned row_count = scoring.end_row - scoring.first_row;
    WINNOW_UNROLL_BY(1)
    for (unsigned i = part_count_.quotient(worker); i < row_count; i += worker_count_) {
      const int row = scoring.first_row + static_cast<int>(i);
      const TokenPosition token = scoring.candidates.batch.locate(team, row);
      const int count = scoring.candidates.get_count(token);
      Fault fault = scoring.candidates.get_fault(token);
      if (has_non_finite_query<Team, AlignedQueries>(scoring, row, part * Team::warp_size + team.lane()) && count > 0) {
        fault = max(fault, Fault::non_finite_input);
      }
      if (fault != Fault::none) [[unlikely]] {
        scoring.faults.report(row, fault);
      }
      const int padding = scoring.padded_columns - count;
      if (padding <= 0) continue;
      const int part_size = part_count_.quotient(padding - 1) + 1;
      const int first = count + part * part_size;
      const int end = min(first + part_size, scoring.padded_columns);
      for (int group = 0; group < scoring.groups; ++group) {
        float* scores = scoring.scores.at(static_cast<int>(i), group);
        WINNOW_UNROLL_BY(4)
        for (int column = first + team.lane(); column < end; column += Team::warp_size) scores[column] = not_a_number;
      }
    }
  }

 private:
  /// Returns whether this thread's part of a query has a value or a weight that is not finite. That makes all of its
  /// scores NaN or infinite, and the selection from them meaningless.
  template <class Team, bool Aligned>
  [[nodiscard]] WINNOW_INLINE bool has_non_finite_query(const Scoring& scoring, int row, int thread) const {
    constexpr int pack_size = Team::is_simt ? 16 : 128;
    // Only a magnitude that is not finite carries into the sign bit of its element. MXFP4 has NaN only
    // in a scale, whose top bit must be set too. Aligned queries are E4M3.
    const bool is_bfloat16 = !Aligned && scoring.query_format == IndexFormat::bf16;
    const bool is_mxfp4 = !Aligned && scoring.query_format == IndexFormat::mxfp4;
    const std::uint32_t signs = is_bfloat16 ? 0x80008000 : 0x80808080;
    const std::uint32_t increments = is_bfloat16 ? 0x00800080 : 0x01010101;
    const int head_bytes =
        is_mxfp4 ? scoring.keys.width / mxfp4_block_width : scoring.keys.width * (is_bfloat16 ? 2 : 1);
    const int head_shift = find_highest_bit((head_bytes - 1U) / pack_size) + 1;
    std::uint32_t carries = 0;
    bool has_bad_weight = false;
    WINNOW_UNROLL_BY(1)
    for (int i = thread; i < scoring.groups * scoring.heads << head_shift; i += part_count_.value() * Team::warp_size) {
      const int group = heads_.quotient(i >> head_shift);
      const int head = heads_.remainder(i >> head_shift);
      const int column = (i & ((1 << head_shift) - 1)) * pack_size;
      const float weight = scoring.weights ? scoring.weights(row, group, head) : 1;
      const std::uint8_t* codes = (is_mxfp4 ? scoring.query_scales : scoring.q).at(row, group, head) + column;
      const auto pack = load_pack<std::uint8_t, pack_size, Aligned>(codes, head_bytes - column);
      WINNOW_UNROLL
      for (const std::uint32_t word : pack.words) carries |= ((word & ~signs) + increments) & (is_mxfp4 ? word : ~0U);
      has_bad_weight |= !(fabsf(weight) < infinity);
    }
    return has_bad_weight || (carries & signs) != 0;
  }

  int worker_count_ = 0;
  Divisor part_count_;
  Divisor heads_;
};

/// A warp collective. Returns whether the batch's offsets are in order. Otherwise no row may get scores, since all are
/// faults. A scheduler checks only each sequence's own offsets.
template <class Team>
WINNOW_INLINE bool has_ordered_offsets(const Team& team, const Scoring& scoring, const Batch& batch) {
  return scoring.precedes_top_k || team.ballot(batch.has_disordered_offsets(team.lane(), Team::warp_size)) == 0;
}

}  // namespace winnow::detail
