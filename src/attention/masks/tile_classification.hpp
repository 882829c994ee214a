#pragma once

#include <winnow/masks/stored.hpp>

#include "core/call.hpp"

namespace winnow::detail {

inline std::int64_t get_tile_count(const StoredMask& stored) {
  return std::int64_t{stored.batches} * stored.tile_rows() * stored.tile_columns();
}

/// Throws if a map of this mask would have too many tiles.
void check_tile_count(const Checks& checks, const StoredMask& stored);

/// Reads a mask's tensor once, and fills its `tiles`.
template <class Exec>
void launch_tile_classification(const Call<Exec>& call, const StoredMask& stored);

}  // namespace winnow::detail
