// mla/FORMAT/bB_sS_hH[_kK][_ragged], mla/FORMAT/prefill_tT_hH[_kK] and decode/bB_hH[_kK]
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "bench.hpp"
#include "random_indices.hpp"
#include "support/generate.hpp"
#include "support/numbers.hpp"
#include "synthetic/layer.hpp"

namespace winnow::perf {

using namespace synthetic;
using test::generated;
using test::Normal;
using test::upcast;

constexpr int context = 32768;

namespace {

struct Shape {
  oracle::RowFormat format;
  int sequences;
  int tokens_per_sequence;
  int heads;
  Lengths slots;
  bool ragged = false;

  /// A ragged batch's lengths are spread evenly up to `slots`.
  int get_length(int token) const {
    const int limit = slots.get_length(token / tokens_per_sequence);
    return ragged ? 1 + static_cast<int>(test::random_word(3, token) % limit) : limit;
  }
  std::vector<std::int32_t> lengths() const {
    std::vector<std::int32_t> all(tokens());
    for (int token = 0; token < tokens(); ++token) all[token] = get_length(token);
    return all;
  }
  bool has_lengths() const { return ragged || slots.others < slots.first; }
  double keys() const { return (ragged ? 0.5 : 1.0) * tokens_per_sequence * slots.get_start(sequences); }
  int tokens() const { return sequences * tokens_per_sequence; }
  double attention_flops() const { return 2.0 * keys() * heads * (row_width + latent_width); }
  /// Of indices, and of the rows that they name.
  double key_bytes() const {
    const double rows = std::min(keys(), 1.0 * sequences * context);
    return 4.0 * keys() + rows * static_cast<double>(oracle::RowCodec{format}.row_bytes());
  }
};

Shape validate_shape(const Shape& shape) {
  if (shape.tokens() > 0 && shape.heads > 0 && shape.slots.first > 0 && shape.slots.first <= context) return shape;
  throw std::invalid_argument(fmt::format("sizes must be positive, and k at most {}", context));
}

/// Each set has its own sequences. Beyond about 13 GB they are reused, long after L2 has evicted them.
int count_cache_groups(const Shape& shape, int sets) { return std::clamp(640 / shape.sequences, 1, sets); }

std::string describe(const MlaPlan& plan) { return fmt::format("{} x{}", name(plan.path), plan.num_partitions); }

struct AttentionInputs {
  Array<bfloat16, 3> q;
  Array<std::int32_t, 2> indices;
  Array<bfloat16, 3> output;
  Array<float, 2> lse;

