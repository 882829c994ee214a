// topk/bB_nN[_kK][_bf16], and select/SHAPE and scores/SHAPE, where SHAPE is bB[_sS] or prefill_tT, then
// [_cC][_hH][_kK]. The queries are the last S or T tokens of sequences of C.
#include <winnow/selection.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "bench.hpp"
#include "support/generate.hpp"
#include "support/numbers.hpp"
#include "synthetic/indexer.hpp"

namespace winnow::perf {
namespace {

using synthetic::Array;
using synthetic::index_width;
using synthetic::read_slice;

constexpr int default_k = 2048;

template <class Score>
Measurement time_top_k(Bench& bench, int rows, int size, int k) {
  if (std::min({rows, size, k}) < 1) throw std::invalid_argument("sizes must be positive");
  const Lengths lengths = bench.variant.lengths(size);
  const double bytes = 1.0 * lengths.get_start(rows) * sizeof(Score) + 4.0 * rows * k;
  TopKOptions<> options{.enable_pdl = bench.options.enable_pdl};
  if (lengths.others < size) options.lengths = test::to_view<Exec>(lengths.all(rows));
  std::vector<Array<Score, 2>> scores;
  std::vector<Array<std::int32_t, 2>> indices;
  while (std::ssize(scores) < bench.get_input_set_count(bytes)) {
    scores.push_back(
        bench.variant.apply_alignment(test::generated<Exec, Score>(test::Normal{scores.size()}, rows, size)));
    indices.push_back(bench.variant.apply_alignment(test::allocate<Exec, std::int32_t>(rows, k)));
  }
  const double us = bench.time(static_cast<int>(scores.size()),
                               [&](int set) { top_k_indices(bench.ctx, scores[set], indices[set], options); });
  for (const std::size_t set : {std::size_t{0}, scores.size() - 1}) {
    const int row = set == 0 ? 0 : rows - 1;
    oracle::Vector values = test::upcast(read_slice(scores[set], row));
    values.resize(lengths.get_length(row));
    expect(read_slice(indices[set], row) == oracle::top_k(values, k), "a row");
  }
  return {us, bytes};
}

/// Each set has its own sequences and queries.
struct Indexer {
  int sequences;
  int tokens;  // Of each.
  int context;
  Lengths lengths;
  int page_size;
  int heads;
  int k;
  int sets;
  synthetic::IndexKeys keys;
  RaggedBatch<> batch{};
  std::vector<synthetic::IndexTokens> queries{};

  Indexer(Bench& bench, const Fields& fields)
      : sequences(fields.get_number(1, 1)),
        tokens(fields.get_number(2, fields.get_number(3, 1))),
        context(fields.get_number(4, 32768)),
        lengths(bench.variant.lengths(context, tokens)),
        page_size(bench.variant.page_size()),
        heads(fields.get_number(5, synthetic::index_heads)),
        k(fields.get_number(6, default_k)),
        sets(validate_and_count_sets(bench)),
        keys(make_shuffled_table(), page_size) {
    batch = {test::to_view<Exec>(Lengths{tokens, tokens}.offsets(sequences)),
             test::to_view<Exec>(Lengths{context - tokens, lengths.others - tokens}.all(sequences))};
    while (std::ssize(queries) < sets) {
      auto& codes = queries.emplace_back(rows(), queries.size(), heads).codes;
      codes = bench.variant.apply_alignment(codes);
    }
  }

  int rows() const { return sequences * tokens; }
  double pairs() const { return 1.0 * tokens * lengths.get_start(sequences) - rows() * (tokens - 1) / 2.0; }
  double flops() const { return 2 * pairs() * heads * index_width; }
  double input_bytes() const { return (index_width + 4.0) * (lengths.get_start(sequences) + 1.0 * rows() * heads); }
  IndexCache<> cache(int set) const { return keys.view(set * sequences, sequences); }
  int get_sequence(int set, int row) const { return set * sequences + row / tokens; }
  int get_position(int row) const { return lengths.get_length(row / tokens) - tokens + row % tokens; }

