#pragma once

#include "attention/dense/sm90/shared.hpp"
#include "attention/dense/warp_rows.hpp"
#include "gemm/sm90/tile_store.hpp"
#include "gemm/warp_tile.hpp"

namespace winnow::detail::sm90::masked {

/// A warp's 16 output rows, in column blocks as wide as one wgmma.
template <class T, int Width>
class OutputAccumulator {
  static constexpr int block_width = Width % 128 == 0 ? 128 : 64;
  static constexpr int block_count = Width / block_width;
  using Tile = MmaWarpTile<block_width>;

 public:
  template <class Weights, int Keys>
  WINNOW_DEVICE void issue_pv_gemm(const Weights& weights, const SwizzledTile<Keys>* tile, bool accumulates) {
    const TileDescriptor<Keys> values(tile);
    wgmma_fence();
#pragma unroll
    for (int k_block = 0; k_block < Keys / 16; ++k_block) {
#pragma unroll
      for (int i = 0; i < block_count; ++i) {
        wgmma<T, true, true>(blocks_[i], weights.steps[k_block], values.at_rows(i * block_width / 64, 16 * k_block),
                             accumulates || k_block > 0);
      }
    }
    wgmma_commit();
  }

  WINNOW_DEVICE void wait() {
    wgmma_wait<0>();
    for_each_block([](Tile& block, int /*first_column*/) { block.fence_operands(); });
  }

  template <class Visit>
  WINNOW_DEVICE void for_each_block(const Visit& visit) {
#pragma unroll
    for (int i = 0; i < block_count; ++i) visit(blocks_[i], i * block_width);
  }

  template <int Buffers>
  WINNOW_DEVICE void store_by_tma(const TensorMap& map, TileOrigin origin, const Floats<2>& inverse_sums,
                                  SwizzledTile<16> (&output_staging)[Buffers], int lane) {
    store_warp_tile<Width>(map, origin, output_staging, lane,
                           [&](int first) { return downcast_fragment(first, inverse_sums); });
  }

 private:
  /// Returns the 16 columns from `first` on.
  WINNOW_DEVICE Fragment downcast_fragment(int first, const Floats<2>& inverse_sums) {
    const float* values = &blocks_[first / block_width][first % block_width / 2];
    Fragment fragment;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      fragment.matrix[i] = pack_pair<T>(values[2 * i] * inverse_sums[i % 2], values[2 * i + 1] * inverse_sums[i % 2]);
    }
    return fragment;
  }

  Tile blocks_[block_count] = {};
};

}  // namespace winnow::detail::sm90::masked
