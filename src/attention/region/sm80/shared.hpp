// The sizes and shared memory of the sm80 region kernel. `Stored` is the cache's type, and `Width` is D rounded up to a
// multiple of 64. Columns past D are multiplied by zeros in the queries, and are not stored.
#pragma once

#include "arch/sm80/mma.hpp"
#include "attention/region/attention.hpp"

namespace winnow::detail::region_sm80 {

inline constexpr int warps = 4;
/// A tile has two n-blocks, each the keys of one MMA.
inline constexpr int n_block_keys = 8;
inline constexpr int tile_n_blocks = region_tile_keys / n_block_keys;

/// Returns log2 of the keys of a segment: up to an n-block of consecutive keys that are on one page, in any region.
WINNOW_INLINE int get_segment_shift(const RegionSource& source) {
  const unsigned sizes = source.cache.first_group.table.page_size.value() | source.layout.region_size | n_block_keys;
  return find_highest_bit(sizes & (0 - sizes));
}

template <class StoredType, int Width, bool WholeBlocks, int MaxStages = 4>
struct Shared {
  using Stored = StoredType;
  static constexpr bool is_fp8 = sizeof(Stored) == 1;
  /// The MMAs' type. E4M3 converts to float16 exactly, in one instruction per pair.
  using Operand = std::conditional_t<is_fp8, float16, Stored>;

  /// A segment is a whole n-block.
  static constexpr bool whole_blocks = WholeBlocks;
  static constexpr int width = Width;
  static constexpr int key_bytes = Width * sizeof(Stored);
  /// An odd multiple of 16 bytes, so that ldmatrix has no bank conflicts.
  static constexpr int row_pitch = 2 * key_bytes + 16;
  static constexpr int tile_bytes = region_tile_keys * row_pitch;
  static constexpr int stages = clamp(13 * 1024 / tile_bytes, 2, MaxStages);  // More stages only queue in memory.

  union alignas(128) WarpBuffer {
    std::uint8_t tiles[stages][tile_bytes];  // Each row is a cache row, then zeros.
    float sums[region_block_heads][Width + 8];
  };

  WarpBuffer warp_buffers[warps];
  Operand q[region_block_heads][Width + 8];
  float q_factors[region_block_heads];  // The inverse of each query's scaling.
  float row_maxima[warps][region_block_heads];
  float row_sums[warps][region_block_heads];
  std::uint32_t valid[warps];  // Of each warp's oldest tile, when warps share tiles.
};

}  // namespace winnow::detail::region_sm80
