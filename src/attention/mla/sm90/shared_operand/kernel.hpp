// Sparse MLA on sm90 for 64 heads of a bfloat16 cache: warp-specialized split-KV FlashAttention. The rows need no
// conversion, so wgmma reads them from shared memory, and the heads are the M dimension. A tile has 64 keys.
// Thread mapping: two PV warpgroups with 256 columns each, one for Q K^T and the softmax, and one producer warpgroup.
#pragma once

#include "attention/mla/sm90/fused_softmax_roles.hpp"
#include "attention/mla/sm90/shared_operand/producer.hpp"
#include "attention/mla/sm90/shared_operand/scores.hpp"
#include "attention/mla/sm90/shared_operand/values.hpp"

namespace winnow::detail::sm90::shared_operand {

template <class Team, class Tiles>
WINNOW_DEVICE void run_warp_role(const Team& team, Shared& shared, const Tiles& tiles, int warp) {
  run_fused_softmax_role<SwizzledRowLoader, QkConsumer, PvConsumer, 168>(team, shared, tiles, warp);
}

}  // namespace winnow::detail::sm90::shared_operand
