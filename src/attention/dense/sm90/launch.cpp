#include "attention/dense/sm90/launch.hpp"

#include "attention/dense/sm90/kernel.hpp"
#include "launch/launch.hpp"

namespace winnow::detail {
namespace {

using sm90::TensorMap;
using sm90::masked::BiasPath;
using sm90::masked::Params;

TensorMap::Shape get_query_shape(const MaskedAttention& attention, int width) {
  return {attention.sequences.batch_count, attention.sequences.tokens, attention.heads, width};
}

TensorMap::Shape get_key_shape(const MaskedAttention& attention, int width) {
  return {attention.sequences.batch_count, attention.sequences.key_count, attention.key_heads, width};
}

/// Chooses TMA for a 16-bit mask tensor, and creates its tensor map, if a block's rows are consecutive rows of it.
BiasPath choose_bias_path(Params& params) {
  const StoredMask& stored = params.attention.mask.stored;
  if (stored.encoding != MaskEncoding::bfloat16 && stored.encoding != MaskEncoding::float16) return BiasPath::direct;
  const TensorMap::Rows rows{reinterpret_cast<const std::uint16_t*>(stored.data),
                             {stored.strides[0] / 2, stored.strides[2] / 2, stored.strides[1] / 2, 1}};
  const TensorMap::Shape shape{stored.batches, stored.rows, stored.heads, stored.columns};
  if (params.blocking.head_shift > 0 || !TensorMap::can_describe(rows, shape)) return BiasPath::consumer_staged;
  params.bias = TensorMap(rows, shape, sm90::masked::group_rows);
  return BiasPath::tma;
}

/// Creates the tensor map of a 16-bit output, with boxes of one warp's rows. Returns whether TMA can store it.
bool describe_output(Params& params) {
  const DynamicFloatTensor<4>& values = params.attention.output.values;
  const auto& [data, strides] = values.bytes;
  const TensorMap::Rows rows{reinterpret_cast<const std::uint16_t*>(data),
                             {strides[0] / 2, strides[1] / 2, strides[2] / 2, 1}};
  const TensorMap::Shape shape = get_query_shape(params.attention, params.attention.value_width);
  if (values.is_float || !TensorMap::can_describe(rows, shape)) return false;
  const int heads = min(1 << params.blocking.head_shift, +warp_tile_rows<true>);
  params.output = TensorMap(rows, shape, warp_tile_rows<true> / heads, heads);
  return true;
}

/// Chooses how the mask is loaded and the output stored. Without a staged bias, its shared memory holds a second Q.
void choose_copy_paths(Params& params, bool fits_bias, bool fits_two_queries) {
  const BiasPath bias_path = params.bias_path = fits_bias ? choose_bias_path(params) : BiasPath::direct;
  if (bias_path == BiasPath::tma && !params.attention.mask.stored.tiles)
    params.default_strategy = MaskStrategy::computed;
  if (bias_path == BiasPath::direct && fits_two_queries) params.query_stages = 2;
  params.stores_by_tma = describe_output(params);
}

/// Sets the flags that select the scheduler warp's fast paths.
void describe_tile_iteration(Params& params) {
  const RuntimeMask& mask = params.attention.mask;
  const Sequences& sequences = params.attention.sequences;
  params.has_only_window = mask.range_count == 1 && mask.ranges[0].chunk == 0 && !mask.stored;
  params.scheduler_reads_memory =
      !params.has_only_window || mask.ranges[0].lengths || sequences.is_ragged() || sequences.key_lengths;
}

/// Returns whether every block visits every tile, so that two teams can multicast their loads.
bool visits_all_tiles(const MaskedAttention& attention) {
  const RuntimeMask& mask = attention.mask;
  const bool skips_nothing = mask.stored.tiles == nullptr && !mask.stored.start_pos;
  return mask.ranges_are(0) && skips_nothing && !attention.sequences.is_ragged() && !attention.sequences.key_lengths;
}

template <class T, int Width, int ValueWidth = Width>
void launch_kernel(const Call<Kokkos::Cuda>& call, const MaskedAttention& attention, const Blocking& blocking) {
  using Shared = sm90::masked::Shared<Width, ValueWidth>;
  static_assert(sizeof(Shared) <= 227 * 1024);
  const Device& device = call.device();
  const bool multicasts = visits_all_tiles(attention) && blocking.query_blocks % 2 == 0 && blocking.split_count == 1 &&
                          2 * device.resident_clusters[2] == device.sm_count;
  const int cluster = multicasts ? 2 : 1;
  const auto describe_queries = [&](const TensorMap::Rows& rows, int width) {
    return TensorMap(rows, get_query_shape(attention, width), blocking.block_tokens, 1 << blocking.head_shift);
  };
  const auto describe_keys = [&](const TensorMap::Rows& rows, int width) {
    return TensorMap(rows, get_key_shape(attention, width), Shared::tile_keys / cluster);
  };
  const int leading_width = Shared::is_expanded ? ValueWidth : attention.width;
  sm90::masked::Kernel<T, Shared> kernel{{
      .queries = describe_queries(attention.q, leading_width),
      .keys = describe_keys(attention.k, leading_width),
      .values = describe_keys(attention.v, attention.value_width),
      .attention = attention,
      .blocking = blocking,
      .unit = ScoreUnit::make_unscaled(attention.scale),
      .block_counter = call.resources().state()->counters,
      .cluster = cluster,
  }};
  if constexpr (Shared::is_expanded) {
    const int tail_width = attention.width - leading_width;
    kernel.query_tail = describe_queries(
        attention.query_tail ? attention.query_tail : attention.q.from_column(leading_width), tail_width);
    kernel.key_tail =
        describe_keys(attention.key_tail ? attention.key_tail : attention.k.from_column(leading_width), tail_width);
  }
  choose_copy_paths(kernel, Shared::bias_blocks > 0, Shared::fits_two_queries);
  describe_tile_iteration(kernel);
  launch_extended(call, "winnow::masked_attention::hopper",
                  {min(blocking.get_block_count(), device.sm_count), sizeof(Shared), cluster}, kernel);
}

/// A narrower head runs on the next `Width`, and TMA fills the remaining columns with zeros.
template <class T, int Width = 64>
void launch_width(const Call<Kokkos::Cuda>& call, const MaskedAttention& attention, const Blocking& blocking) {
  if constexpr (Width < max_head_width) {
    if (max(attention.width, attention.value_width) > Width)
      return launch_width<T, Width + 64>(call, attention, blocking);
  }
  if constexpr (Width == expanded_key_width) {
    if (attention.value_width <= expanded_value_width)
      return launch_kernel<T, Width, expanded_value_width>(call, attention, blocking);
  }
  launch_kernel<T, Width>(call, attention, blocking);
}

}  // namespace

const char* get_sm90_unsupported_reason(const MaskedAttention& attention) {
  if ((attention.width | attention.value_width) % 8 != 0) return "head and value widths that are multiples of 8";
  if (attention.scale < 0x1p-20F || attention.scale > 0x1p20F) return "a scale from 2^-20 to 2^20";
  const bool is_describable = TensorMap::can_describe(attention.q, get_query_shape(attention, attention.width)) &&
                              TensorMap::can_describe(attention.k, get_key_shape(attention, attention.width)) &&
                              TensorMap::can_describe(attention.v, get_key_shape(attention, attention.value_width)) &&
                              (attention.q.stride[2] != 0 || attention.heads == 1);
  if (!is_describable)
    return "q, k and v that are not empty, with rows with 16-byte alignment and tokens at positive strides";
  return nullptr;
}

template <class Exec>
void launch_sm90_masked_attention(const Call<Exec>& call, const MaskedAttention& attention, const Blocking& blocking) {
  if (attention.is_float16) return launch_width<float16>(call, attention, blocking);
  launch_width<bfloat16>(call, attention, blocking);
}

WINNOW_FUNCTION_INSTANCE(launch_sm90_masked_attention, Kokkos::Cuda)

}  // namespace winnow::detail
