// The parameters, tile shapes and shared memory of the sm90 scoring kernel.
#pragma once

#include "arch/sm90/pipeline.hpp"
#include "arch/sm90/tensor_map.hpp"
#include "arch/sm90/wgmma.hpp"
#include "selection/row_tasks.hpp"
#include "selection/score_tiles.hpp"

namespace winnow::detail::sm90::scoring {

inline constexpr int key_width = 128;
inline constexpr int tile_keys = 64;  // The M of one MMA.
inline constexpr int stage_keys = 2 * tile_keys;
inline constexpr int consumer_warps = 8;
inline constexpr int producer_warps = stage_keys / 32;
inline constexpr int task_warps = producer_warps - 1;  // They run the row tasks.
inline constexpr int max_copied_offsets = 160;
/// An SM then has room for a top-k team, but not for a second scoring team, which would unbalance a dependent launch.
inline constexpr int stages = 6;

using Scheduler = StreamKScheduler<ScoreProblem<stage_keys>>;
static_assert(TileScheduler<Scheduler>);

struct Parameters {
  TensorMap codes{};
  Scoring scoring;
  RowTasks row_tasks;
  bool uses_tma = false;
  int box_shift = 0;               // With TMA, one box is 2^box_shift keys of one page.
  float relu_factor = 1;           // 0 for the identity.
  float min_score = not_a_number;  // Unless it is NaN, it replaces the scores that are.
};

/// A warpgroup multiplies a tile of keys by all heads of `Tokens` tokens. The two warpgroups have the same tokens
/// and different tiles or, with `SharesTiles`, different tokens and the same tiles.
template <int Tokens, int Heads, bool SharesTiles = false>
struct Shape {
  static constexpr bool shares_tiles = SharesTiles;
  static constexpr int heads = Heads;
  static constexpr int block_tokens = shares_tiles ? 2 * Tokens : Tokens;
  static constexpr int columns = Tokens * Heads;
  /// A quad holds an accumulator row. The columns are ordered so that a lane has a part of one token, or whole tokens.
  static constexpr int token_lanes = max(4 / Tokens, 1);
  static constexpr int lane_tokens = max(Tokens / 4, 1);
  static constexpr int lane_heads = columns / 4;

  /// Returns the first token in the block of a lane, from its index in its quad.
  WINNOW_DEVICE static int get_token(int warpgroup, int quad_lane) {
    return (shares_tiles ? warpgroup * Tokens : 0) + quad_lane / token_lanes * lane_tokens;
  }
};

template <class Shape>
struct Shared {
  SwizzledTile<Shape::columns> queries[2];  // By warpgroup.
  alignas(16) float weights[2][max(Shape::columns, 128)];
  alignas(16) float scales[stages][stage_keys];
  Pipeline<stages> pipeline;
  std::int32_t offsets[max_copied_offsets];  // A copy of a small batch.
  std::int32_t lengths[max_copied_offsets];
  int unused;
  SwizzledTile<stage_keys> keys[stages];  // Last, since a launch may omit some.
};

}  // namespace winnow::detail::sm90::scoring
