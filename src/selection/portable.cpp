// Index scores on any back end: score(token, key) = scale(key) * sum over heads of weight * activation(q . k).
//
// A persistent team of 128 threads takes stream-K work tiles. It stages a block's queries in scratch, one row per head,
// multiplies them by 32 keys at a time, and sums the heads with one warp per token and group.
#include <winnow/selection.hpp>

#include "cache/key_codec.hpp"
#include "gemm/team_tile.hpp"
#include "launch/launch.hpp"
#include "selection/row_tasks.hpp"
#include "selection/score_tiles.hpp"

namespace winnow::detail {

struct PortableScoringKernel : Scoring {
  static constexpr int threads = 128;
  static constexpr int teams_per_sm = 6;
  static constexpr int get_tile_rows(bool is_simt) { return is_simt ? 64 : 16; }

  int block_tokens;
  RowTasks row_tasks{};

  template <bool IsSimt>
  struct Scratch {
    Arena& arena;
    const PortableScoringKernel& kernel;
    int rows = round_up(kernel.block_tokens * kernel.groups * kernel.heads, get_tile_rows(IsSimt));
    int depth = round_up(kernel.keys.width, k_block_size);
    RowMajorTile<IsSimt> queries = RowMajorTile<IsSimt>::allocate(arena, rows, depth);
    OperandB<IsSimt> keys = OperandB<IsSimt>::allocate(arena, tile_columns, depth);
    // On a GPU a weight is stored in the padding of its query's row, so that the largest shape fits 99 KB.
    int weight_stride = IsSimt ? queries.stride / 2 : 1;
    float* weights = IsSimt ? reinterpret_cast<float*>(queries.data) + depth / 2 : arena.allocate<float>(rows);
    float* terms = arena.allocate<float>(rows * tile_columns);  // [row, key]
    const std::uint8_t** sources = arena.allocate<const std::uint8_t*>(tile_columns);
    float* scales = arena.allocate<float>(tile_columns);
  };

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    Arena arena(team.scratch());
    const Scratch<Team::is_simt> scratch{arena, *this};
    StreamKScheduler<ScoreProblem<tile_columns>> scheduler(team, {*this, candidates.batch, block_tokens});
    const bool is_ordered = has_ordered_offsets(team, *this, candidates.batch);
    for (ScoreBlock block{}; is_ordered && scheduler.get_next_work(block);) {
      // The team that has the first tile of a region takes all of it.
      const int region_tiles = max((1 << candidates.key_shift) / tile_columns, 1);
      const auto round_to_region = [&](int tile) { return (tile + region_tiles - 1) & -region_tiles; };
      load_queries(team, scratch, block);
      for (int key_tile = round_to_region(block.first_tile); key_tile < round_to_region(block.end_tile); ++key_tile) {
        find_keys(team, scratch, block, key_tile * tile_columns);
        team.barrier();
        const auto find_scales = [&](int column) {
          return keys.codes.find_address(block.sequence, key_tile * tile_columns + column).scales;
        };
        stage_rows(
            team, scratch.keys, tile_columns, keys.format, [&](int column) { return scratch.sources[column]; },
            find_scales);
        team.barrier();
        compute_terms(team, scratch, block);
        team.barrier();
        sum_heads(team, scratch, block, key_tile * tile_columns);
        team.barrier();
      }
    }
    // The last teams have the fewest scores.
    row_tasks.run<false>(team, *this, (team.league_size() - team.league_rank()) * Team::warps - 1 - team.warp());
  }

 private:
  /// `find_codes(row)` is null for a row of zeros. `find_scales(row)` gives the block scales of the others, for MXFP4.
  template <class Team, class Operand, class FindCodes, class FindScales>
  WINNOW_INLINE void stage_rows(const Team& team, const Operand& operand, int row_count, IndexFormat format,
                                const FindCodes& find_codes, const FindScales& find_scales) const {
    if (format == IndexFormat::e4m3)
      return stage_operand<float8_e4m3, false>(team, operand, row_count, keys.width, find_codes);
    if (format == IndexFormat::bf16)
      return stage_operand<bfloat16, false>(team, operand, row_count, keys.width, find_codes);
    const int row_vectors = keys.width / codec_width;
    for_each_strided(team, row_count * row_vectors, [&](int i) {
      const int row = i / row_vectors;
      const int column = i % row_vectors * codec_width;
      const std::uint8_t* codes = find_codes(row);
      const CodecValues values = codes != nullptr ? decode_mxfp4(codes, find_scales(row), column) : CodecValues{};
      operand.store(row, column, to_pack<bfloat16>(values), codec_width);
    });
  }

  template <class Team, class Memory>
  WINNOW_INLINE void load_queries(const Team& team, const Memory& scratch, const ScoreBlock& block) const {
    const int row_count = block.tokens * groups * heads;
    const auto find = [&](const auto& tensor, int row) {
      return row < row_count ? tensor.at(block.row + row / heads / groups, row / heads % groups, row % heads) : nullptr;
    };
    const int rows = round_up(row_count, get_tile_rows(Team::is_simt));
    stage_rows(
        team, scratch.queries, rows, query_format, [&](int row) { return find(q, row); },
        [&](int row) { return find(query_scales, row); });
    for_each_strided(team, rows, [&](int row) {
      scratch.weights[row * scratch.weight_stride] = row < row_count ? (weights ? *find(weights, row) : 1) : 0;
    });
  }

