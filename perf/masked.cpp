// masked/MASK[_bB][_hH][_gG][_qQ][_kK][_dD][_wW]: B = 2, H = G = 16, Q = K = 4096, D = 128 and a window of 512 by
// default.
#include <fmt/core.h>
#include <winnow/attention.hpp>

#include <cmath>
#include <stdexcept>

#include "bench.hpp"
#include "oracle/masked.hpp"
#include "support/generate.hpp"
#include "support/numbers.hpp"
#include "window_entries.hpp"

namespace winnow::perf {

using test::generated;
using test::Normal;

namespace {

using Rows = test::Array<Exec, bfloat16, 4>;

struct Shape {
  std::string mask;
  int batch;
  int heads;
  int key_heads;
  int queries;
  int keys;
  int width;
  int window;
  Lengths query_lengths;
  Lengths key_lengths;

  bool is(const char* kind) const { return mask.starts_with(kind); }
  bool has_tensor() const { return mask.ends_with("_tensor"); }
  int tensor_heads() const { return is("dense") ? heads : 1; }

  /// If so, the sequences are concatenated, and the first has the same address as in dense input.
  bool is_ragged() const { return key_lengths.others < keys; }

  /// Of all queries of one head.
  double count_unmasked_scores(int sequence) const {
    const int length = key_lengths.get_length(sequence);
    double count = 0;
    for (int q = length - query_lengths.get_length(sequence); q < length; ++q) {
      count += is("null") || is("dense") ? length : std::clamp(q + 1, 0, is("window") ? window : length);
    }
    return count;
  }
  int count_read_keys(int sequence) const {
    return std::min(key_lengths.get_length(sequence),
                    is("window") ? query_lengths.get_length(sequence) + window - 1 : keys);
  }
  double flops() const {
    return 4.0 * heads * width * (count_unmasked_scores(0) + (batch - 1) * count_unmasked_scores(1));
  }
  double bytes() const {
    const double tensor = has_tensor() ? 1.0 * tensor_heads() * queries * keys : 0;
    const double seen = count_read_keys(0) + (batch - 1.0) * count_read_keys(1);
    const double rows = 1.0 * query_lengths.get_start(batch) * heads + seen * key_heads;
    return 4.0 * width * rows + 2.0 * batch * tensor;
  }
};

oracle::Vector read_row(const Rows& rows, int first, int second, int third) {
  return test::upcast(test::to_vector(Kokkos::subview(rows, first, second, third, Kokkos::ALL)));
}

/// One head's rows of one sequence.
oracle::Rows read_head(const Rows& rows, int batch, int head) {
  const auto all = test::to_vector(Kokkos::subview(rows, batch, Kokkos::ALL, Kokkos::ALL, Kokkos::ALL));
  oracle::Rows selected;
  for (std::size_t token = 0; token < rows.extent(1); ++token) {
    const auto first = all.begin() + (token * rows.extent(2) + head) * rows.extent(3);
    selected.push_back(test::upcast(std::vector(first, first + rows.extent(3))));
  }
  return selected;
}

struct Inputs {
  Rows q;
  Rows k;
  Rows v;
  Rows output;
  Rows tensor;

  Inputs(Variant& variant, const Shape& s, std::uint64_t seed)
      : q(variant.apply_alignment(generated<Exec, bfloat16>(Normal{4 * seed}, s.batch, s.queries, s.heads, s.width))),
        k(variant.apply_alignment(
            generated<Exec, bfloat16>(Normal{4 * seed + 1}, s.batch, s.keys, s.key_heads, s.width))),
        v(variant.apply_alignment(
            generated<Exec, bfloat16>(Normal{4 * seed + 2}, s.batch, s.keys, s.key_heads, s.width))),
        output(variant.apply_alignment(test::allocate<Exec, bfloat16>(s.batch, s.queries, s.heads, s.width))) {
    if (s.is("dense")) {
      tensor =
          variant.apply_alignment(generated<Exec, bfloat16>(Normal{4 * seed + 3}, s.batch, s.heads, s.queries, s.keys));
    } else if (s.has_tensor()) {
      const WindowEntries entries{s.queries, s.keys, s.is("window") ? s.window : s.keys};
      tensor = variant.apply_alignment(generated<Exec, bfloat16>(entries, s.batch, 1, s.queries, s.keys));
    }
  }

  Mask<Exec> mask(const Shape& s) const {
    if (s.has_tensor()) return MaterializedMask(tensor);
    return s.is("window") ? mask_named("sliding_window", s.window) : mask_named(s.mask);
  }

