// CUDA graphs and concurrent streams.
#include <winnow/sampling.hpp>

#include "rows.hpp"
#include "support/catch.hpp"
#include "support/cuda_graph.hpp"
#include "support/generate.hpp"

#ifdef KOKKOS_ENABLE_CUDA
namespace winnow::test {

using Kokkos::Cuda;

TEST_CASE("graph replays with a generator give the tokens of eager calls", "[streams]") {
  constexpr int batch = 6;
  constexpr int steps = 100;
  const int k = GENERATE(50, 0);
  const auto logits = generated<Cuda, bfloat16>(Normal{1, 3}, batch, 50257);
  const auto run = [&](bool captured) {
    Context<Cuda> ctx;
    const Generator<Cuda> generator(5);
    const FrequencyData<Cuda> table(make_frequency_data(std::vector(batch, std::vector<int>{}), steps));
    const auto tokens = filled<Cuda>(-7, batch);
    const SamplingSettings<Cuda> settings{.penalties = {.table = table, .frequency = 0.5}, .top_k = k, .top_p = 0.9};
    ctx.reserve(sampling_workspace_bytes(ctx, logits, settings));
    const auto step = [&] {
      sample_from_logits(ctx, logits, settings, generator, tokens, {.update_frequencies = true});
    };
    const CudaGraph graph(ctx.exec(), step);
    std::vector<std::vector<int>> sampled;
    for (int i = 0; i < steps; ++i) {
      captured ? graph.replay() : step();
      sampled.push_back(to_vector(tokens));
    }
    ctx.check();
    CHECK(generator.get().offset == 32 * batch * steps);
    return sampled;
  };
  CHECK((run(true) == run(false)));
}

TEST_CASE("two streams sample at once, with the same bits", "[streams][long]") {
  constexpr int batch = 3;
  constexpr int calls = 10000;
  const auto probs = to_view<Cuda>(make_edge_case_probs(batch, 262144, 3), batch, 262144);
  const auto tokens = filled<Cuda>(-7, 2, calls, batch);
  const auto instances = Kokkos::Experimental::partition_space(Cuda{}, 1, 1);
  Context<Cuda> contexts[] = {Context<Cuda>(instances[0]), Context<Cuda>(instances[1])};
  for (int call = 0; call < calls; ++call) {
    for (int stream = 0; stream < 2; ++stream) {
      top_k_top_p_sampling_from_probs(contexts[stream], probs, std::array{50, 1000, 0}[call % 3], 0.9F,
                                      Kokkos::subview(tokens, stream, call, Kokkos::ALL));
    }
  }
  for (auto& ctx : contexts) ctx.check();
  const std::vector<int> sampled = to_vector(tokens);
  CHECK(std::equal(sampled.begin(), sampled.begin() + calls * batch, sampled.begin() + calls * batch));
  CHECK(*std::min_element(sampled.begin(), sampled.end()) >= 0);
}

}  // namespace winnow::test
#endif
