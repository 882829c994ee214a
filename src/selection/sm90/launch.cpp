// Chooses the sm90 scoring kernel's shape, copy path and scratch, and launches it.
#include "launch/launch.hpp"

#include "selection/sm90/kernel.hpp"

namespace winnow::detail {
namespace sm90::scoring {
namespace {

/// TMA treats two FP8 values as one element.
TensorMap::Rows get_pair_rows(const IndexKeys& keys) {
  const auto& storage = keys.codes.storage;
  return {reinterpret_cast<const std::uint16_t*>(storage.data), {storage.stride[0] / 2, storage.stride[1] / 2, 0, 1}};
}

TensorMap::Shape get_pair_shape(const IndexKeys& keys) {
  return {keys.codes.table.page_count, keys.codes.table.page_size.value(), 1, keys.width / 2};
}

/// A box fills whole swizzle patterns of 8 keys, and its scales come in one bulk copy.
bool supports_tma(const IndexKeys& keys) {
  return keys.codes.table.page_size.value() % 8 == 0 &&
         TensorMap::can_describe(get_pair_rows(keys), get_pair_shape(keys)) && keys.scales.stride[1] == 1 &&
         rows_aligned(keys.scales, 16);
}

/// Omits the stages that no team can reach, whatever the lengths and offsets, so that the kernel can start earlier.
template <class Shape>
std::size_t get_scratch_bytes(const Scoring& scoring, int teams) {
  const double blocks =
      1.0 * scoring.candidates.batch.sequences * ceil_div(scoring.end_row - scoring.first_row, Shape::block_tokens);
  const double cost = blocks * (ceil_div(scoring.candidates.limit, stage_keys) + ScoreProblem<stage_keys>::setup_cost);
  const auto unused_stages = static_cast<std::size_t>(max(stages - std::ceil(cost / teams), 0.0));
  return sizeof(Shared<Shape>) - unused_stages * sizeof(SwizzledTile<stage_keys>);
}

template <class Shape>
void launch_shape(const Call<Kokkos::Cuda>& call, const Scoring& scoring) {
  const IndexKeys& keys = scoring.keys;
  const int teams = call.device().sm_count;
  const RowTasks row_tasks(scoring, task_warps * teams);
  Kernel<Shape> kernel{{.scoring = scoring,
                        .row_tasks = row_tasks,
                        .uses_tma = supports_tma(keys),
                        .relu_factor = scoring.applies_relu ? 1.0F : 0.0F,
                        .min_score = scoring.ranks_nan_lowest ? -infinity : not_a_number}};
  if (kernel.uses_tma) {
    kernel.box_shift = std::countr_zero(static_cast<unsigned>(keys.codes.table.page_size.value() | tile_keys));
    kernel.codes = TensorMap(get_pair_rows(keys), get_pair_shape(keys), 1 << kernel.box_shift);
  }
  const Grid grid{
      .teams = teams, .scratch_bytes = get_scratch_bytes<Shape>(scoring, teams), .reserves_max_scratch = true};
  launch_extended(call, "winnow::index_scores::hopper", grid, kernel);
}

}  // namespace
}  // namespace sm90::scoring

const char* get_sm90_scoring_unsupported_reason(const Scoring& scoring) {
  using namespace sm90::scoring;
  const IndexKeys& keys = scoring.keys;
  if (!has_sm90_operands(scoring)) return "one group of E4M3 queries with weights, and a scaled key for each candidate";
  if (scoring.heads > 64) return "at most 64 heads";
  if (keys.width > key_width || keys.width % 16 != 0) return "a width that is a multiple of 16, up to 128";
  if (keys.codes.table.width == 0) return "a page table that is not empty";
  if (!rows_aligned(keys.codes.storage, 16) || !rows_aligned(scoring.q, 16)) return "16-byte-aligned keys and queries";
  return scoring.heads > 1 && scoring.weights.stride[2] != 1 ? "contiguous weights for each token" : nullptr;
}

template <class Exec>
void launch_sm90_scoring(const Call<Exec>& call, const Scoring& scoring) {
  using namespace sm90::scoring;
  const Batch& batch = scoring.candidates.batch;
  const int average_tokens = ceil_div(batch.rows, max(batch.sequences, 1));
  if (average_tokens == 1) return launch_shape<Shape<1, 64>>(call, scoring);
  if (scoring.heads <= 16) {
    return average_tokens <= 4 ? launch_shape<Shape<4, 16>>(call, scoring)
                               : launch_shape<Shape<8, 16, true>>(call, scoring);
  }
  // With few tiles per team, reading the keys twice costs less than the widest shape's prologue.
  const double max_tiles = 1.0 * batch.sequences * scoring.candidates.limit / stage_keys;
  const bool is_small = scoring.heads > 32 && max_tiles <= 8 * call.device().sm_count;
  if (average_tokens == 2 || (average_tokens <= 4 && is_small)) return launch_shape<Shape<2, 64>>(call, scoring);
  if (average_tokens <= 4) {
    return scoring.heads <= 32 ? launch_shape<Shape<4, 32>>(call, scoring) : launch_shape<Shape<4, 64>>(call, scoring);
  }
  scoring.heads <= 32 ? launch_shape<Shape<4, 32, true>>(call, scoring)
                      : launch_shape<Shape<4, 64, true>>(call, scoring);
}

WINNOW_FUNCTION_INSTANCE(launch_sm90_scoring, Kokkos::Cuda)

}  // namespace winnow::detail
