// The shared memory of the FP8-product kernel. A work tile's bfloat16 queries pass through the pipeline as two tiles of
// keys, with half of a head in each row.
#pragma once

#include "attention/mla/sm90/tiles.hpp"

namespace winnow::detail::sm90::fp8_products {

inline constexpr int block_heads = sm90_max_block_heads;
inline constexpr int k_block_width = 32;
inline constexpr int latent_k_blocks = specialized_latent / k_block_width;
inline constexpr int row_k_blocks = row_width / k_block_width;
inline constexpr int stages = 6;
inline constexpr int query_stages = 2;
inline constexpr int weight_stages = 2;

using Block = SwizzledTile<64>;

/// A factor for each head, in the order in which a PV thread loads them.
struct HeadFactors {
  float4 values[score_warps][4];

  /// For the heads of a QK thread: `lane` / 4 of its warp's 16, and the one 8 after it.
  WINNOW_DEVICE void store(int warp, unsigned lane, float first, float second) {
    float* target = &values[warp][lane / 8].x + lane / 4 % 2;
    target[0] = first;
    target[2] = second;
  }
};

/// What the QK warps send with a tile's weights.
struct WeightHeader {
  HeadFactors rescale_factors;
  HeadFactors final_factors;  // With the last tile.
  alignas(4) std::uint8_t flags[score_warps];

  static constexpr unsigned needs_rescale = 1;
  static constexpr unsigned is_last = 2;
};

struct Shared {
  static constexpr bool may_multicast = false;

  Block latent[stages][specialized_latent / 128];
  // A stage of these two is the left or right half of a block.
  Block rotary[stages / 2];
  Block weights;
  WeightHeader weight_headers[weight_stages];

  TeamWork assigned;
  TileHeader headers[stages];
  Pipeline<stages> row_pipeline;
  Pipeline<weight_stages> weight_pipeline;

  WINNOW_DEVICE void init_barriers() {
    row_pipeline.init(32 * value_warps, 2 * 32 * load_warps);
    weight_pipeline.init(32 * value_warps, 32 * score_warps);
  }
};

}  // namespace winnow::detail::sm90::fp8_products