  void verify(const Cache& cache, float scale, int token, int length, bool fp8_products) const {
    auto slots = read_slice(indices, token);
    slots.resize(length);
    const oracle::Rows rows = cache.rows(slots);
    const oracle::Vector queries = upcast(read_slice(q, token));
    const oracle::Vector outputs = upcast(read_slice(output, token));
    const oracle::Vector lses = upcast(read_slice(lse, token));
    oracle::AttentionState actual;
    oracle::AttentionState expected;
    for (const int head : sampled_heads(q.extent_int(1))) {
      const oracle::Span out = oracle::piece(outputs, head, latent_width);
      actual.append({{out.begin(), out.end()}, {lses[head]}});
      const oracle::Span query = oracle::piece(queries, head, row_width);
      const oracle::Vector rounded = oracle::round_query_to_fp8(query);
      expected.append(oracle::attend(fp8_products ? rounded : query, rows, latent_width, scale));
    }
    const std::string violation =
        (fp8_products ? oracle::find_fp8_bound_violation : oracle::find_bound_violation)(actual, expected);
    if (!violation.empty()) throw std::runtime_error(fmt::format("token {}: {}", token, violation));
  }
};

Measurement time_attention(Bench& bench, const Shape& shape) {
  const int tokens = shape.tokens();
  const double bytes = shape.key_bytes() + 2.0 * tokens * shape.heads * (row_width + latent_width);
  const int sets = bench.get_input_set_count(bytes);
  const int groups = count_cache_groups(shape, sets);
  const Cache cache(shape.format, groups * shape.sequences, context, 0.1F, bench.variant.page_size());
  const PagedCache<> paged = cache.view(0, 0);
  const float scale = 1 / std::sqrt(float{query_width});

  std::vector<AttentionInputs> inputs;
  for (std::uint64_t set = 0; set < static_cast<std::uint64_t>(sets); ++set) {
    const std::int32_t* table = slice(cache.page_table(), set % groups * shape.sequences).data();
    const RandomIndices indices{set,
                                shape.slots.first,
                                context,
                                shape.tokens_per_sequence,
                                table,
                                bench.variant.page_size(),
                                bench.variant.is_correlated()};
    inputs.push_back({bench.variant.apply_alignment(
                          generated<Exec, bfloat16>(Normal{set + 2, 1, 1}, tokens, shape.heads, row_width)),
                      generated<Exec, std::int32_t>(indices, tokens, shape.slots.first),
                      bench.variant.apply_alignment(test::allocate<Exec, bfloat16>(tokens, shape.heads, latent_width)),
                      test::allocate<Exec, float>(tokens, shape.heads)});
  }

  const auto lengths = test::to_view<Exec>(shape.lengths());
  const auto get_keys = [&](int set) {
    SparseIndices<> keys{inputs[set].indices};
    if (shape.has_lengths()) keys.token_lengths = lengths;
    return keys;
  };

  AttentionOptions<> options{.split = {bench.options.num_partitions},
                             .path = bench.path(),
                             .enable_pdl = bench.options.enable_pdl,
                             .fp8_products = bench.variant.uses_fp8_products()};
  const MlaPlan plan = plan_sparse_mla_attention(bench.ctx, inputs[0].q, paged, get_keys(0), options);
  const double us = bench.time(sets, [&](int set) {
    options.lse = inputs[set].lse;
    sparse_mla_attention(bench.ctx, inputs[set].q, paged, get_keys(set), scale, inputs[set].output, options);
  });
  for (const auto& [set, token] : {std::pair{0, 0}, {sets / 2, tokens / 2}, {sets - 1, tokens - 1}}) {
    inputs[set].verify(cache, scale, token, shape.get_length(token), options.fp8_products);
  }
  return {us, bytes, shape.attention_flops(), describe(plan)};
}

struct DecodeInputs {
  int first_sequence;
  Layer layer;
  Array<bfloat16, 3> q;
  Array<bfloat16, 2> kv;
  Array<std::int32_t, 2> indices;
  Array<bfloat16, 3> output;