  /// On a sample of one head's rows.
  void verify(const Shape& s, int batch, int head) const {
    const oracle::Rows keys = read_head(k, batch, head / (s.heads / s.key_heads));
    const oracle::Rows values = read_head(v, batch, head / (s.heads / s.key_heads));
    const oracle::Bias rule =
        s.is("null") ? oracle::no_bias() : (s.is("window") ? oracle::sliding_window(s.window) : oracle::causal());
    oracle::AttentionState actual;
    oracle::AttentionState expected;
    for (int row = s.queries - 1; row >= 0; row -= s.queries / 8 + 1) {
      oracle::Vector bias(s.keys);
      for (int key = 0; key < s.keys; ++key) bias[key] = rule(batch, head, s.keys - s.queries + row, key);
      if (s.is("dense")) bias = read_row(tensor, batch, head, row);
      actual.append({read_row(output, batch, row, head), {}});
      const auto query = read_row(q, batch, row, head);
      expected.append({oracle::attend_masked(query, keys, values, bias, 1 / std::sqrt(s.width)).out, {}});
    }
    const std::string violation = broken_masked_bound(actual, expected);
    if (!violation.empty()) throw std::runtime_error(fmt::format("sequence {}, head {}: {}", batch, head, violation));
  }
};

Measurement run_masked(Bench& bench, const Fields& fields) {
  const int heads = fields.get_number(3, 16);
  const Lengths queries = bench.variant.lengths(fields.get_number(5, 4096));
  const Lengths keys = bench.variant.lengths(fields.get_number(6, 4096));
  const Shape shape{fields.groups[1],
                    fields.get_number(2, 2),
                    heads,
                    fields.get_number(4, heads),
                    queries.first,
                    keys.first,
                    fields.get_number(7, 128),
                    fields.get_number(8, 512),
                    queries,
                    keys};
  if (shape.batch == 0 || shape.queries == 0 || shape.keys == 0) throw std::invalid_argument("sizes must be positive");
  const int sets =
      bench.get_input_set_count(shape.bytes(), 4.0 * shape.batch * shape.keys * shape.key_heads * shape.width);
  std::vector<Inputs> inputs;
  inputs.reserve(sets);
  for (int set = 0; set < sets; ++set) inputs.emplace_back(bench.variant, shape, set);

  const MaskedAttentionOptions<Exec> options{
      .num_partitions = bench.options.num_partitions, .path = bench.path(), .enable_pdl = bench.options.enable_pdl};
  const MaskedAttentionOptions<Exec, 3> ragged_options{
      .num_partitions = options.num_partitions, .path = options.path, .enable_pdl = options.enable_pdl};
  const RaggedOffsets<> offsets{test::to_view<Exec>(queries.offsets(shape.batch)),
                                test::to_view<Exec>(keys.offsets(shape.batch))};
  const auto ragged = [&](const Rows& rows, const Lengths& lengths) {
    return test::Array<Exec, bfloat16, 3>(rows.data(), lengths.get_start(shape.batch), rows.extent(2), rows.extent(3));
  };
  const double us = bench.time(sets, [&](int set) {
    const Inputs& set_inputs = inputs[set];
    if (!shape.is_ragged())
      return masked_attention(bench.ctx, set_inputs.q, set_inputs.k, set_inputs.v, set_inputs.mask(shape),
                              set_inputs.output, options);
    masked_attention(bench.ctx, ragged(set_inputs.q, queries), ragged(set_inputs.k, keys), ragged(set_inputs.v, keys),
                     offsets, set_inputs.mask(shape), ragged(set_inputs.output, queries), ragged_options);
  });
  const Inputs& last = inputs.back();
  inputs.front().verify(shape, 0, 0);
  last.verify(shape, shape.is_ragged() ? 0 : shape.batch - 1, shape.heads - 1);
  const auto plan = shape.is_ragged()
                        ? plan_masked_attention(bench.ctx, ragged(last.q, queries), ragged(last.k, keys),
                                                ragged(last.v, keys), offsets, last.mask(shape), ragged_options)
                        : plan_masked_attention(bench.ctx, last.q, last.k, last.v, last.mask(shape), options);
  return {us, shape.bytes(), shape.flops(), fmt::format("{} x{}", name(plan.path), plan.num_partitions)};
}

const Family masked(R"(masked/(null|causal|window|dense_tensor|causal_tensor|window_tensor))"
                    R"((?:_b(\d+))?(?:_h(\d+))?(?:_g(\d+))?(?:_q(\d+))?(?:_k(\d+))?(?:_d(\d+))?(?:_w(\d+))?)",
                    {"masked/dense_tensor", "masked/causal_tensor", "masked/window_tensor", "masked/null",
                     "masked/causal", "masked/window"},
                    run_masked);

}  // namespace
}  // namespace winnow::perf
