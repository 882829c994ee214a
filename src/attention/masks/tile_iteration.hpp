// Enumerates the unmasked key tiles of a range of queries.
#pragma once

#include <winnow/masks/runtime.hpp>

#include "launch/team.hpp"

namespace winnow::detail {

/// Consecutive queries of one sequence, and that sequence's keys.
struct QueryRange {
  int sequence;
  int first_token;  // Within its batch index.
  int tokens;       // 0 in an unused query block.
  int position;     // Of the first token.
  int first_key;
  int key_count;
  int first_visible_key = 0;  // Earlier keys are masked for the whole sequence.
};

struct TileClass {
  TileMaskStatus status;
  MaskStrategy strategy;
};

/// Classifies a tile whose set has the status `unknown`. The strategy has only the operations that this tile needs.
template <int BN>
WINNOW_INLINE TileClass classify_tile(const RuntimeMask& mask, const QueryRange& queries, int column) {
  const TileOffset offset{queries.position, column};
  const TileSize size{queries.tokens, min(BN, queries.key_count - column)};
  TileClass tile_class{mask.ranges_status(queries.sequence, offset, size),
                       size.columns < BN ? MaskStrategy::out_of_bounds : MaskStrategy::none};
  bool needs_bits = tile_class.status == TileMaskStatus::partial;
  if (mask.stored) {
    const TileMaskStatus stored = mask.stored.status(queries.sequence, offset, size);
    tile_class.status = under_both(tile_class.status, stored);
    if (stored == TileMaskStatus::partial) {
      tile_class.strategy = tile_class.strategy | MaskStrategy::computed;
      needs_bits |= mask.stored.encoding == MaskEncoding::tile_bits ||
                    !mask.stored.covers(queries.sequence, queries.position, queries.tokens);
    }
  }
  if (needs_bits) tile_class.strategy = tile_class.strategy | MaskStrategy::bitmask;
  return tile_class;
}

/// A tile with `strategy`, followed by `extra_tiles` adjacent tiles with the default strategy.
struct TileRange {
  int column;
  int extra_tiles;
  MaskStrategy strategy;
};

/// Calls `visit` with ranges that cover, in order, the tiles of `split` that are not fully masked. It is a warp
/// collective, in which each lane classifies one tile.
template <int BM, int BN, class Team, class Visit>
WINNOW_INLINE void for_each_tile_range(const Team& team, const RuntimeMask& mask, const QueryRange& queries, int split,
                                       int split_count, MaskStrategy default_strategy, const Visit& visit) {
  constexpr int set_count = RuntimeMask::count_nonfull_sets(BM, BN);
  constexpr auto statuses = RuntimeMask::nonfull_sets<BM, BN>();
  constexpr auto strategies = RuntimeMask::mask_strategies<BM, BN>();
  const int start = mask.start_column<BM, BN, BN>(queries.sequence, queries.position);
  const auto ends = mask.masked_set_ends<BM, BN, BN>(queries.sequence, queries.position, queries.key_count);
  const int split_tiles = ceil_div(ends[set_count - 1], split_count);
  const int end = min((split + 1) * split_tiles, ends[set_count - 1]);

  for (int first = split * split_tiles; first < end; first += Team::warp_size) {
    const int tile = first + team.lane();
    TileClass tile_class{TileMaskStatus::full, MaskStrategy::none};
    WINNOW_UNROLL
    for (int set = set_count - 1; set >= 0; --set) {
      if (tile < min(ends[set], end)) tile_class = {statuses[set], strategies[set]};
    }
    if (tile_class.status == TileMaskStatus::unknown) tile_class = classify_tile<BN>(mask, queries, start + tile * BN);

    std::uint32_t unmasked = team.ballot(tile_class.status != TileMaskStatus::full);
    const std::uint32_t range_starts =
        unmasked & ~(unmasked << 1 & team.ballot(tile_class.strategy == default_strategy));
    while (unmasked != 0) {
      const std::uint32_t range_start = unmasked & -unmasked;
      // Adding 1 above the range's first bit carries through its other tiles.
      const std::uint32_t continuing = unmasked & ~range_starts;
      const std::uint32_t extra_tiles = continuing & ~(continuing + (range_start << 1));
      const int lane = find_highest_bit(range_start);
      const auto strategy = static_cast<MaskStrategy>(team.shuffle(static_cast<int>(tile_class.strategy), lane));
      visit(TileRange{start + (first + lane) * BN, count_bits(extra_tiles), strategy});
      unmasked &= ~(range_start | extra_tiles);
    }
  }
}

}  // namespace winnow::detail
