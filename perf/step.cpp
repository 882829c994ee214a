// step/bB_hH: the calls of select/, decode/ and logits/ one after another, and then `advance`.
#include <winnow/winnow.hpp>

#include <fmt/core.h>

#include <stdexcept>

#include "oracle/frequency.hpp"
#include "oracle/sampling.hpp"
#include "synthetic/indexer.hpp"
#include "synthetic/layer.hpp"
#include "tables.hpp"

namespace winnow::perf {
namespace {

using namespace synthetic;
using test::allocate;
using test::generated;
using test::Normal;

constexpr int step_context = 32768;
constexpr int slots = 2048;
constexpr int vocab = 128256;
constexpr int entries = 1024;
constexpr int sampled_k = 50;
constexpr float top_p = 0.9F;
constexpr float temperature = 0.8F;
constexpr oracle::Penalty penalty{1.1F, 0.2F, 0.3F};
/// A replay takes a set through at most this many steps.
constexpr int max_steps = TableEntries::padding;

struct StepInputs {
  IndexTokens queries;
  Layer layer;
  Array<bfloat16, 3> q;
  Array<bfloat16, 2> kv;
  Array<std::int32_t, 2> indices;
  Array<bfloat16, 3> output;
};

Measurement time_step(Bench& bench, const Fields& fields) {
  const int batch = fields.get_number(1);
  const int heads = fields.get_number(2);
  const double weights = 1.0 * heads * latent_width * (non_rotary_width + value_width);
  const double bytes =
      weights + batch * (step_context * (index_width + 4.0) + slots * 656.0 + 2.0 * vocab + 8 * entries);
  const int sets = Tables::get_set_count(bench, bytes);
  const Cache cache(oracle::RowFormat::fp8_scaled, sets * batch, step_context, 1, bench.variant.page_size());
  const IndexKeys keys(cache.page_table(), bench.variant.page_size());
  const Tables tables(sets, batch, {entries, entries}, vocab);
  const auto logits = generated<Exec, bfloat16>(Normal{1, 3}, sets, batch, vocab);
  const auto lengths = allocate<Exec, std::int32_t>(sets, batch);
  const auto tokens = allocate<Exec, std::int32_t>(batch);
  const auto freqs_cis = rotary_table(step_context);
  const auto offsets = test::to_view<Exec>(Lengths{1, 1}.offsets(batch));
  std::vector<StepInputs> inputs;
  inputs.reserve(sets);
  for (std::uint64_t set = 0; set < static_cast<std::uint64_t>(sets); ++set) {
    inputs.push_back({IndexTokens(batch, 100 + set), Layer(heads, freqs_cis, set),
                      generated<Exec, bfloat16>(Normal{1000 + set}, batch, heads, query_width),
                      generated<Exec, bfloat16>(Normal{2000 + set}, batch, row_width),
                      allocate<Exec, std::int32_t>(batch, slots), allocate<Exec, bfloat16>(batch, heads, value_width)});
  }

  const auto step = [&](int set) {
    const StepInputs& set_inputs = inputs[set];
    const RaggedBatch<> ragged{offsets, Kokkos::subview(lengths, set, Kokkos::ALL)};
    select_tokens(bench.ctx, set_inputs.queries.view(), keys.view(set * batch, batch), ragged, set_inputs.indices,
                  {.path = bench.path()});
    mla_decode(bench.ctx, set_inputs.q, set_inputs.kv, set_inputs.layer.view(), ragged, cache.view(set * batch, batch),
               {set_inputs.indices}, set_inputs.output, {.path = bench.path()});
    sample_from_logits(bench.ctx, Kokkos::subview(logits, set, Kokkos::ALL, Kokkos::ALL),
                       {.penalties = {tables.table(set), {}, penalty.repetition, penalty.frequency, penalty.presence},
                        .temperature = temperature,
                        .top_k = sampled_k,
                        .top_p = top_p},
                       Philox{42, 0}, tokens, {.update_frequencies = true});
    advance(bench.ctx, ragged);
  };
  constexpr int position = step_context - max_steps;
  const auto reset = [&] {
    tables.reset();
    Kokkos::deep_copy(lengths, position);
  };
  const double us = bench.time(sets, step, reset);

  reset();
  step(0);
  const StepInputs& set_inputs = inputs[0];
  const std::string mismatch = wrong_selection(set_inputs.queries, 0, keys, 0, position, set_inputs.indices);
  const double error = set_inputs.layer.error(read_slice(set_inputs.output, 0), read_slice(set_inputs.q, 0), position,
                                              cache.rows(0, read_slice(set_inputs.indices, 0)));
  std::vector<float> values = read_row_as_floats(logits, 0, 0);
  const auto segment = tables.get_initial_segment(0, 0);
  oracle::penalize(values, segment, segment, penalty);
  const int token = oracle::compute_logits_nucleus(values, {sampled_k, top_p, 0, temperature})
                        .sample_token(oracle::compute_philox_word(42, 0, 0));
  if (!mismatch.empty()) throw std::runtime_error(mismatch);
  if (!(error <= oracle::max_decode_error)) throw std::runtime_error(fmt::format("the relative error is {}", error));
  expect(test::to_vector(tokens)[0] == token, "the token");
  return {us, bytes};
}

const Family steps(R"(step/b([1-9]\d*)_h([1-9]\d*))",
                   on_gpu ? Names{"step/b1_h128", "step/b32_h16"} : Names{"step/b1_h16"}, time_step);

}  // namespace
}  // namespace winnow::perf