 private:
  int validate_and_count_sets(Bench& bench) const {
    if (std::min({sequences, tokens, heads, k}) > 0 && tokens <= context)
      return bench.get_input_set_count(input_bytes());
    throw std::invalid_argument("sizes must be positive, and the tokens at most the context");
  }

  Array<std::int32_t, 2> make_shuffled_table() const {
    const int width = (context + page_size - 1) / page_size;
    oracle::Ints pages(std::size_t{1} * sets * sequences * width);
    for (std::size_t i = 0; i < pages.size(); ++i) pages[i] = test::shuffled(0, i, pages.size());
    return test::to_view<Exec>(pages, sets * sequences, width);
  }
};

Measurement time_selection(Bench& bench, const Fields& fields) {
  const Indexer in(bench, fields);
  SelectTokensOptions<> options{.path = bench.path(), .enable_pdl = bench.options.enable_pdl};
  std::vector<Array<std::int32_t, 2>> indices;
  while (std::ssize(indices) < in.sets)
    indices.push_back(bench.variant.apply_alignment(test::allocate<Exec, std::int32_t>(in.rows(), in.k)));
  const double us = bench.time(in.sets, [&](int set) {
    select_tokens(bench.ctx, in.queries[set].view(), in.cache(set), in.batch, indices[set], options);
  });
  for (const int set : {0, in.sets - 1}) {
    const int row = set == 0 ? in.rows() / 3 : in.rows() - 1;
    const std::string mismatch =
        wrong_selection(in.queries[set], row, in.keys, in.get_sequence(set, row), in.get_position(row), indices[set]);
    if (!mismatch.empty()) throw std::runtime_error(fmt::format("row {}: {}", row, mismatch));
  }
  const SelectionPlan plan = plan_select_tokens(bench.ctx, in.queries[0].view(), in.cache(0), in.batch, options);
  return {us, in.input_bytes() + 4.0 * in.rows() * in.k, in.flops(),
          fmt::format("{} x{}", name(plan.path), plan.passes)};
}

Measurement time_scores(Bench& bench, const Fields& fields) {
  const Indexer in(bench, fields);
  const auto scores = bench.variant.apply_alignment(test::allocate<Exec, float>(in.rows(), in.context));
  const auto call = [&](int set) {
    index_scores(bench.ctx, in.queries[set].view(), in.cache(set), in.batch, scores,
                 {.path = bench.path(), .enable_pdl = bench.options.enable_pdl});
  };
  const double us = bench.time(in.sets, call);
  call(0);
  const int row = in.rows() / 3;
  const oracle::Vector expected =
      oracle::index_scores(in.queries[0].heads(row), in.keys.keys(in.get_sequence(0, row), in.get_position(row) + 1));
  const std::vector<float> actual = read_slice(scores, row);
  const double tolerance = oracle::get_score_tolerance(expected);
  for (std::size_t key = 0; key < expected.size(); ++key) {
    if (std::abs(actual[key] - expected[key]) <= tolerance) continue;
    throw std::runtime_error(fmt::format("key {} scores {}, expected {}", key, actual[key], expected[key]));
  }
  return {us, in.input_bytes() + 4.0 * in.rows() * in.context, in.flops()};
}

const Family top_k(R"(topk/b(\d+)_n(\d+)(?:_k(\d+))?(_bf16)?)",
                   {"topk/b1_n32768", "topk/b32_n32768", "topk/b128_n131072"}, [](Bench& bench, const Fields& fields) {
                     const auto time = fields.groups[4].empty() ? time_top_k<float> : time_top_k<bfloat16>;
                     return time(bench, fields.get_number(1), fields.get_number(2), fields.get_number(3, default_k));
                   });

const std::string selection_pattern = R"(/(?:b(\d+)(?:_s(\d+))?|prefill_t(\d+))(?:_c(\d+))?(?:_h(\d+))?(?:_k(\d+))?)";

const Family selection("select" + selection_pattern,
                       on_gpu ? Names{"select/b1", "select/b32", "select/prefill_t2048"} : Names{"select/b1"},
                       time_selection);

const Family scoring("scores" + selection_pattern, {}, time_scores);

}  // namespace
}  // namespace winnow::perf
