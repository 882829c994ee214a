// The instances of the main sm90 MLA kernel for rows of 512 values.
#include "attention/mla/sm90/kernel.hpp"
#include "attention/mla/sm90/launch_kernel.hpp"

namespace winnow::detail {
namespace {

template <CacheFormat Format>
void launch_whole_rows(const Call<Kokkos::Cuda>& call, const Attention& attention, const AttentionPlan& plan) {
  using namespace sm90;
  with_block_heads(plan.block_heads, [&](auto heads) {
    using Scratch = Shared<Config<Format, heads(), 0>>;
    if (plan.is_stream_k)
      return launch_kernel<Scratch, Schedule::stream_k, WholeRowParams<Format>>(call, attention, plan);
    launch_kernel<Scratch, Schedule::uniform, WholeRowParams<Format>>(call, attention, plan);
  });
}

}  // namespace

template <class Exec>
void launch_sm90_whole_row_attention(const Call<Exec>& call, const Attention& attention, const AttentionPlan& plan) {
  CacheFormat format = attention.keys.cache.layout.format;
  if (attention.compressed && attention.compressed->compressed.slots > 0)
    format = std::max(format, attention.compressed->compressed.cache.layout.format);
  if (format == CacheFormat::nvfp4) return launch_whole_rows<CacheFormat::nvfp4>(call, attention, plan);
  if (format == CacheFormat::fp8_ue8m0) return launch_whole_rows<CacheFormat::fp8_ue8m0>(call, attention, plan);
  if (format == CacheFormat::mxfp8) return launch_whole_rows<CacheFormat::mxfp8>(call, attention, plan);
  with_format(format, [&](auto constant) { launch_whole_rows<constant()>(call, attention, plan); });
}

WINNOW_FUNCTION_INSTANCE(launch_sm90_whole_row_attention, Kokkos::Cuda)

}  // namespace winnow::detail
