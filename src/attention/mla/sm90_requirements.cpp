// The calls that the sm90 MLA kernels support.
#include <algorithm>

#include "attention/mla/compressed/keys.hpp"
#include "attention/mla/sm90/launch.hpp"

namespace winnow::detail {
namespace {

/// Returns the first requirement of the sm90 kernels for rows of 512 values that `cache` violates, or nullptr.
const char* find_whole_row_reason(const CacheRows& cache, int value_width) {
  const RowLayout& layout = cache.layout;
  if (value_width != specialized_latent || layout.latent + layout.rotary != value_width)
    return "widths 512 and 64 without block scales, or rows of 512 values that all belong to the value";
  if (layout.format == CacheFormat::fp8_ue8m0 && layout.rotary != bfloat16_tail_width)
    return "fp8_ue8m0 rows with widths 448 and 64";
  if (!rows_aligned(cache.storage, 16)) return "cache rows with 16-byte alignment";
  if (layout.has_block_scales() && !rows_aligned(cache.scales, layout.format == CacheFormat::fp8_ue8m0 ? 8 : 16))
    return "rows of scales with 16-byte alignment, or 8-byte for fp8_ue8m0";
  return nullptr;
}

}  // namespace

const char* find_sm90_cache_reason(const Attention& attention) {
  if (attention.has_specialized_widths()) return nullptr;
  if (attention.fp8_products) return "widths 512 and 64";
  if (const char* reason = find_whole_row_reason(attention.keys.cache, attention.get_value_width())) return reason;
  if (!attention.compressed) return nullptr;
  if (attention.compressed->rotation.first_column < specialized_latent - max_rotated_width)
    return "freqs_cis with at most 64 columns";
  const RowList& second_list = attention.compressed->compressed;
  if (second_list.slots == 0) return nullptr;
  const auto [first, second] = std::minmax(attention.keys.cache.layout.format, second_list.cache.layout.format);
  if (first != second && first != CacheFormat::mxfp8) return "caches with the same format, or with mxfp8 and nvfp4";
  return find_whole_row_reason(second_list.cache, attention.get_value_width());
}

const char* find_mla_sm90_reason(const Device& device, const Attention& attention) {
  if (!device.runs_sm90) return "a CUDA build for compute capability 9.0, and such a device";
  if (const char* reason = find_sm90_cache_reason(attention)) return reason;
  if (!attention.has_aligned_inputs()) return "q and cache rows with 16-byte alignment";
  if (attention.keys.biases) return "a mask that adds no bias and is the same for every head";
  if (!rows_aligned(attention.output.values.bytes, 16)) return "output rows with 16-byte alignment";
  return nullptr;
}

}  // namespace winnow::detail
