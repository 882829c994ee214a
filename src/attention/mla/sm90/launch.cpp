#include "attention/mla/sm90/launch.hpp"

#include "attention/mla/sm90/fp8_products/kernel.hpp"
#include "attention/mla/sm90/kernel.hpp"
#include "attention/mla/sm90/launch_kernel.hpp"
#include "attention/mla/sm90/shared_operand/kernel.hpp"

namespace winnow::detail {

namespace {

using sm90::launch_kernel;

template <CacheFormat Format, int Heads>
void launch_config(const Call<Kokkos::Cuda>& call, const Attention& attention, const AttentionPlan& plan) {
  using Scratch = std::conditional_t<uses_shared_operands(Format, Heads), sm90::shared_operand::Shared,
                                     sm90::Shared<sm90::Config<Format, Heads>>>;
  if (plan.is_stream_k) return launch_kernel<Scratch, sm90::Schedule::stream_k>(call, attention, plan);
  if (attention.filter) return launch_kernel<Scratch, sm90::Schedule::filtered>(call, attention, plan);
  launch_kernel<Scratch, sm90::Schedule::uniform>(call, attention, plan);
}

}  // namespace

template <class Exec>
void launch_sm90_attention(const Call<Exec>& call, const Attention& attention, const AttentionPlan& plan) {
  if (!attention.has_specialized_widths()) return launch_sm90_whole_row_attention(call, attention, plan);
  if (attention.fp8_products) {
    using Scratch = sm90::fp8_products::Shared;
    if (plan.is_stream_k) return launch_kernel<Scratch, sm90::Schedule::stream_k>(call, attention, plan);
    return launch_kernel<Scratch, sm90::Schedule::uniform>(call, attention, plan);
  }
  with_format(attention.keys.cache.layout.format, [&]<CacheFormat Format>(std::integral_constant<CacheFormat, Format>) {
    sm90::with_block_heads(plan.block_heads,
                           [&](auto heads) { launch_config<Format, heads()>(call, attention, plan); });
  });
}

WINNOW_FUNCTION_INSTANCE(launch_sm90_attention, Kokkos::Cuda)

}  // namespace winnow::detail
