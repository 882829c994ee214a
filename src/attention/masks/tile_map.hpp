#pragma once

#include <winnow/masks/materialized.hpp>

#include "core/call.hpp"

namespace winnow::detail {

/// Allocates a map's table. Except for a tensor's map, `payload` zeroed bytes and a copy of `start_pos` follow it. If
/// that has a count but no data, the caller fills the copy.
template <class Exec>
TileMap<typename Exec::memory_space> allocate_tile_map(const Call<Exec>& call, StoredMask stored,
                                                       StoredMaskOwners owners, std::size_t payload);

}  // namespace winnow::detail
