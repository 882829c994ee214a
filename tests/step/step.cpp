// The ops of a decode step together: as Kokkos Tools sees them, and as a CUDA graph.
#include "step.hpp"

#include <set>

#include "support/catch.hpp"
#include "support/cuda_graph.hpp"

namespace winnow::test {
namespace {

using synthetic::Step;

/// A tool's callbacks take no state of their own.
struct ToolEvents {
  static inline std::set<std::string> kernels;
  static inline std::vector<std::string> others;
};

}  // namespace

TEST_CASE("Kokkos Tools sees each kernel of a warm step by its label, and no allocation or fence", "[step]") {
  namespace tools = Kokkos::Tools::Experimental;
  Step step;
  step();
  tools::set_begin_parallel_for_callback(
      [](const char* label, std::uint32_t, std::uint64_t*) { ToolEvents::kernels.insert(label); });
  tools::set_begin_fence_callback([](const char* label, std::uint32_t, std::uint64_t*) {
    // Kokkos itself fences around a tool's callbacks, unless a tool library declines that at start-up.
    if (!std::string(label).starts_with("Kokkos::Tools::")) ToolEvents::others.emplace_back(label);
  });
  tools::set_allocate_data_callback(
      [](Kokkos_Profiling_SpaceHandle, const char* label, const void*, std::uint64_t bytes) {
        // A TeamPolicy on CUDA reports its level 1 scratch as an allocation, also if that is empty.
        if (bytes > 0) ToolEvents::others.emplace_back(label);
      });
  step();
  tools::set_begin_parallel_for_callback(nullptr);
  tools::set_begin_fence_callback(nullptr);
  tools::set_allocate_data_callback(nullptr);

  std::set<std::string> ops;
  for (const std::string& label : ToolEvents::kernels) {
    REQUIRE(label.starts_with("winnow::"));
    ops.insert(label.substr(8, label.find("::", 8) - 8));
  }
  ops.erase("merge_attention_states");  // Only some devices split the keys.
  CHECK(ops == std::set<std::string>{"advance", "append_index_keys", "index_scores", "mla_decode", "sample_from_logits",
                                     "sparse_mla_attention", "top_k_indices"});
  CAPTURE(ToolEvents::others);
  CHECK(ToolEvents::others.empty());
}

#ifdef KOKKOS_ENABLE_CUDA
TEST_CASE("100 replays of a step give the tokens of 100 eager steps, across page boundaries", "[step]") {
  Step eager;
  Step captured;
  eager();
  captured();
  const CudaGraph graph(captured.ctx.exec(), [&] { captured(); });
  std::set<int> distinct;
  for (int replay = 0; replay < 100; ++replay) {
    eager();
    graph.replay();
    const std::vector tokens = to_vector(eager.tokens);
    REQUIRE(to_vector(captured.tokens) == tokens);
    distinct.insert(tokens.begin(), tokens.end());
  }
  CHECK(distinct.size() > 50);
  CHECK(to_vector(captured.lengths) == std::vector{131, 291});
  CHECK_NOTHROW(captured.ctx.check());
}
#endif

}  // namespace winnow::test