  void verify(const Cache& cache, int token, int length) const {
    auto positions = read_slice(indices, token);
    positions.resize(length);
    const double error = layer.error(read_slice(output, token), read_slice(q, token), context - 1,
                                     cache.rows(first_sequence + token, positions));
    if (error <= oracle::max_decode_error) return;
    throw std::runtime_error(fmt::format("token {}: the relative error is {}", token, error));
  }
};

Measurement time_decode(Bench& bench, const Shape& shape) {
  const int tokens = shape.tokens();
  const double weights = 1.0 * shape.heads * latent_width * (non_rotary_width + value_width);
  const double bytes = shape.key_bytes() + weights + 2.0 * tokens * shape.heads * (query_width + value_width);
  const int sets = bench.get_input_set_count(bytes);
  const int groups = count_cache_groups(shape, sets);
  const Cache cache(shape.format, groups * tokens, context, 1, bench.variant.page_size());
  const auto freqs_cis = rotary_table(context);

  std::vector<DecodeInputs> inputs;
  for (int set = 0; set < sets; ++set) {
    const std::uint64_t seed = 1000 + set;
    // Sets that share sequences write the same new rows, so that the check finds what each call saw.
    const int group = set % groups;
    inputs.push_back(
        {group * tokens, Layer(shape.heads, freqs_cis, group),
         bench.variant.apply_alignment(generated<Exec, bfloat16>(Normal{seed}, tokens, shape.heads, query_width)),
         bench.variant.apply_alignment(
             generated<Exec, bfloat16>(Normal{~static_cast<std::uint64_t>(group)}, tokens, row_width)),
         generated<Exec, std::int32_t>(RandomIndices{seed, shape.slots.first, context}, tokens, shape.slots.first),
         bench.variant.apply_alignment(test::allocate<Exec, bfloat16>(tokens, shape.heads, value_width))});
  }
  SparseIndices<> keys{inputs[0].indices};
  if (shape.has_lengths()) keys.token_lengths = test::to_view<Exec>(shape.lengths());
  const RaggedBatch<> batch{test::to_view<Exec>(Lengths{1, 1}.offsets(tokens)),
                            test::filled<Exec>(context - 1, tokens)};

  const DecodeOptions<> options{
      .split = {bench.options.num_partitions}, .path = bench.path(), .enable_pdl = bench.options.enable_pdl};
  const MlaPlan plan = plan_mla_decode(bench.ctx, inputs[0].q, batch, cache.view(0, tokens), keys, options);
  const double us = bench.time(sets, [&](int set) {
    const DecodeInputs& set_inputs = inputs[set];
    keys.indices = set_inputs.indices;
    mla_decode(bench.ctx, set_inputs.q, set_inputs.kv, set_inputs.layer.view(), batch,
               cache.view(set_inputs.first_sequence, tokens), keys, set_inputs.output, options);
  });
  inputs.front().verify(cache, 0, shape.get_length(0));
  inputs.back().verify(cache, tokens - 1, shape.get_length(tokens - 1));
  return {us, bytes, shape.attention_flops() + 2 * tokens * weights, describe(plan)};
}

constexpr int default_slots = 2048;

const Family attention(
    R"(mla/(fp8|fp8_scaled|bf16)/b(\d+)_s(\d+)_h(\d+)(?:_k(\d+))?(_ragged)?)",
    on_gpu ? Names{"mla/fp8_scaled/b1_s1_h128", "mla/fp8_scaled/b8_s1_h128", "mla/fp8_scaled/b32_s1_h128",
                   "mla/fp8_scaled/b64_s2_h128", "mla/fp8_scaled/b128_s2_h128", "mla/fp8_scaled/b1_s1_h64",
                   "mla/fp8_scaled/b8_s1_h64", "mla/fp8_scaled/b32_s1_h64", "mla/fp8_scaled/b128_s1_h64",
                   "mla/fp8_scaled/b1_s1_h16", "mla/fp8_scaled/b32_s1_h16", "mla/fp8_scaled/b128_s1_h16",
                   "mla/fp8/b32_s1_h128", "mla/fp8/b128_s2_h128", "mla/fp8/b128_s1_h16"}
           : Names{"mla/fp8_scaled/b1_s1_h128", "mla/fp8_scaled/b8_s1_h128", "mla/fp8_scaled/b1_s1_h16",
                   "mla/fp8_scaled/b32_s1_h16", "mla/fp8/b8_s1_h128", "mla/bf16/b8_s1_h128"},
    [](Bench& bench, const Fields& fields) {
      return time_attention(
          bench, validate_shape({format_named(fields.groups[1]), fields.get_number(2), fields.get_number(3),
                                 fields.get_number(4), bench.variant.lengths(fields.get_number(5, default_slots)),
                                 !fields.groups[6].empty()}));
    });

const Family prefill(R"(mla/(fp8|fp8_scaled|bf16)/prefill_t(\d+)_h(\d+)(?:_k(\d+))?)",
                     on_gpu ? Names{"mla/bf16/prefill_t4096_h128", "mla/bf16/prefill_t4096_h64",
                                    "mla/fp8_scaled/prefill_t4096_h128", "mla/fp8/prefill_t4096_h128+fp8_products"}
                            : Names{},
                     [](Bench& bench, const Fields& fields) {
                       return time_attention(
                           bench, validate_shape({format_named(fields.groups[1]), 1, fields.get_number(2),
                                                  fields.get_number(3),
                                                  bench.variant.lengths(fields.get_number(4, default_slots))}));
                     });

const Family decode(R"(decode/b(\d+)_h(\d+)(?:_k(\d+))?)",
                    on_gpu ? Names{"decode/b1_h128", "decode/b32_h128", "decode/b1_h16", "decode/b32_h16",
                                   "decode/b128_h16"}
                           : Names{"decode/b1_h128", "decode/b1_h16", "decode/b32_h16"},
                    [](Bench& bench, const Fields& fields) {
                      return time_decode(
                          bench,
                          validate_shape({oracle::RowFormat::fp8_scaled, fields.get_number(1), 1, fields.get_number(2),
                                          bench.variant.lengths(fields.get_number(3, default_slots))}));
                    });

}  // namespace
}  // namespace winnow::perf
