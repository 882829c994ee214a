// The shared memory of the shared-operand kernel. A work tile's queries pass through the pipeline like a tile of keys,
// into the QK warps' registers, which leaves enough shared memory for three stages.
#pragma once

#include "arch/sm90/wgmma.hpp"
#include "attention/mla/sm90/tiles.hpp"
#include "gemm/warp_tile.hpp"

namespace winnow::detail::sm90::shared_operand {

inline constexpr int latent_blocks = specialized_latent / 64;
inline constexpr int stages = 3;

using Block = SwizzledTile<64>;

/// What the QK warps send with a tile's weights, for the two heads of each lane.
struct alignas(16) Factors {
  float2 rescale_factors;
  float2 inverse_sums;  // With the last tile.
};

struct Shared {
  static constexpr bool may_multicast = false;

  Block latent[stages][latent_blocks];
  Block rotary;  // Read only as a tile's scores begin, so one is enough.
  Block weights;
  // The last 9 of the queries' 36 k-blocks, which the registers cannot hold.
  Block q_rotary;
  Block q_last_block;
  KBlockTile q_odd_k_block;
  Factors factors[32];
  int weights_are_last;

  TeamWork assigned;
  TileHeader headers[stages];
  // Unlike a `Pipeline`, these release each producer warp's 16 rows, one k-block of P V, as soon as it is multiplied.
  Mbarrier loaded[stages];
  Mbarrier used[stages][load_warps];
  Mbarrier rotary_used;
  Pipeline<1> weight_pipeline;

  WINNOW_DEVICE void init_barriers() {
    for (int stage = 0; stage < stages; ++stage) {
      loaded[stage].init(2 * 32 * load_warps);
      for (Mbarrier& barrier : used[stage]) barrier.init(32);  // One QK warp, or 4 lanes of each PV warp.
    }
    rotary_used.init(32 * score_warps);
    weight_pipeline.init(32 * value_warps, 32 * score_warps);
  }
};

}  // namespace winnow::detail::sm90::shared_operand
