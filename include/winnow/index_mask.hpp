// A bit mask of the keys that each query selects. Sizes: B sequences of Q queries, with S index slots each.
#pragma once

#include <winnow/context.hpp>
#include <winnow/masks.hpp>

namespace winnow {

template <class Exec = Kokkos::DefaultExecutionSpace>
struct IndexMaskOptions {
  /// [B]. Row r is the query at `start_pos[b]` + r, or without it at `key_count` - Q + r. The mask keeps a copy.
  OffsetTensor<Exec, 1> start_pos{};
  Status<Exec> status{};  ///< [B]
};

/// Returns a mask for all heads that unmasks the keys in `indices [B, Q, S]`. A negative index is padding, and a
/// repeated one counts once. An index from `key_count` on is skipped, and is an `index_out_of_range` of its sequence.
/// It allocates a bit for each query and key, so a graph cannot capture it.
template <class Exec>
TileMap<typename Exec::memory_space> make_index_mask(Context<Exec>& ctx, IndexTensor<Exec, 3> indices,
                                                     std::int64_t key_count,
                                                     const IndexMaskOptions<Exec>& options = {});

/// Refills such a mask from indices with the same B and Q. It needs `start_pos` if and only if the mask was made with
/// it. A graph can capture it.
template <class Exec>
void update_index_mask(Context<Exec>& ctx, const TileMap<typename Exec::memory_space>& mask,
                       IndexTensor<Exec, 3> indices, const IndexMaskOptions<Exec>& options = {});

}  // namespace winnow
