#include "attention/mla/attention.hpp"

#include "attention/mla/sm90/launch.hpp"
#include "attention/mla/workspace.hpp"

namespace winnow {
namespace detail {

PartialResults::PartialResults(Arena& workspace, const Attention& attention, const AttentionPlan& plan)
    : groups(workspace, plan.sharing), converted_rows(workspace, attention.keys, plan.converted_pages) {
  const int width = attention.get_value_width();
  if (plan.is_stream_k) {
    token_splits = workspace.allocate<SplitRange>(attention.tokens);
    output = allocate_partials(workspace, plan.split_count + attention.tokens, 1, attention.heads, width);
    output.values.bytes.stride[1] = output.lse.stride[1] = 0;  // A split's index implies its token.
  } else if (plan.split_count > 1 && !plan.in_cluster) {
    output = allocate_partials(workspace, plan.split_count, attention.tokens - plan.full_waves.tokens, attention.heads,
                               width);
  }
}

namespace {

/// Returns whether the heads of consecutive tokens are evenly spaced in the queries and the outputs.
bool can_group_tokens(const Attention& attention) {
  const auto is_even = [&](const std::int64_t* strides) { return strides[0] == attention.heads * strides[1]; };
  const AttentionOutput& output = attention.output;
  return is_even(attention.q.stride) && is_even(output.values.bytes.stride + 1) &&
         (!output.lse || is_even(output.lse.stride + 1));
}

/// Returns the parameters in which each group is one token, with its union as physical indices.
Attention group_tokens(Attention attention, const TokenGroups& groups) {
  attention.groups = groups;
  attention.groups.total_heads = attention.tokens * attention.heads;
  attention.filter = groups.lengths;
  attention.tokens = ceil_div(attention.tokens, groups.group_tokens);
  attention.heads *= groups.group_tokens;
  attention.q.stride[0] *= groups.group_tokens;
  attention.output.values.bytes.stride[1] *= groups.group_tokens;
  attention.output.lse.stride[1] *= groups.group_tokens;
  attention.output.sink = {groups.sinks, {1}};
  attention.keys = {.cache = attention.keys.cache,
                    .batch = {},
                    .indices = {groups.indices, {groups.capacity, 1}},
                    .lengths = {groups.lengths, {1}},
                    .slots = groups.capacity,
                    .has_token_lengths = true};
  return attention;
}

/// Three launches: the unions, the groups whose unions are profitable, and with `plan`, the tokens of the others.
template <class Exec>
void run_with_shared_keys(const Call<Exec>& call, const Attention& attention, const AttentionPlan& plan,
                          const TokenGroups& groups) {
  const int max_tokens = groups.max_groups * groups.group_tokens;
  for (int remaining = attention.tokens; remaining > 0; remaining -= max_tokens) {
    Attention slice = attention.slice(attention.tokens - remaining, min(remaining, max_tokens));
    launch_key_unions(call, slice, groups);
    run_attention(call, group_tokens(slice, groups), {plan.path, groups.block_heads}, {});
    slice.filter = groups.is_pending;
    run_attention(call, slice, plan, {});
  }
}

/// Launches the conversion, attention on the converted rows, and in case the conversion fails, attention on the cache.
template <class Exec>
void run_with_converted_rows(const Call<Exec>& call, Attention attention, const AttentionPlan& plan,
                             const ConvertedRows& converted) {
  if constexpr (has_sm90_kernels<Exec>) launch_row_conversion(call, attention.keys, converted);
  Attention on_converted_rows = attention;
  on_converted_rows.keys.cache = converted.get_cache(attention.keys);
  on_converted_rows.predicate = {converted.has_succeeded};
  run_attention(call, on_converted_rows, plan, {});
  attention.predicate = {converted.has_failed};
  run_attention(call, attention, plan, {});
}

}  // namespace

template <class Exec>
void run_attention(const Call<Exec>& call, Attention attention, const AttentionPlan& plan,
                   const PartialResults& partials) {
  if (attention.heads == 0) return;
  if (const AttentionPlan::FullWaves& full_waves = plan.full_waves; full_waves.tokens > 0) {
    Attention first = attention.slice(0, min(full_waves.tokens, attention.tokens));
    first.read_next = {};
    const AttentionPlan full_wave_plan{plan.path, full_waves.block_heads, full_waves.split_count, 0,
                                       full_waves.split_count > 1};
    if (plan.sharing && can_group_tokens(first)) {
      run_with_shared_keys(call, first, full_wave_plan, partials.groups);
    } else if (plan.converted_pages > 0) {
      run_with_converted_rows(call, first, full_wave_plan, partials.converted_rows);
    } else {
      run_attention(call, first, full_wave_plan, {});
    }
    if (first.tokens == attention.tokens) return;
    attention = attention.slice(first.tokens, attention.tokens - first.tokens);
  }
  const AttentionOutput result = attention.output;
  const auto& lse = partials.output.lse;
  if (lse) {
    attention.output = partials.output;
    // The sm90 kernel's partial results have the output's type, as they do within a cluster.
    if (plan.path == Path::hopper && !result.values.is_float) {
      attention.output.values.is_float = false;
      for (auto& stride : attention.output.values.bytes.stride) stride /= 2;
    }
  }
  attention.keys.split_count = plan.split_count;
  attention.keys.split_length = plan.split_length;
  attention.token_splits = partials.token_splits;

  if (plan.path == Path::portable) {
    launch_portable_attention(call, attention);
  } else if constexpr (has_sm90_kernels<Exec>) {
    launch_sm90_attention(call, attention, plan);
  }
  if (!lse) return;
  launch_merge(call, {.partials = attention.output.values,
                      .partial_lse = as_const(lse),
                      .output = result,
                      .split_count = plan.split_count,
                      .tokens = attention.tokens,
                      .heads = attention.heads,
                      .width = attention.get_value_width(),
                      .token_splits = partials.token_splits,
                      .predicate = attention.predicate});
}

WINNOW_INSTANTIATE(run_attention)

namespace {

template <class Exec>
Attention validate_mla_inputs(const Call<Exec>& call, const Tensor<Exec, 3, const bfloat16>& q,
                              const PagedCache<Exec>& cache, const SparseIndices<Exec>& keys,
                              const AttentionOptions<Exec>& options) {
  call.require(options.batch || !options.mask || (options.mask->ranges_are(0) && !options.mask->stored),
               "a mask needs logical indices, and so options.batch");
  const KeySource source = validate_keys(call, cache, keys, options.batch ? &*options.batch : nullptr,
                                         options.mask.value_or(CausalMask{}), q.extent(0), q.extent(1));
  call.in_range("the number of heads", q.extent(1), 0, max_heads);
  call.rows("q", q, {q.extent(0), q.extent(1), cache.latent_width + cache.rotary_width});
  call.require(!options.fp8_products || cache.format == CacheFormat::fp8,
               "cache.format is {}, expected fp8 with options.fp8_products", name(cache.format));
  return {.q = strided(q),
          .keys = source,
          .output = {},
          .tokens = static_cast<int>(q.extent(0)),
          .heads = static_cast<int>(q.extent(1)),
          .fp8_products = options.fp8_products};
}

}  // namespace
}  // namespace detail

template <class Exec>
void sparse_mla_attention(Context<Exec>& ctx, Tensor<Exec, 3, const bfloat16> q, const PagedCache<Exec>& cache,
                          const SparseIndices<Exec>& keys, float scale, Tensor<Exec, 3, bfloat16, float> output,
                          const AttentionOptions<Exec>& options) {
  const detail::Call call(ctx, "sparse_mla_attention", options.enable_pdl);
  detail::Attention attention = detail::validate_mla_inputs(call, q, cache, keys, options);
  call.finite("scale", scale);
  attention.scale = scale;
  attention.output = detail::validate_output(call, output, options.lse, options.attn_sink,
                                             std::array<std::int64_t, 3>{q.extent(0), q.extent(1), cache.latent_width});
  const detail::WorkspacePlan<detail::MlaWorkspace, Exec> planned(call, attention, options.path, options.split);
  planned.run(options.status, attention.tokens, [&](auto& aligned, const auto& partials, const auto& faults) {
    aligned.keys.faults = faults;
    detail::run_attention(call, aligned, planned.plan, partials);
  });
}

template <class Exec>
MlaPlan plan_sparse_mla_attention(Context<Exec>& ctx, Tensor<Exec, 3, const bfloat16> q, const PagedCache<Exec>& cache,
                                  const SparseIndices<Exec>& keys, const AttentionOptions<Exec>& options) {
  const detail::Call call(ctx, "plan_sparse_mla_attention", detail::PlanOnly{});
  const detail::Attention attention = detail::validate_mla_inputs(call, q, cache, keys, options);
  const detail::WorkspacePlan<detail::MlaWorkspace, Exec> planned(call, attention, options.path, options.split);
  call.as_float(options.attn_sink);
  return {planned.plan.path, planned.plan.split_count, planned.get_bytes()};
}

WINNOW_INSTANTIATE(sparse_mla_attention)
WINNOW_INSTANTIATE(plan_sparse_mla_attention)

}  // namespace winnow
