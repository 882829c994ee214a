// The definition of `launch_sampler`, which each file of this directory compiles for one rows type.
#pragma once

#include "launch/launch.hpp"
#include "sampling/arguments.hpp"
#include "sampling/gathered_rows.hpp"
#include "sampling/logit_rows.hpp"
#include "sampling/plan.hpp"
#include "sampling/probability_rows.hpp"

namespace winnow::detail {

template <class Exec, class Kernel>
void launch_planned(const Call<Exec>& call, const SamplingPlan& plan, const Kernel& kernel) {
  call.require(plan.grid.scratch_bytes <= call.device().max_scratch_bytes,
               "a row of {} needs {} bytes of shared memory, expected at most this device's {}", +kernel.rows.size,
               plan.grid.scratch_bytes, call.device().max_scratch_bytes);
  launch(call, (std::string("winnow::") + call.op()).c_str(), plan.grid, kernel);
}

/// Defined in dynamic_rows.cpp.
template <class Rows, class Exec>
void launch_on_dynamic_rows(const Call<Exec>& call, const SamplingPlan& plan, const Rows& rows,
                            const SamplingParams& params);

template <class Rows, class Exec>
void launch_sampler(const Call<Exec>& call, const Rows& rows, const SamplingParams& params) {
  using T = typename Rows::Element;
  const SamplingPlan plan =
      plan_sampling(call.device(), {params.batch, rows.size, get_chunk_width<T>(is_simt<Exec>), params.k_limit,
                                    is_simt<Exec>, rows.is_filtered(), params.writes_slab, rows.get_scratch_bytes()});
  // Longer prefetches would delay a filter's loads, or exceed L2.
  const int prefetched_tiles = rows.is_filtered() ? 1 : (params.batch <= call.device().sm_count ? 2 : 0);
  const SlabKernel<Rows> slab_kernel{{rows, params}, plan.top_k, prefetched_tiles};
  if (plan.kernel == SamplingKernel::slab) return launch_planned(call, plan, slab_kernel);
  if constexpr (is_simt<Exec>) {
    if (plan.kernel == SamplingKernel::slab_two_per_sm)
      return launch_planned(call, plan, TwoTeamsPerSm<SlabKernel<Rows>>{slab_kernel});
  }
  if constexpr (!requires { Rows::only_slabs; }) {
    if (plan.kernel == SamplingKernel::streaming) {
      return launch_planned(call, plan, StreamingKernel<Rows>{rows, params, plan.capacity, call.device().sm_count});
    }
    const DynamicFloatTensor<2> data{as_bytes(rows.data), std::is_same_v<T, float>, std::is_same_v<T, float16>};
    launch_on_dynamic_rows(call, plan, DynamicRows<typename Rows::Policy>{rows, data}, params);
  }
}

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types.
#define WINNOW_SAMPLER_INSTANCE(Rows, Exec) \
  template void winnow::detail::launch_sampler(const Call<Exec>&, const Rows&, const SamplingParams&);
// NOLINTEND(bugprone-macro-parentheses)
#define WINNOW_INSTANTIATE_SAMPLER(Rows) WINNOW_ON_EACH_SPACE(WINNOW_SAMPLER_INSTANCE, winnow::detail::Rows)

}  // namespace winnow::detail
