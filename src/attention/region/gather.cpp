#include <winnow/prefill.hpp>

#include "attention/region/gather_kernel.hpp"
#include "launch/launch.hpp"

namespace winnow {
namespace detail {
namespace {

struct GatherOutput {
  Strided<std::uint8_t, 2> rows;
  std::int64_t tokens;
  bool is_half;
};

template <class Memory>
GatherOutput validate_output_rows(const TensorChecks& checks, const char* name, const BasicTokenRows<Memory>& output,
                                  const KvRows& cache) {
  const auto validate = [&](const auto& tensor) {
    auto shape = tensor.extents();
    shape[1] = 1;
    shape.back() = cache.width;
    checks.rows(name, tensor, shape);
    check_matches_cache(checks, name, tensor, cache);
    const auto bytes = strided_bytes(tensor);
    return GatherOutput{{bytes.data, {bytes.stride[0], 2}}, shape[0], tensor.template holds<float16>()};
  };
  return output.grouped ? validate(output.grouped) : validate(output.flat);
}

template <class Exec>
void launch_gather(const Call<Exec>& call, Gather gather, bool to_half) {
  const KvRows& cache = gather.source.cache;
  gather.token_vectors = Divisor(ceil_div(cache.width, gather_vector_size));
  gather.team_tokens =
      is_simt<Exec> ? gather_threads / gather.token_vectors.value() : host_team_segments * gather.get_segment_size();
  gather.teams_per_row = Divisor(ceil_div(gather.source.get_max_keys(), gather.team_tokens));
  const Grid grid{std::int64_t{gather.rows} * gather.teams_per_row.value(),
                  is_simt<Exec> ? gather.team_tokens * sizeof(GatheredToken) : 0};
  const auto launch_kernel = [&](const auto& kernel) { launch(call, "winnow::gather_prefill_kv", grid, kernel); };
  const bool all_aligned =
      cache.aligned_to(8 * cache.element_bytes()) && rows_aligned(gather.keys, 16) && rows_aligned(gather.values, 16);
  with_alignment<Exec>(all_aligned, [&](auto aligned) {
    if (cache.type != KvType::fp8) {
      launch_kernel(GatherKernel<bfloat16, bfloat16, aligned()>{gather});  // Moves the bits of either 16-bit type.
    } else if (to_half) {
      launch_kernel(GatherKernel<float8_e4m3, float16, aligned()>{gather});
    } else {
      launch_kernel(GatherKernel<float8_e4m3, bfloat16, aligned()>{gather});
    }
  });
}

/// Gathers the rows from `first_row` on that `cu_kv` describes. The outputs have at least `min_tokens` rows.
template <class Exec>
void gather_rows(const Call<Exec>& call, RegionSource source, int first_row, const IndexTensor<Exec, 1>& cu_kv,
                 int min_tokens, const TokenRows<Exec>& keys, const TokenRows<Exec>& values,
                 const GatherOptions<Exec>& options) {
  const auto rows = static_cast<int>(cu_kv.extent(0) - 1);
  call.in_range("group", options.group, 0, source.cache.groups - 1);
  const GatherOutput key_rows = validate_output_rows(call, "keys", keys, source.cache);
  const GatherOutput value_rows = validate_output_rows(call, "values", values, source.cache);
  call.require(key_rows.is_half == value_rows.is_half, "keys and values hold different types, expected one");
  call.require(key_rows.tokens == value_rows.tokens, "values has {} rows, expected the {} of keys", value_rows.tokens,
               key_rows.tokens);
  call.in_range("the number of output rows", key_rows.tokens, min_tokens, int32_max);

  Status<Exec> status;
  if (options.status) {
    call.shape("status", options.status, {source.rows});
    status = {strided(options.status).at(first_row), {rows}, options.status.strides()};
  }
  const auto prefix = call.as_int32(cu_kv);
  // Only these rows' status is cleared, but a fault's row is its index in the batch.
  source.faults = call.start(status, rows);
  source.faults.status = strided(options.status);
  if (key_rows.tokens == 0) return;
  launch_gather(call,
                {source, prefix, key_rows.rows, value_rows.rows, static_cast<int>(key_rows.tokens), first_row, rows,
                 options.group},
                key_rows.is_half);
}

}  // namespace
}  // namespace detail

template <class Exec>
void gather_prefill_kv(Context<Exec>& ctx, const KvCache<Exec>& cache, const QueryRows<Exec>& rows,
                       IndexTensor<Exec, 2> regions, IndexTensor<Exec, 1> cu_kv, const TokenRows<Exec>& keys,
                       const TokenRows<Exec>& values, const GatherOptions<Exec>& options) {
  const detail::Call call(ctx, "gather_prefill_kv", options.enable_pdl);
  const detail::RegionSource source = detail::validate_regions(call, cache, rows, regions, options.layout);
  call.shape("cu_kv", cu_kv, {std::int64_t{source.rows} + 1});
  detail::gather_rows(call, source, 0, cu_kv, 0, keys, values, options);
}

template <class Exec>
void gather_prefill_kv(Context<Exec>& ctx, const KvCache<Exec>& cache, const QueryRows<Exec>& rows,
                       IndexTensor<Exec, 2> regions, const PrefillChunk<Exec>& chunk, const TokenRows<Exec>& keys,
                       const TokenRows<Exec>& values, const GatherOptions<Exec>& options) {
  const detail::Call call(ctx, "gather_prefill_kv", options.enable_pdl);
  const detail::RegionSource source = detail::validate_regions(call, cache, rows, regions, options.layout);
  const IndexTensor<Exec, 1> cu_kv = chunk.cu_k_device;
  call.in_range("chunk.rows", chunk.rows, 0, source.rows);
  call.in_range("chunk.first_row", chunk.first_row, 0, source.rows - chunk.rows);
  call.shape("chunk.cu_k_device", cu_kv, {std::int64_t{chunk.rows} + 1});
  call.arguments().retain(chunk.plan);
  detail::gather_rows(call, source, chunk.first_row, cu_kv, chunk.total_tokens, keys, values, options);
}

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are templates and types.
#define WINNOW_GATHER_FORM(Exec, ...)                                                                                 \
  template void gather_prefill_kv(Context<Exec>&, const KvCache<Exec>&, const QueryRows<Exec>&, IndexTensor<Exec, 2>, \
                                  __VA_ARGS__, const TokenRows<Exec>&, const TokenRows<Exec>&,                        \
                                  const GatherOptions<Exec>&);
#define WINNOW_GATHER_FORMS(name, Exec) \
  WINNOW_GATHER_FORM(Exec, IndexTensor<Exec, 1>) WINNOW_GATHER_FORM(Exec, const PrefillChunk<Exec>&)
// NOLINTEND(bugprone-macro-parentheses)

WINNOW_ON_EACH_SPACE(WINNOW_GATHER_FORMS, gather_prefill_kv)

}  // namespace winnow
