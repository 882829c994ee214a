// The producer warps: copy queries and rows into swizzled tiles with cp.async.
#pragma once

#include "attention/mla/sm90/shared_operand/shared.hpp"

namespace winnow::detail::sm90::shared_operand {

class SwizzledRowLoader {
 public:
  WINNOW_DEVICE SwizzledRowLoader(Shared& shared, int warp, int lane) : shared_(shared), warp_(warp), lane_(lane) {}

  WINNOW_DEVICE void load_queries(const Attention& attention, const WorkTile& work) {
    load(get_warp_queries(attention, work, warp_, lane_));
  }

  WINNOW_DEVICE void load(const WarpKeys& tile) {
    const SwizzledCopier copier(tile, warp_ * warp_keys, lane_);
    shared_.used[state_.stage][warp_].wait(state_.phase - 1);
    tile.write_header(shared_.headers[state_.stage], warp_);
    copier.copy<latent_blocks>(shared_.latent[state_.stage]);
    shared_.rotary_used.wait(state_.phase * stages + state_.stage - 1);
    copier.copy<1>(&shared_.rotary, sizeof(bfloat16) * specialized_latent);
    shared_.loaded[state_.stage].arrive_after_copies();
    shared_.loaded[state_.stage].arrive();
    ++state_;
  }

 private:
  Shared& shared_;
  PipelineState<stages> state_;
  int warp_;
  int lane_;
};

}  // namespace winnow::detail::sm90::shared_operand
