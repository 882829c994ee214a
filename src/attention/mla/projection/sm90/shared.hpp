// The parameters and shared memory of the sm90 projection kernel.
#pragma once

#include "arch/sm90/pipeline.hpp"
#include "arch/sm90/tensor_map.hpp"
#include "arch/sm90/wgmma.hpp"
#include "attention/mla/projection/sm90/launch.hpp"

namespace winnow::detail::sm90::projection {

inline constexpr int tile_tokens = 128;
inline constexpr int block_width = 128;  // A block of weights is square, and has one scale.
inline constexpr int max_blocks = 4;     // Of one head.
inline constexpr int consumer_warps = 8;
inline constexpr int rotation_warps = 3;
inline constexpr int rotary_width = 64;

struct Params {
  TensorMap inputs[ProjectionLaunch::max_projections];
  TensorMap outputs[ProjectionLaunch::max_projections];
  ProjectionLaunch work;
  int token_splits;  // The teams of one head of one projection.
};

/// A team's head of one projection, and its tiles of tokens.
struct WorkTile {
  int projection;
  int head;
  int first_tile;
  int end_tile;
  int input_blocks;
  int output_blocks;
};

struct Shared {
  static constexpr int stages = 5;

  SwizzledTile<block_width> weights[max_blocks][block_width / 64];  // In bfloat16, and in the order of the codes.
  SwizzledTile<tile_tokens> inputs[stages];                         // 64 columns each.
  SwizzledTile<16> output_staging[consumer_warps][1];
  float scales[max_blocks];
  Pipeline<stages> pipeline;
};

}  // namespace winnow::detail::sm90::projection
