// The entry points of compressed attention.
#include <winnow/compressed.hpp>

#include "attention/mla/compressed/keys.hpp"
#include "attention/mla/workspace.hpp"

namespace winnow {
namespace detail {
namespace {

/// The slots of both lists together must fit an int.
constexpr int max_list_slots = (1 << 30) - 1;

template <class Exec>
RowList validate_row_list(const Call<Exec>& call, const PagedCache<Exec>& cache, const CacheNames& names,
                          const char* indices_name, const IndexTensor<Exec, 2>& indices, const Batch& batch) {
  RowList list{validate_cache(call, cache, batch, names)};
  check_decodes_to_bfloat16(call, cache.format);
  if (!indices) return list;
  call.in_range("the number of index slots", indices.extent(1), 0, max_list_slots);
  call.rows(indices_name, indices, {batch.rows, indices.extent(1)});
  list.indices = call.as_int32(indices, {.replacement = int32_max});
  list.slots = static_cast<int>(indices.extent(1));
  return list;
}

/// Fills in the second list of `inputs`, and adds to `keys` the slots to plan for.
template <class Exec>
void validate_compressed_rows(const Call<Exec>& call, const CompressedRows<Exec>& rows, std::int64_t max_context_length,
                              KeySource& keys, CompressedInputs& inputs) {
  const CacheNames names{"compressed.cache", "compressed.cache.storage", "compressed.cache.page_table",
                         "compressed.cache.scales"};
  inputs.compressed = validate_row_list(call, rows.cache, names, "compressed.indices", rows.indices, keys.batch);
  const int width = keys.cache.layout.latent + keys.cache.layout.rotary;
  call.require(rows.cache.latent_width + rows.cache.rotary_width == width,
               "compressed.cache has rows of {} values, expected the {} of window_cache",
               rows.cache.latent_width + rows.cache.rotary_width, width);
  call.in_range("compressed.ratio", rows.ratio, 1, max_compression_ratio);
  inputs.ratio = Divisor(rows.ratio);
  call.require(rows.indices || !rows.lengths, "compressed.lengths was given without compressed.indices");
  call.optional_shape("compressed.lengths", rows.lengths, {keys.batch.rows});
  keys.lengths = call.as_int32(rows.lengths, {.fault = Fault::index_out_of_range});
  keys.has_token_lengths = true;
  if (rows.indices) {
    keys.slots += inputs.compressed.slots;
    return;
  }
  const int capacity = inputs.compressed.cache.table.get_capacity();
  call.in_range("the capacity of compressed.cache.page_table", capacity, 0, max_list_slots - 1);
  inputs.compressed.slots = capacity + 1;  // One slot past the page table is enough to raise the fault.
  keys.dense = true;
  keys.slots += max_context_length > 0 ? min(static_cast<int>(max_context_length) / rows.ratio, capacity) : capacity;
}

/// Checks all but the outputs. Fills `inputs`, which the result refers to.
template <class Exec>
Attention validate_compressed_inputs(const Call<Exec>& call, const Tensor<Exec, 3, const bfloat16>& q,
                                     const CompressedLayer<Exec>& layer, const RaggedBatch<Exec>& batch,
                                     const PagedCache<Exec>& window_cache,
                                     const std::optional<CompressedRows<Exec>>& compressed,
                                     const CompressedAttentionOptions<Exec>& options, CompressedInputs& inputs) {
  Attention attention{};
  attention.compressed = &inputs;
  KeySource& keys = attention.keys;
  keys.batch = validate_batch(call, batch, q.extent(0));
  const CacheNames names{"window_cache", "window_cache.storage", "window_cache.page_table", "window_cache.scales"};
  inputs.window = validate_row_list(call, window_cache, names, "window_indices", options.window_indices, keys.batch);
  call.in_range("layer.window", layer.window, 0, max_list_slots);
  if (!options.window_indices) inputs.window.slots = layer.window;
  keys.cache = inputs.window.cache;
  keys.slots = inputs.window.slots;

  const int width = attention.get_row_width();
  call.in_range("the number of heads", q.extent(1), 0, max_heads);
  call.rows("q", q, {q.extent(0), q.extent(1), width});
  attention.q = strided(q);
  attention.tokens = keys.batch.rows;
  attention.heads = static_cast<int>(q.extent(1));
  attention.scale = layer.scale.value_or(1 / std::sqrt(static_cast<float>(width)));
  call.finite("layer.scale", attention.scale);
  check_epsilon(call, layer.epsilon);
  inputs.epsilon = layer.epsilon;
  inputs.normalizes_queries = layer.normalize_query;
  inputs.rotation = validate_rotation(call, layer.freqs_cis, width);
  keys.position_limit = inputs.rotation.position_limit;
  if (compressed) validate_compressed_rows(call, *compressed, batch.max_context_length, keys, inputs);
  return attention;
}

}  // namespace
}  // namespace detail

template <class Exec>
void compute_compressed_attention(Context<Exec>& ctx, Tensor<Exec, 3, const bfloat16> q,
                                  const CompressedLayer<Exec>& layer, const RaggedBatch<Exec>& batch,
                                  const PagedCache<Exec>& window_cache,
                                  const std::type_identity_t<std::optional<CompressedRows<Exec>>>& compressed,
                                  Tensor<Exec, 3, bfloat16, float> output,
                                  const CompressedAttentionOptions<Exec>& options) {
  using namespace detail;
  const Call call(ctx, "compute_compressed_attention", options.enable_pdl);
  CompressedInputs inputs{};
  Attention attention = validate_compressed_inputs(call, q, layer, batch, window_cache, compressed, options, inputs);
  attention.output = validate_output(call, output, options.lse, options.attn_sink, q.extents());
  const WorkspacePlan<MlaWorkspace, Exec> planned(call, attention, options.path, options.split);
  planned.run(options.status, attention.tokens, [&](auto& aligned, const auto& partials, const auto& faults) {
    aligned.keys.faults = faults;
    run_attention(call, aligned, planned.plan, partials);
  });
}

template <class Exec>
MlaPlan plan_compressed_attention(Context<Exec>& ctx, Tensor<Exec, 3, const bfloat16> q,
                                  const CompressedLayer<Exec>& layer, const RaggedBatch<Exec>& batch,
                                  const PagedCache<Exec>& window_cache,
                                  const std::type_identity_t<std::optional<CompressedRows<Exec>>>& compressed,
                                  const CompressedAttentionOptions<Exec>& options) {
  using namespace detail;
  const Call call(ctx, "plan_compressed_attention", PlanOnly{});
  CompressedInputs inputs{};
  const Attention attention =
      validate_compressed_inputs(call, q, layer, batch, window_cache, compressed, options, inputs);
  const WorkspacePlan<MlaWorkspace, Exec> planned(call, attention, options.path, options.split);
  call.as_float(options.attn_sink);
  return {planned.plan.path, planned.plan.split_count, planned.get_bytes()};
}

WINNOW_INSTANTIATE(compute_compressed_attention)
WINNOW_INSTANTIATE(plan_compressed_attention)

}  // namespace winnow
