// What the scheduler warp sends to the producers and consumers.
#pragma once

#include "arch/sm90/tensor_map.hpp"
#include "attention/dense/blocks.hpp"

namespace winnow::detail::sm90::masked {

/// A window within a tile: for the block's token t, columns `first` + t to min(`last` + t, `key_count`) - 1 are
/// unmasked.
struct MaskBounds {
  int first;
  int last;
  int key_count;
};

/// Consecutive tiles of one block. A team's work items form one sequence, so its pipelines do not drain between blocks.
struct alignas(16) WorkItem {
  // `flags` combines these with the first tile's `MaskStrategy`.
  static constexpr int first = 1;  // Of its block.
  static constexpr int last = 2;
  static constexpr int end = 32;  // No tile: the team has finished.
  static constexpr int masks_start = 64;
  static constexpr int masks_end = 128;

  MaskBounds bounds;
  int column;
  int flags;
  int extra_tiles;
  QueryBlock block;

  WINNOW_DEVICE static bool has(int flags, MaskStrategy any) { return (flags & static_cast<int>(any)) != 0; }
};

WINNOW_DEVICE TileOrigin get_query_origin(const QueryBlock& block) {
  return {block.batch_index, block.first_token, block.first_head, 0};
}

WINNOW_DEVICE TileOrigin get_key_origin(const QueryBlock& block, int column) {
  return {block.batch_index, block.first_key + column, block.key_head, 0};
}

}  // namespace winnow::detail::sm90::masked
