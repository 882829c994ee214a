// The epilogue of the sm80 region kernels: merges the partial results of a team's warps, normalizes and stores.
#pragma once

#include "attention/region/sm80/queries.hpp"

namespace winnow::detail::region_sm80 {

/// A team collective for one block of heads, after `WarpAttention::store_partials` and a barrier.
template <class Team, class Shared>
WINNOW_DEVICE void merge_warps(const Team& team, const RegionAttention& attention, const Shared& shared, int block,
                               const RegionWork& work, const QueryRow& query) {
  const int head = team.rank() / head_threads;
  if (work.first_head + head >= attention.heads) return;
  SoftmaxState states[warps];
  WINNOW_UNROLL
  for (int warp = 0; warp < warps; ++warp) {
    if (attention.get_warp_block(warp) == block)
      states[warp] = {shared.row_maxima[warp][head], shared.row_sums[warp][head]};
  }
  const auto [state, factors] = merge_states(states, make_lane_reduction<1>(team));
  // An invalid scale leaves the sum 0.
  const float inverse_sum = state.sum == 0 ? 0 : query.scales.value * state.get_inverse_sum(-infinity);

  constexpr int vector_count = Shared::width / 4 / head_threads;
  const int first_column = team.rank() % head_threads * 4;
  Floats<4> values[vector_count] = {};
  WINNOW_UNROLL
  for (int i = 0; i < warps * vector_count; ++i) {
    if (attention.get_warp_block(i / vector_count) != block) continue;
    const float* sums =
        &shared.warp_buffers[i / vector_count].sums[head][first_column + i % vector_count * 4 * head_threads];
    const Floats<4> vector = to_floats(load_pack<float, 4, true>(sums));
    WINNOW_UNROLL
    for (int n = 0; n < 4; ++n) values[i % vector_count][n] += factors[i / vector_count] * inverse_sum * vector[n];
  }
  const OutputIndex index = attention.get_output_index(work, head);
  std::uint8_t* row = attention.output.values.bytes.at(index.split, index.token, index.head);
  attention.output.with_element([&]<class T>(T /*type*/) {
    WINNOW_UNROLL
    for (int i = 0; i < vector_count; ++i) {
      const int column = first_column + i * 4 * head_threads;
      store_pack<true>(row + column * sizeof(T), to_pack<T>(values[i]), attention.source.cache.width - column);
    }
  });
  if (first_column == 0) attention.output.store_lse(state, index.split, index.token, index.head);
}

}  // namespace winnow::detail::region_sm80
