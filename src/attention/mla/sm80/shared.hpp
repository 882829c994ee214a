// The sizes and shared memory of the sm80 MLA kernel. docs/design/attention.md describes the data flow.
#pragma once

#include "arch/sm80/mma.hpp"
#include "attention/mla/attention.hpp"
#include "primitives/async_copy.hpp"

namespace winnow::detail::mla_sm80 {

inline constexpr int warps = 8;
inline constexpr int team_threads = 32 * warps;
inline constexpr int block_heads = portable_block_heads;
inline constexpr int tile_keys = 32;
inline constexpr int warp_columns = specialized_latent / warps;
inline constexpr int scale_groups = specialized_latent / scale_group_width;
/// Tiles whose rows are found together, with one slot per thread.
inline constexpr int resolved_tiles = team_threads / tile_keys;

inline constexpr int n_blocks = tile_keys / 8;
inline constexpr int head_halves = block_heads / 16;

/// A tile's weights times each group's scale, by k-block and lane.
using Weights = Fragment[scale_groups][head_halves][tile_keys / 16][32];

struct TileWeights {
  Weights rounded;
  Weights remainders;  // Only if a scale is not a power of two.
};

struct TileRows {
  alignas(16) const std::uint8_t* rows[8][n_blocks];  // [key % 8][key / 8]. Zeros for an invalid key.
  std::uint32_t valid;

  WINNOW_DEVICE const std::uint8_t* get_row(int key) const { return rows[key % 8][key / 8]; }
};

struct Shared {
  /// One K split per warp, and one for the rotary values. An entry is a lane's MMA result: heads h and h + 8 of a half,
  /// for two adjacent keys. The padding avoids bank conflicts between two heads.
  float4 scores[warps + 1][block_heads / 2][tile_keys / 2 + 4];
  TileWeights weights[2];  // Of one tile and the next.
  Fragment q_rotary[head_halves][specialized_rotary / 16][32];
  alignas(16) float scales[scale_groups][tile_keys];
  float head_factors[block_heads];
  TileRows tiles[2 * resolved_tiles];

  WINNOW_DEVICE TileRows& get_tile(unsigned tile) { return tiles[tile % (2 * resolved_tiles)]; }
};

}  // namespace winnow::detail::mla_sm80
