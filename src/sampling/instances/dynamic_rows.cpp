#include "sampling/instances/instantiate.hpp"

namespace winnow::detail {

template <class Rows, class Exec>
void launch_on_dynamic_rows(const Call<Exec>& call, const SamplingPlan& plan, const Rows& rows,
                            const SamplingParams& params) {
  if constexpr (is_simt<Exec>) {
    if (plan.kernel == SamplingKernel::resident)
      return launch_planned(call, plan, ResidentKernel<Rows>{rows, params, plan.capacity});
    if (plan.kernel == SamplingKernel::warp_search)
      return launch_planned(call, plan, WarpSearchKernel<Rows>{rows, params});
    const int wave_rows = WarpSortKernel<Rows>::teams_per_sm * call.device().sm_count;
    launch_planned(call, plan, WarpSortKernel<Rows>{{rows, params}, wave_rows});
  }
}

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types.
#define WINNOW_DYNAMIC_SAMPLER_INSTANCE(Rows, Exec) \
  template void launch_on_dynamic_rows(const Call<Exec>&, const SamplingPlan&, const Rows&, const SamplingParams&);
// NOLINTEND(bugprone-macro-parentheses)
WINNOW_ON_EACH_SPACE(WINNOW_DYNAMIC_SAMPLER_INSTANCE, DynamicRows<LogitFilter>)
WINNOW_ON_EACH_SPACE(WINNOW_DYNAMIC_SAMPLER_INSTANCE, DynamicRows<ProbabilityPolicy>)

}  // namespace winnow::detail