  template <class Team, class Memory>
  WINNOW_INLINE void find_keys(const Team& team, const Memory& scratch, const ScoreBlock& block, int first) const {
    for_each_strided(team, tile_columns, [&](int column) {
      const int key = first + column;
      const int page = key < block.keys ? keys.find_page(block.sequence, key) : -1;
      scratch.sources[column] = page < 0 ? nullptr : keys.codes.storage.at(page, keys.get_slot(key));
      scratch.scales[column] = page < 0 ? not_a_number : (keys.scales ? keys.scales(page, keys.get_slot(key)) : 1);
      if (page < 0 && keys.get_slot(key) == 0) report_unmapped(*this, block, key);
    });
  }

  template <class Team, class Memory>
  WINNOW_INLINE void compute_terms(const Team& team, const Memory& scratch, const ScoreBlock& block) const {
    constexpr int rows = get_tile_rows(Team::is_simt);
    const float min_dot = applies_relu ? 0 : -infinity;
    for (int first = 0; first < block.tokens * groups * heads; first += rows) {
      TeamTile<Team, rows> tile(team);
      tile.add_product(scratch.queries.from(first * scratch.queries.stride), scratch.keys, scratch.depth);
      tile.for_each([&](int row, int column, float dot) {
        scratch.terms[(first + row) * tile_columns + column] =
            scratch.weights[(first + row) * scratch.weight_stride] * max(dot, min_dot);
      });
    }
  }

  template <class Team, class Memory>
  WINNOW_INLINE void sum_heads(const Team& team, const Memory& scratch, const ScoreBlock& block, int first) const {
    constexpr int lane_keys = tile_columns / Team::warp_size;
    for (int list = team.warp(); list < block.tokens * groups; list += Team::warps) {
      Floats<lane_keys> sums{};
      const float* terms = scratch.terms + list * heads * tile_columns + team.lane();
      for (int head = 0; head < heads; ++head) {
        for (int i = 0; i < lane_keys; ++i) sums[i] += terms[head * tile_columns + i];
      }
      const int token = list / groups;
      for (int i = 0; i < lane_keys; ++i) sums[i] *= scratch.scales[team.lane() + i];
      const int key = first + team.lane();
      const int count = candidates.get_key_count(block.position + token) - key;
      float* target = scores.at(block.row + token - first_row, list % groups, key >> candidates.key_shift);
      if (candidates.key_shift > 0) {
        store_region_maxima(team, sums, key, count, target);
      } else {
        for (int i = 0; i < lane_keys && i < count; ++i) target[i] = map_for_ranking(sums[i]);
      }
    }
  }

  /// A warp collective. A lane has the scores of the keys from `key` on, of which `count` are valid. A region of
  /// several tiles keeps its running maximum in `target`.
  template <class Team, int N>
  WINNOW_INLINE void store_region_maxima(const Team& team, Floats<N> values, int key, int count, float* target) const {
    const auto combine = [](float a, float b) { return a > b || std::isnan(a) ? a : b; };
    const int region_mask = (1 << candidates.key_shift) - 1;
    const int tile_keys = min(region_mask + 1, +tile_columns);  // Of one region.
    for (int distance = 1; distance < tile_keys; distance *= 2) {
      if constexpr (Team::is_simt) {
        values[0] = combine(values[0], team.shuffle_xor(values[0], distance));
      } else {
        for (int i = 0; i < N; i += 2 * distance) values[i] = combine(values[i], values[i + distance]);
      }
    }
    if ((key & (tile_keys - 1)) != 0) return;
    for (int i = 0; i < N && i < count; i += tile_keys, ++target) {
      const float value = values[Team::is_simt ? 0 : i];
      const float maximum = (key & region_mask) == 0 ? value : combine(value, *target);
      *target = ((key + tile_keys) & region_mask) == 0 ? map_for_ranking(maximum) : maximum;
    }
  }

  /// Top-k never selects NaN, so `ranks_nan_lowest` maps NaN to -inf, and -inf to the lowest finite value.
  [[nodiscard]] WINNOW_INLINE float map_for_ranking(float score) const {
    constexpr float lowest = std::numeric_limits<float>::lowest();
    if (!ranks_nan_lowest) return score;
    return score >= -infinity ? max(score, lowest) : -infinity;
  }
};

ScoringPlan plan_portable_scoring(const Device& device, const Scoring& scoring, bool is_simt) {
  using Kernel = PortableScoringKernel;
  const Batch& batch = scoring.candidates.batch;
  const int average_tokens = ceil_div(batch.rows, max(batch.sequences, 1));
  const int block_rows = is_simt && scoring.keys.width > 128 ? 64 : max_index_heads;
  const Kernel kernel{scoring, max(min(block_rows / (scoring.groups * scoring.heads), average_tokens), 1)};
  const std::size_t bytes =
      is_simt ? get_layout_bytes<Kernel::Scratch<true>>(kernel) : get_layout_bytes<Kernel::Scratch<false>>(kernel);
  const auto resident_teams = clamp<std::int64_t>(device.max_scratch_bytes / (bytes + 1024), 1, Kernel::teams_per_sm);
  // Teams that start between another kernel's would fragment the scratch, and not all be resident at once.
  return {{.teams = device.sm_count * resident_teams, .scratch_bytes = bytes, .overlaps_primary_kernel = false},
          kernel.block_tokens};
}

template <class Exec>
void launch_portable_scoring(const Call<Exec>& call, const Scoring& scoring) {
  const ScoringPlan plan = plan_portable_scoring(call.device(), scoring, is_simt<Exec>);
  const int warps = is_simt<Exec> ? PortableScoringKernel::threads / 32 : 1;
  launch(call, "winnow::index_scores::portable", plan.grid,
         PortableScoringKernel{scoring, plan.block_tokens, {scoring, static_cast<int>(plan.grid.teams) * warps}});
}

WINNOW_INSTANTIATE(launch_portable_scoring)

}  // namespace winnow::detail
