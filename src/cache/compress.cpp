#include <winnow/compressed.hpp>

#include "cache/compress_kernel.hpp"
#include "cache/index_keys.hpp"
#include "launch/launch.hpp"

namespace winnow {
namespace detail {

/// Checks all but the cache, whose rows have `width` values.
template <class Exec>
Compression validate_compression(const Call<Exec>& call, const CompressorInput<Exec>& values,
                                 const CompressorInput<Exec>& gates, const Compressor<Exec>& compressor,
                                 const Batch& batch, const Tensor<Exec, 3, float>& state, int width) {
  call.in_range("compressor.ratio", compressor.ratio, 1, max_compression_ratio);
  check_epsilon(call, compressor.epsilon);
  const int input_width = compressor.overlap ? 2 * width : width;
  const int pooled_tokens = compressor.overlap ? 2 * compressor.ratio : compressor.ratio;
  call.rows("values", values, {batch.rows, input_width});
  if (gates) call.rows("gates", gates, {batch.rows, input_width});
  if (compressor.position_bias) call.rows("position_bias", compressor.position_bias, {compressor.ratio, input_width});
  call.optional_shape("gamma", compressor.gamma, {width});
  const auto state_rows = static_cast<int>(clamp<std::int64_t>(state.extent(1), pooled_tokens, int32_max));
  if (pooled_tokens > 1) call.rows("state", state, {batch.sequences, state_rows, 2 * input_width});

  using Input = DynamicFloatTensor<2>;
  const TailRing<true> ring(pooled_tokens > 1 ? strided(state) : Strided<float, 3>{}, max(state_rows, 2));
  call.in_range("compressor.pairing", static_cast<int>(compressor.pairing), 0,
                static_cast<int>(RotaryPairing::half_split));
  TailRotation rotation = validate_rotation(call, compressor.freqs_cis, width);
  const int rotary_end = compressor.rotates_first_values ? width - std::exchange(rotation.first_column, 0) : width;
  return {{{Input::from_tensor(values), Input::from_tensor(gates), input_width, ring}, batch},
          width,
          Divisor(compressor.ratio),
          call.as_float(compressor.position_bias),
          call.as_float(compressor.gamma),
          compressor.epsilon,
          rotation,
          rotary_end,
          compressor.pairing == RotaryPairing::half_split};
}

template <class Exec>
void launch_compression(const Call<Exec>& call, const char* label, Compression compression,
                        const CompressOptions<Exec>& options) {
  const int tokens = compression.batch.rows;
  if (options.latent) call.rows("latent", options.latent, {tokens, compression.width});
  compression.latent = DynamicFloatTensor<2>::from_tensor(options.latent);
  compression.faults = call.start(options.status, tokens);
  // In a long call, most teams of one token would only find that it completes no row.
  if (tokens / 4 >= max(call.device().sm_count, compression.batch.sequences))
    compression.team_tokens = min(compression.ratio.value(), +Compression::max_team_tokens);
  const int teams = ceil_div(tokens, compression.team_tokens);
  with_alignment<Exec>(compression.has_aligned_inputs(), [&](auto is_aligned) {
    launch(call, label, {teams, compression.get_scratch_bytes()}, CompressKernel<is_aligned()>{compression});
  });
  if (compression.ratio.value() == 1 && compression.input_width == compression.width) return;
  launch(call, "winnow::compress_tokens::save", {teams, SaveTokensKernel::location_bytes},
         SaveTokensKernel{compression});
}

template <class Exec>
void compress_to_rows(const Call<Exec>& call, const char* label, const CompressorInput<Exec>& values,
                      const CompressorInput<Exec>& gates, const Compressor<Exec>& compressor,
                      const RaggedBatch<Exec>& batch, const Tensor<Exec, 3, float>& state,
                      const PagedCache<Exec>& cache, const CompressOptions<Exec>& options) {
  call.require(!options.apply_hadamard, "apply_hadamard is set, expected an index cache with it");
  const Batch validated = validate_batch(call, batch, values.extent(0));
  const CacheRows rows = validate_cache(call, cache, validated);
  check_decodes_to_bfloat16(call, cache.format);
  check_writable(call, cache);
  Compression compression =
      validate_compression(call, values, gates, compressor, validated, state, cache.latent_width + cache.rotary_width);
  compression.cache = rows;
  launch_compression(call, label, compression, options);
}

}  // namespace detail

template <class Exec>
void compress_tokens(Context<Exec>& ctx, CompressorInput<Exec> values, CompressorInput<Exec> gates,
                     const Compressor<Exec>& compressor, const RaggedBatch<Exec>& batch, Tensor<Exec, 3, float> state,
                     const PagedCache<Exec>& cache, const CompressOptions<Exec>& options) {
  const detail::Call call(ctx, "compress_tokens", options.enable_pdl);
  detail::compress_to_rows(call, "winnow::compress_tokens", values, gates, compressor, batch, state, cache, options);
}

template <class Exec>
void compress_tokens(Context<Exec>& ctx, CompressorInput<Exec> values, CompressorInput<Exec> gates,
                     const Compressor<Exec>& compressor, const RaggedBatch<Exec>& batch, Tensor<Exec, 3, float> state,
                     const IndexCache<Exec>& cache, const CompressOptions<Exec>& options) {
  using namespace detail;
  const Call call(ctx, "compress_tokens", options.enable_pdl);
  const Batch validated = validate_batch(call, batch, values.extent(0));
  const IndexKeys keys = validate_keys(call, cache, validated);
  const bool is_bfloat16 = keys.format == IndexFormat::bf16;
  check_writable(call, cache);
  call.require(!options.apply_hadamard || !is_bfloat16, "apply_hadamard is set, expected a quantized cache with it");
  check_hadamard_width(call, options.apply_hadamard, keys.width);
  Compression compression = validate_compression(call, values, gates, compressor, validated, state, keys.width);
  compression.cache = keys.codes;
  compression.uses_key_encoder = !is_bfloat16;
  if (is_bfloat16) compression.cache.layout = {CacheFormat::bf16, keys.width, 0, 1};
  compression.key_scales = keys.scales;
  compression.applies_hadamard = options.apply_hadamard;
  launch_compression(call, "winnow::compress_tokens", compression, options);
}

template <class Exec>
void append_window_rows(Context<Exec>& ctx, CompressorInput<Exec> kv, const CompressedLayer<Exec>& layer,
                        const RaggedBatch<Exec>& batch, const PagedCache<Exec>& window_cache,
                        const CacheOptions<Exec>& options) {
  const detail::Call call(ctx, "append_window_rows", options.enable_pdl);
  const int width = window_cache.latent_width + window_cache.rotary_width;
  call.check_shape("kv", kv.extents(), std::array<std::int64_t, 2>{kv.extent(0), width});
  call.check_shape("layer.kv_norm_gamma", layer.kv_norm_gamma.extents(), std::array<std::int64_t, 1>{width});
  const Compressor<Exec> compressor{
      .ratio = 1, .gamma = layer.kv_norm_gamma, .epsilon = layer.epsilon, .freqs_cis = layer.freqs_cis};
  detail::compress_to_rows(call, "winnow::append_window_rows", kv, {}, compressor, batch, {}, window_cache,
                           {.status = options.status});
}

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are templates and types.
#define WINNOW_COMPRESS_INSTANCE(Cache, Exec)                                                                          \
  template void compress_tokens(Context<Exec>&, CompressorInput<Exec>, CompressorInput<Exec>, const Compressor<Exec>&, \
                                const RaggedBatch<Exec>&, Tensor<Exec, 3, float>, const Cache<Exec>&,                  \
                                const CompressOptions<Exec>&);
// NOLINTEND(bugprone-macro-parentheses)
WINNOW_ON_EACH_SPACE(WINNOW_COMPRESS_INSTANCE, PagedCache)
WINNOW_ON_EACH_SPACE(WINNOW_COMPRESS_INSTANCE, IndexCache)
WINNOW_INSTANTIATE(append_window_rows)

}  // namespace winnow
