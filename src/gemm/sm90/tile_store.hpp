// The epilogue of a wgmma accumulator: stmatrix into shared memory, and a TMA store from there.
#pragma once

#include "arch/sm90/tensor_map.hpp"
#include "arch/sm90/wgmma.hpp"

namespace winnow::detail::sm90 {

/// Stores a warp's 16 rows of `Width` columns, in as many passes through `staging` as they need.
/// `get_fragment(first)` returns the 16 columns from `first` on. `wait_for_store_reads` must precede the team's exit.
template <int Width, int Buffers, class GetFragment>
WINNOW_DEVICE void store_warp_tile(const TensorMap& map, TileOrigin origin, SwizzledTile<16> (&staging)[Buffers],
                                   int lane, const GetFragment& get_fragment) {
  const FragmentRows<16> rows(staging, 0, lane);
#pragma unroll
  for (int first = 0; first < Width / 64; first += Buffers) {
    const int box_count = min(Buffers, Width / 64 - first);
    wait_for_store_reads();
    __syncwarp();
#pragma unroll
    for (int k_block = 0; k_block < 4 * box_count; ++k_block) {
      store_fragment(rows.at_k_block(k_block), get_fragment(64 * first + 16 * k_block));
    }
    fence_proxy_async();
    __syncwarp();
    if (!elect_one()) continue;
#pragma unroll
    for (int i = 0; i < box_count; ++i)
      map.store(&staging[i], {origin.batch_index, origin.token, origin.head, origin.column + 64 * (first + i)});
    commit_stores();
  }
}

}  // namespace winnow::detail::sm90
