// prompt/[bB_]tT[_cC]_hH[_kK]: mla_decode on T new tokens after C cached ones, in each of B sequences.
#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>

#include "bench.hpp"
#include "support/generate.hpp"
#include "synthetic/layer.hpp"

namespace winnow::perf {

/// Ascending causal indices, padded with -1. Once there is a choice, each slot has its own range of positions, and a
/// token samples a quarter of its slots anew.
struct PromptIndices {
  int slots;
  int new_tokens;
  int cached;

  KOKKOS_FUNCTION std::int32_t operator()(std::int64_t i) const {
    std::int64_t token = i / slots;
    const std::int64_t slot = i % slots;
    const std::int64_t length = cached + token % new_tokens + 1;
    if (length <= slots) return slot < length ? static_cast<std::int32_t>(slot) : -1;
    while (token % new_tokens > 0 && test::random_word(token, slot) % 4 != 0) --token;
    const std::int64_t first = slot * length / slots;
    return static_cast<std::int32_t>(first +
                                     test::random_word(token, slot) / 4 % ((slot + 1) * length / slots - first));
  }
};

namespace {

Measurement time_prompt(Bench& bench, const Fields& fields) {
  using namespace synthetic;  // NOLINT(google-build-using-namespace)
  const int sequences = fields.get_number(1, 1);
  const int new_tokens = fields.get_number(2);
  const int cached = fields.get_number(3);
  const int heads = fields.get_number(4);
  const int slots = fields.get_number(5, 2048);
  if (std::min({sequences, new_tokens, heads, slots}) == 0) throw std::invalid_argument("sizes must be positive");
  const int tokens = sequences * new_tokens;
  const double weights = 1.0 * heads * latent_width * (non_rotary_width + value_width);
  const double bytes = weights + 2.0 * tokens * heads * (query_width + value_width);
  const int sets = bench.get_input_set_count(bytes);

  const Cache cache(oracle::RowFormat::fp8_scaled, sets * sequences, cached + new_tokens, 1);
  const auto freqs_cis = rotary_table(cached + new_tokens);
  const auto kv = test::generated<Exec, bfloat16>(test::Normal{1}, tokens, row_width);
  const auto indices = test::generated<Exec, std::int32_t>(PromptIndices{slots, new_tokens, cached}, tokens, slots);
  const auto q = test::generated<Exec, bfloat16>(test::Normal{2}, sets, tokens, heads, query_width);
  const auto output = test::allocate<Exec, bfloat16>(sets, tokens, heads, value_width);
  const RaggedBatch<> batch{test::to_view<Exec>(Lengths{new_tokens, new_tokens}.offsets(sequences)),
                            test::filled<Exec>(cached, sequences)};
  std::vector<Layer> layers;
  layers.reserve(sets);
  for (int set = 0; set < sets; ++set) layers.emplace_back(heads, freqs_cis, set);

  const DecodeOptions<> options{
      .split = {bench.options.num_partitions}, .path = bench.path(), .enable_pdl = bench.options.enable_pdl};
  const double us = bench.time(sets, [&](int set) {
    mla_decode(bench.ctx, slice(q, set), kv, layers[set].view(), batch, cache.view(set * sequences, sequences),
               {indices}, slice(output, set), options);
  });
  for (const auto& [set, token] : {std::pair{0, 0}, {sets / 2, tokens * 5 / 7}, {sets - 1, tokens - 1}}) {
    const double error = layers[set].error(
        read_slice(slice(output, set), token), read_slice(slice(q, set), token), cached + token % new_tokens,
        cache.rows(set * sequences + token / new_tokens, read_slice(indices, token)));
    if (!(error <= oracle::max_decode_error))
      throw std::runtime_error(fmt::format("token {}: the relative error is {}", token, error));
  }

  // The FLOPs are those of the route that needs fewer.
  double selected_keys = 0;
  for (int i = 0; i < new_tokens; ++i) selected_keys += std::min(cached + i + 1, slots);
  const double absorbed = selected_keys * heads * (row_width + latent_width) + new_tokens * weights;
  const double expanded =
      new_tokens * (cached + 0.5 * new_tokens) * heads * (query_width + value_width) + (cached + new_tokens) * weights;
  return {us, bytes, 2 * sequences * std::min(absorbed, expanded)};
}

const Family prompt(R"(prompt/(?:b(\d+)_)?t(\d+)(?:_c(\d+))?_h(\d+)(?:_k(\d+))?)",
                    on_gpu ? Names{"prompt/t4096_h128", "prompt/t8192_h128", "prompt/t4096_h16",
                                   "prompt/t2048_c30720_h128"}
                           : Names{},
                    time_prompt);

}  // namespace
}  // namespace winnow::perf
