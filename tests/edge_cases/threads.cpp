// Contexts on several threads.
#include <future>

#include "calls.hpp"
#include "core/call.hpp"

namespace winnow::test {

TEST_ON_EACH_SPACE("two threads with a context each get their sequential bits", "[threads]") {
  constexpr int repetitions = 60;
  const auto q = make_normal<TestType>(1, 2, 40, 2, 64);
  const auto kv = make_normal<TestType>(2, 2, 200, 2, 64);
  const auto logits = make_normal<TestType, float>(3, 4, 5000);
  const auto bias = make_normal<TestType, float>(4, 2, 40, 200);
  const MaterializedMask mask(bias);
  const auto run = [&](int thread, int count) {
    Context<TestType> ctx;
    const auto output = allocate<TestType, float>(2, 40, 2, 64);
    const auto tokens = allocate<TestType, int>(4);
    std::vector<std::pair<Vector, Ints>> results;
    for (int i = 0; i < count; ++i) {
      masked_attention(ctx, q, kv, kv, mask, output, {.scale = 0.1F + static_cast<float>(thread)});
      sample_from_logits(ctx, logits, {.top_k = 50 + 2000 * thread}, Philox{7, 0}, tokens);
      results.emplace_back(read_values(output), to_vector(tokens));
    }
    return results;
  };
  const std::array expected{run(0, 1)[0], run(1, 1)[0]};
  std::array futures{std::async(std::launch::async, run, 0, repetitions),
                     std::async(std::launch::async, run, 1, repetitions)};
  for (int thread = 0; thread < 2; ++thread) {
    const auto results = futures[thread].get();
    CHECK(std::count(results.begin(), results.end(), expected[thread]) == repetitions);
  }
}

TEST_ON_EACH_SPACE("a call throws while another thread is using its context", "[threads]") {
  ValidCall<TestType> call;
  {
    const detail::Call unfinished(call.ctx, "test");
    CHECK_THAT(std::async(std::launch::async, [&] { return get_error_message([&] { call.attend(); }); }).get(),
               ContainsSubstring("another thread is using this context"));
  }
  CHECK_NOTHROW(call.attend());
}

}  // namespace winnow::test
