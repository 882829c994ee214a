// Ragged sequences decode through one DeepSeek-shaped layer: select, attend, penalize, sample, count, advance.
// On CUDA the step is then captured once, and replayed with no host work between steps.
#include <winnow/winnow.hpp>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <iostream>
#include <numeric>

#include "deepseek_v32.hpp"
#include "deepseek_v4.hpp"
#include "support/cuda_graph.hpp"
#include "support/generate.hpp"
#include "timings.hpp"

namespace demo {
namespace {

using namespace winnow::test;

/// The state that decode steps change, besides the caches' new rows. Sequence b starts from token b.
struct DecodeState {
  DecodeState(const Sizes& sizes, const Ints& start_lengths)
      : lengths(to_view<Exec>(start_lengths)),
        seen(winnow::make_frequency_data(std::vector<Ints>(sizes.batch), sizes.steps)) {
    Ints sequence_indices(sizes.batch + 1);
    std::iota(sequence_indices.begin(), sequence_indices.end(), 0);
    batch = {to_view<Exec>(sequence_indices), lengths};
    sequence_indices.pop_back();
    tokens = to_view<Exec>(sequence_indices);
  }

  Array<std::int32_t> lengths;
  Array<std::int32_t> tokens;
  winnow::RaggedBatch<> batch;
  winnow::FrequencyData<> seen;
  winnow::Generator<> generator{42};
};

template <class Layer>
int run_decode(const Sizes& sizes) {
  winnow::Context ctx{Exec{}};
  winnow::print_configuration(ctx, std::cout);
  fmt::print("\n{} sequences, {} heads, {} keys of up to {}, vocab {}\n", sizes.batch, sizes.heads, sizes.keys,
             sizes.context, sizes.vocab);

  // Each sequence has a cached prompt of its own length, and pages for all its steps.
  winnow::PageAllocator<> pages({sizes.get_page_count(), synthetic::page_size, sizes.batch, sizes.get_max_length()});
  Ints start_lengths;
  for (int b = 0; b < sizes.batch; ++b) {
    start_lengths.push_back(static_cast<int>(std::int64_t{sizes.context} * (sizes.batch - b) / sizes.batch));
    pages.grow(b, start_lengths[b] + sizes.steps);
  }
  pages.upload(ctx);

  const Layer layer(ctx, sizes, pages, start_lengths);
  const Model model(sizes, layer.list_projections(), Layer::value_width);
  const auto attended = allocate<Exec, bfloat16>(sizes.batch, sizes.heads, Layer::value_width);
  const auto logits = allocate<Exec, float>(sizes.batch, sizes.vocab);

  // `run(name, op)` runs one part of the step.
  const auto step = [&](const DecodeState& state, const auto& run) {
    run("dense layers in", [&] { model.project_in(state.tokens); });
    layer.attend(state.batch, attended, run);
    run("dense layers out", [&] { model.project_out(attended, logits); });
    run("sample_from_logits", [&] {
      const winnow::Penalties<> penalties{.table = state.seen, .repetition = 1.3F, .frequency = 0.2F, .presence = 0.1F};
      sample_from_logits(ctx, logits, {.penalties = penalties, .top_k = 50, .top_p = 0.9F}, state.generator,
                         state.tokens, {.update_frequencies = true});
    });
    run("advance", [&] { winnow::advance(ctx, state.batch); });
  };

  const DecodeState eager(sizes, start_lengths);
  Timings timings;
  std::vector<Ints> histories(sizes.batch);
  std::vector<double> errors;
  for (int i = 0; i < sizes.steps; ++i) {
    step(eager, [&](const char* name, const auto& op) { timings.time(name, op); });
    ctx.check();
    const Ints sampled = to_vector(eager.tokens);
    for (int b = 0; b < sizes.batch; ++b) histories[b].push_back(sampled[b]);
    const int checked = i % sizes.batch;
    errors.push_back(layer.compute_error(attended, checked, start_lengths[checked] + i));
  }

  fmt::print("\nTokens\n");
  for (int b = 0; b < sizes.batch; ++b) {
    fmt::print("  after {:>6} cached: {:>6}\n", start_lengths[b], fmt::join(histories[b], " "));
  }
  fmt::print("\nMedian time per op\n");
  timings.print_medians();
  fmt::print("\nRelative L2 error of attention against double precision, one sequence a step (at most {})\n  {:.4f}\n",
             winnow::oracle::max_decode_error, fmt::join(errors, " "));
  bool is_correct = std::ranges::all_of(errors, [](double error) { return error <= winnow::oracle::max_decode_error; });

#ifdef KOKKOS_ENABLE_CUDA
  const DecodeState replayed(sizes, start_lengths);
  const CudaGraph graph(ctx.exec(), [&] { step(replayed, [](const char* /*name*/, const auto& op) { op(); }); });
  const Kokkos::Timer timer;
  for (int i = 0; i < sizes.steps; ++i) graph.replay();
  ctx.check();
  const double us = 1e6 * timer.seconds() / sizes.steps;
  const bool is_same = replayed.seen.to_host().data == eager.seen.to_host().data;
  fmt::print("\nAs one graph: {:.1f} us a step, and {} tokens\n", us, is_same ? "the same" : "DIFFERENT");
  is_correct = is_correct && is_same;
#endif
  return is_correct ? 0 : 1;
}

}  // namespace
}  // namespace demo

int main(int argc, char** argv) try {
  const demo::Sizes sizes = demo::parse_sizes(argc, argv);
  const Kokkos::ScopeGuard kokkos;
  return sizes.model == "deepseek-v4" ? demo::run_decode<demo::DeepSeekV4Layer>(sizes)
                                      : demo::run_decode<demo::DeepSeekV32Layer>(sizes);
} catch (const std::exception& error) {
  fmt::print(stderr, "winnow_decode: {}\n", error.what());
  return 2;
}
