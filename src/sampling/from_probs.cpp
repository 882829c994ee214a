#include <winnow/sampling.hpp>

#include "sampling/arguments.hpp"
#include "sampling/probability_rows.hpp"

namespace winnow {
namespace detail {

template <class Exec>
void launch_on_probabilities(const Call<Exec>& call, const FloatTensor<Exec, 2>& probs, ParamsBuilder<Exec>& builder) {
  with_float_type(probs, [&]<class T>(T /*element*/) {
    launch_sampler(call, ProbabilityRows<T>{{{}, static_cast<int>(probs.extent(1))}, strided<const T>(probs)},
                   builder.start_call());
  });
}

}  // namespace detail

using namespace detail;

template <class Exec>
void top_k_top_p_sampling_from_probs(Context<Exec>& ctx, FloatTensor<Exec, 2> probs,
                                     const PerRow<Exec, std::int32_t>& top_k, const PerRow<Exec, float>& top_p,
                                     const RandomSource<Exec>& random, IndexOutput<Exec, 1> tokens,
                                     const ProbsOptions<Exec>& options) {
  const Call call(ctx, "top_k_top_p_sampling_from_probs", options.enable_pdl);
  check_sampled_rows(call, "probs", probs);
  ParamsBuilder<Exec> builder(call, probs.extent(0), probs.extent(1), top_k, 1.0F, options);
  builder.set_sampling(top_p, 0.0F, random, tokens);
  builder.set_slab(options.slab);
  builder.get_params().renorm_out = strided(builder.validate_slab_rows("renorm_out", options.renorm_out));
  launch_on_probabilities(call, probs, builder);
}

template <class Exec>
void top_k_probs_to_slab(Context<Exec>& ctx, FloatTensor<Exec, 2> probs, const PerRow<Exec, std::int32_t>& top_k,
                         const Slab<Exec>& slab, const SlabOptions<Exec>& options) {
  const Call call(ctx, "top_k_probs_to_slab", options.enable_pdl);
  check_sampled_rows(call, "probs", probs);
  call.require(slab.values || slab.indices, "slab is empty, expected values or indices");
  ParamsBuilder<Exec> builder(call, probs.extent(0), probs.extent(1), top_k, 1.0F, options);
  builder.set_slab(slab);
  launch_on_probabilities(call, probs, builder);
}

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are templates and types.
#define WINNOW_FROM_PROBS_INSTANCE(name, Exec)                                                    \
  template void name(Context<Exec>&, FloatTensor<Exec, 2>, const PerRow<Exec, std::int32_t>&,     \
                     const PerRow<Exec, float>&, const RandomSource<Exec>&, IndexOutput<Exec, 1>, \
                     const ProbsOptions<Exec>&);
// NOLINTEND(bugprone-macro-parentheses)
WINNOW_ON_EACH_SPACE(WINNOW_FROM_PROBS_INSTANCE, top_k_top_p_sampling_from_probs)
WINNOW_INSTANTIATE(top_k_probs_to_slab)

}  // namespace winnow
