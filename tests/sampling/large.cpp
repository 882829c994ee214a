// Sizes at the limits.
#include <winnow/sampling.hpp>
#include <winnow/top_k.hpp>

#include "rows.hpp"
#include "support/devices.hpp"
#include "support/errors.hpp"
#include "support/generate.hpp"
#include "support/spaces.hpp"

namespace winnow::test {

TEST_ON_EACH_SPACE("a row that starts past element 2^31 gives its own token", "[large]") {
  constexpr std::int64_t stride = (std::int64_t{1} << 31) + 5;
  // Only the two rows are ever touched, so a host commits almost none of this memory.
  const auto memory = allocate<TestType, bfloat16>(stride + 3);
  const bfloat16 low(0.0F);
  const bfloat16 high(9.0F);
  assign(Array<TestType, bfloat16>(memory.data(), 3), {low, high, low});
  assign(Array<TestType, bfloat16>(memory.data() + stride, 3), {low, low, high});
  const auto tokens = filled<TestType>(-7, 2);
  Context<TestType> ctx;
  const Tensor<TestType, 2, float, bfloat16, float16> rows(memory.data(), {2, 3}, {stride, 1});
  const Logits<TestType> logits(memory.data(), rows.extents(), rows.strides());
  sample_from_logits(ctx, logits, {.temperature = 0}, tokens);
  CHECK(to_vector(tokens) == std::vector{1, 2});

  const FrequencyData<TestType> table(make_frequency_data({{0}, {1}}, 0));
  apply_penalties(ctx, rows, {.table = table, .presence = -100});
  const auto top_indices = filled<TestType>(-7, 2, 1);
  top_k_indices(ctx, logits, top_indices);
  CHECK(to_vector(top_indices) == std::vector{0, 1});
}

TEST_ON_EACH_SPACE("the largest vocabulary works, with penalties and any k", "[large]") {
  // Few logits are finite, which keeps the oracle quick.
  std::vector<float> logits(max_vocab, -inf);
  for (int i = 0; i < 30000; ++i) logits[max_vocab - 1 - i * random_word(1, i) % max_vocab] = Normal{2, 3}(i);
  const auto view = to_view<TestType>(logits, 1, max_vocab);
  const HostFrequencyData host = make_table(logits, max_vocab, 500, 1);
  oracle::penalize(logits, host.data, host.data, {1.5F, 0, 0});
  SamplingSettings<TestType> settings{.penalties = {.table = FrequencyData<TestType>(host), .repetition = 1.5}};
  const auto tokens = filled<TestType>(-7, 1);
  Context<TestType> ctx;
  if (has_small_scratch<TestType>()) {
    settings.top_k = 1024;
    CHECK_THAT(get_error_message([&] { sample_from_logits(ctx, view, settings, Philox{7, 0}, tokens); }),
               ContainsSubstring("bytes of shared memory"));
    return;
  }
  ctx.reserve(sampling_workspace_bytes(ctx, view, settings));
  const std::size_t reserved = ctx.workspace_bytes();
  for (const int k : {50, 1024, 5000, 0}) {
    settings.top_k = k;
    sample_from_logits(ctx, view, settings, Philox{7, 0}, tokens);
    CHECK(to_vector(tokens)[0] ==
          oracle::compute_logits_nucleus(logits, {k}).sample_token(oracle::compute_philox_word(7, 0, 0)));
  }
  CHECK(ctx.workspace_bytes() == reserved);
}

TEST_ON_EACH_SPACE("typical vocabularies need no workspace", "[large]") {
  const auto logits = generated<TestType, bfloat16>(Normal{1, 3}, 2, 262144);
  const FrequencyData<TestType> table(make_frequency_data({{1}, {2}}, 1));
  Context<TestType> ctx;
  sample_from_logits(ctx, logits, {.penalties = {.table = table, .repetition = 2}, .top_k = 1024},
                     filled<TestType>(0, 2));
  ctx.check();
  if (!has_small_scratch<TestType>()) CHECK(ctx.workspace_bytes() <= 2 * 65536);
}

TEST_ON_EACH_SPACE("a table or a slab that repeats a token gives that token or a fault", "[large]") {
  const int copies = GENERATE(2, 300, 3000, 40000);
  const int k = GENERATE(50, 0);
  HostFrequencyData host{{}, {0, static_cast<std::uint32_t>(copies)}};
  for (int i = 0; i < copies; ++i) host.data.insert(host.data.end(), {7, 1});
  const auto tokens = filled<TestType>(-7, 1);
  const auto status = filled<TestType>(-7, 1);
  Context<TestType> ctx;
  sample_from_logits(ctx, filled<TestType>(0.0F, 1, 5000),
                     {.penalties = {.table = FrequencyData<TestType>(host), .presence = -100}, .top_k = k}, tokens,
                     {.status = status});
  CHECK(to_vector(status) == statuses({Fault::duplicate_token}));
  CHECK((to_vector(tokens)[0] == 7 || to_vector(tokens)[0] == -1));
  sample_from_slabs(ctx, filled<TestType>(0.0F, 1, 1, copies), filled<TestType>(9, 1, 1, copies), {.top_k = 2},
                    Philox{}, tokens, {.status = status});
  CHECK(to_vector(tokens)[0] == (to_vector(status)[0] == 0 ? 9 : -1));
}

}  // namespace winnow::test
