#include <winnow/sampling.hpp>

#include "sampling/arguments.hpp"
#include "sampling/gathered_rows.hpp"
#include "sampling/logit_rows.hpp"

namespace winnow {
namespace detail {

template <class Exec>
LogitFilter validate_filter(const Call<Exec>& call, const Logits<Exec>& logits, Shard shard,
                            const SamplingSettings<Exec>& settings) {
  check_sampled_rows(call, "logits", logits);
  const auto [batch, size] = logits.extents();
  call.in_range("shard.vocab", shard.vocab, size, max_vocab);
  call.in_range("shard.first_token", shard.first_token, 0, shard.vocab - size);
  const auto allowed_words = static_cast<int>(min(settings.allowed.extent(1), ceil_div(shard.vocab, 32)));
  if (settings.allowed) {
    call.rows("allowed", settings.allowed, {batch, settings.allowed.extent(1)});
    call.in_range("the number of words in a row of allowed", allowed_words, 1, int32_max);
  }
  const auto allowed = strided<const std::uint32_t>(settings.allowed);
  const PenaltyTables tables = validate_penalties(call, settings.penalties, batch);
  const auto first_token = static_cast<std::int32_t>(shard.first_token);
  return {static_cast<int>(size), first_token, static_cast<std::uint32_t>(shard.vocab), allowed, allowed_words, tables};
}

inline std::size_t get_bitmap_workspace_bytes(const Device& device, const LogitFilter& filter, std::int64_t batch) {
  const std::size_t row_bytes = filter.get_row_words() * sizeof(std::uint32_t);
  if (sampling_scratch_bytes + row_bytes <= device.max_scratch_bytes) return 0;
  // A cluster shares a row only if each of its teams has an SM.
  return row_bytes * clamp<std::int64_t>(device.sm_count, batch, batch * (device.is_gpu ? max_cluster_size : 1));
}

template <class Exec>
void launch_on_logits(const Call<Exec>& call, const Logits<Exec>& logits, LogitFilter filter,
                      ParamsBuilder<Exec>& builder) {
  if (logits.extent(0) == 0) return static_cast<void>(builder.start_call());
  if (const std::size_t bytes = get_bitmap_workspace_bytes(call.device(), filter, logits.extent(0)); bytes > 0) {
    filter.workspace = call.workspace(bytes).template allocate<std::uint32_t>(bytes / sizeof(std::uint32_t));
  }
  with_float_type(logits, [&]<class T>(T /*element*/) {
    launch_sampler(call, LogitRows<T>{filter, strided<const T>(logits)}, builder.start_call());
  });
}

template <class Exec>
void configure_sampling(const Call<Exec>& call, ParamsBuilder<Exec>& builder, const SamplingSettings<Exec>& settings,
                        const PenaltyTables& tables, const RandomSource<Exec>& random,
                        const IndexOutput<Exec, 1>& tokens, const LogitsOptions<Exec>& options) {
  builder.set_sampling(settings.top_p, settings.min_p, random, tokens);
  SamplingParams& params = builder.get_params();
  call.optional_shape("logprobs", options.logprobs, {params.batch});
  params.logprobs = strided(options.logprobs);
  if (!options.update_frequencies) return;

  call.require(tables.has_table(), "update_frequencies is set, expected penalties.table or penalties.repetition_table");
  call.writable("penalties.table.data", settings.penalties.table.data);
  call.writable("penalties.repetition_table.data", settings.penalties.repetition_table.data);
  call.arguments().allow_overlap("penalties.table.data", "penalties.repetition_table.data");
  Table* next = params.tables_to_update;
  if (tables.counted) *next++ = tables.counted;
  // A table that is passed in both roles counts a token once.
  const bool is_same_table =
      tables.repeated.data.data == tables.counted.data.data &&
      settings.penalties.repetition_table.offsets.data() == settings.penalties.table.offsets.data();
  if (tables.repeated && !is_same_table) *next = tables.repeated;
}

}  // namespace detail

using namespace detail;

template <class Exec>
void sample_from_logits(Context<Exec>& ctx, Logits<Exec> logits, const SamplingSettings<Exec>& settings,
                        const RandomSource<Exec>& random, IndexOutput<Exec, 1> tokens,
                        const LogitsOptions<Exec>& options) {
  const Call call(ctx, "sample_from_logits", options.enable_pdl);
  const auto [batch, vocab] = logits.extents();
  const LogitFilter filter = validate_filter(call, logits, {0, vocab}, settings);
  ParamsBuilder<Exec> builder(call, batch, vocab, settings.top_k, settings.temperature, options);
  configure_sampling(call, builder, settings, filter.tables, random, tokens, options);
  launch_on_logits(call, logits, filter, builder);
}

template <class Exec>
void top_k_logits_to_slab(Context<Exec>& ctx, Logits<Exec> logits, Shard shard, const SamplingSettings<Exec>& settings,
                          const Slab<Exec>& slab, const SlabOptions<Exec>& options) {
  const Call call(ctx, "top_k_logits_to_slab", options.enable_pdl);
  const LogitFilter filter = validate_filter(call, logits, shard, settings);
  const std::int64_t batch = logits.extent(0);
  const std::int64_t width = slab.values.extent(1);
  call.in_range("the slab's width", width, 1, max_vocab);
  call.shape("slab.indices", slab.indices, {batch, width});
  ParamsBuilder<Exec> builder(call, batch, shard.vocab, settings.top_k, settings.temperature, options);
  builder.set_slab(slab);
  builder.get_params().padded_slab_width = static_cast<int>(width);
  launch_on_logits(call, logits, filter, builder);
}

template <class Exec>
void sample_from_slabs(Context<Exec>& ctx, Tensor<Exec, 3, const float> values, IndexTensor<Exec, 3> indices,
                       const SamplingSettings<Exec>& settings, const RandomSource<Exec>& random,
                       IndexOutput<Exec, 1> tokens, const LogitsOptions<Exec>& options) {
  const Call call(ctx, "sample_from_slabs", options.enable_pdl);
  const auto [ranks, batch, width] = values.extents();
  call.shape("values", values, values.extents());
  call.shape("indices", indices, values.extents());
  call.in_range("the batch", batch, 0, int32_max);
  call.in_range("ranks times the slabs' width", ranks * width, 1, max_vocab);
  ParamsBuilder<Exec> builder(call, batch, max_vocab, settings.top_k, settings.temperature, options);
  builder.limit_k_to_slab(width);
  const PenaltyTables tables = validate_penalties(call, settings.penalties, batch);
  configure_sampling(call, builder, settings, tables, random, tokens, options);
  const std::size_t free_bytes = max(call.device().max_scratch_bytes, +sampling_scratch_bytes) - sampling_scratch_bytes;
  const auto cached_count = min(static_cast<std::int64_t>(free_bytes / sizeof(KeyIndex)), ranks * width);
  const GatheredSlabs slabs{strided(values),
                            call.as_int32(indices, {.fault = Fault::token_out_of_range, .row_axis = 1}),
                            static_cast<int>(ranks), Divisor(static_cast<int>(width)), static_cast<int>(cached_count)};
  launch_sampler(call, GatheredRows{{}, slabs, tables}, builder.start_call());
}

template <class Exec>
std::size_t sampling_workspace_bytes(Context<Exec>& ctx, Logits<Exec> logits, const SamplingSettings<Exec>& settings) {
  const Call call(ctx, "sampling_workspace_bytes", PlanOnly{});
  const LogitFilter filter = validate_filter(call, logits, {0, logits.extent(1)}, settings);
  // The settings' conversions count too.
  const std::int64_t batch = logits.extent(0);
  validate_setting<TopKRule>(call, "top_k", settings.top_k, batch);
  validate_setting<TemperatureRule>(call, "temperature", settings.temperature, batch);
  validate_setting<TopPRule>(call, "top_p", settings.top_p, batch);
  validate_setting<MinPRule>(call, "min_p", settings.min_p, batch);
  return call.input_bytes() + get_bitmap_workspace_bytes(call.device(), filter, batch);
}

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are templates and types.
#define WINNOW_FROM_LOGITS_INSTANCE(name, Exec)                                                              \
  template void name(Context<Exec>&, Logits<Exec>, const SamplingSettings<Exec>&, const RandomSource<Exec>&, \
                     IndexOutput<Exec, 1>, const LogitsOptions<Exec>&);
// NOLINTEND(bugprone-macro-parentheses)
WINNOW_ON_EACH_SPACE(WINNOW_FROM_LOGITS_INSTANCE, sample_from_logits)
WINNOW_INSTANTIATE(top_k_logits_to_slab)
WINNOW_INSTANTIATE(sample_from_slabs)
WINNOW_INSTANTIATE(sampling_workspace_bytes)

}  // namespace winnow
