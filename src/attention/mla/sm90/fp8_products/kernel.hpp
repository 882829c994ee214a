// Sparse MLA on sm90 with both GEMMs in FP8, for 64 heads of an `fp8` cache: warp-specialized split-KV FlashAttention.
// Heads are the M dimension of Q K^T and the N dimension of P V, so no row is converted or copied. A tile has 64 keys.
// Thread mapping: two PV warpgroups, one for Q K^T and the softmax, and one producer warpgroup.
#pragma once

#include "attention/mla/sm90/fp8_products/producer.hpp"
#include "attention/mla/sm90/fp8_products/scores.hpp"
#include "attention/mla/sm90/fp8_products/values.hpp"
#include "attention/mla/sm90/fused_softmax_roles.hpp"

namespace winnow::detail::sm90::fp8_products {

template <class Team, class Tiles>
WINNOW_DEVICE void run_warp_role(const Team& team, Shared& shared, const Tiles& tiles, int warp) {
  run_fused_softmax_role<RowProducer, QkConsumer, PvConsumer, 152>(team, shared, tiles, warp);
}

}  // namespace winnow::detail::sm90::fp8_products
