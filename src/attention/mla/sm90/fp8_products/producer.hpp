// The producer warps: copy queries and rows into swizzled tiles with cp.async.
#pragma once

#include "attention/mla/sm90/fp8_products/shared.hpp"

namespace winnow::detail::sm90::fp8_products {

class RowProducer {
 public:
  WINNOW_DEVICE RowProducer(Shared& shared, int warp, int lane) : shared_(shared), warp_(warp), lane_(lane) {}

  WINNOW_DEVICE void load_queries(const Attention& attention, const WorkTile& work) {
    WarpKeys queries = get_warp_queries(attention, work, warp_, lane_);
#pragma unroll 1
    for (int half = 0; half < query_stages; ++half, queries.row += row_width) load(queries);
  }

  WINNOW_DEVICE void load(const WarpKeys& tile) {
    const SwizzledCopier copier(tile, warp_ * warp_keys, lane_);
    Mbarrier& loaded = shared_.row_pipeline.producer_acquire(state_);
    if (lane_ == 0) tile.write_header(shared_.headers[state_.stage], warp_);
    copier.copy<specialized_latent / 128>(shared_.latent[state_.stage]);
    copier.copy_half(shared_.rotary[state_.stage / 2], state_.stage % 2 == 1, specialized_latent, lane_);
    loaded.arrive_after_copies();
    loaded.arrive();
    ++state_;
  }

 private:
  Shared& shared_;
  PipelineState<stages> state_;
  int warp_;
  int lane_;
};

}  // namespace winnow::detail::sm90::fp8_products
