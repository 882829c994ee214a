#include <winnow/sampling.hpp>

#include "rows.hpp"
#include "support/spaces.hpp"
#include "support/views.hpp"

namespace winnow::test {

TEST_ON_EACH_SPACE("sampling from probabilities rejects bad arguments", "[arguments]") {
  Context<TestType> ctx;
  const auto probs = filled<TestType>(1.0F, 2, 2000);
  const auto tokens = filled<TestType>(-7, 2);
  const auto sample = [&](const PerRow<TestType, int>& k, float p, const ProbsOptions<TestType>& options = {}) {
    top_k_top_p_sampling_from_probs(ctx, probs, k, p, tokens, options);
  };
  CHECK_THROWS_WITH(sample(5, not_a_number), ContainsSubstring("top_p is nan"));
  CHECK_THROWS_WITH(sample(5, 0), ContainsSubstring("top_p is 0, expected more than 0"));
  CHECK_THROWS_WITH(sample(-2, 1), ContainsSubstring("top_k is -2"));
  CHECK_THROWS_WITH(sample(filled<TestType>(1, 3), 1), ContainsSubstring("top_k has shape [3], expected [2]"));
  CHECK_THROWS_WITH(sample(9, 1, {.top_k_max = 8}), ContainsSubstring("at most 8, which is top_k_max"));
  CHECK_THROWS_WITH(sample(9, 1, {.renorm_out = filled<TestType>(0.0F, 2, 8)}), ContainsSubstring("the slab's width"));
  CHECK_THROWS_WITH(sample(0, 1, {.renorm_out = probs}),
                    ContainsSubstring("keeps 2000 entries, expected at most 1024"));
  CHECK_THROWS_WITH(sample(1025, 1, {.renorm_out = probs}), ContainsSubstring("1025 entries, expected at most 1024"));
  CHECK_THROWS_WITH(top_k_probs_to_slab(ctx, probs, 5, {}), ContainsSubstring("slab is empty"));
  CHECK_THROWS_WITH(top_k_top_p_sampling_from_probs(ctx, {probs.data(), {2, 9}, {1, 2}}, 5, 1, tokens),
                    ContainsSubstring("LayoutLeft"));
  CHECK_THROWS_WITH(top_k_top_p_sampling_from_probs(ctx, {probs.data(), {2, 0}, {1, 1}}, 5, 1, tokens),
                    ContainsSubstring("the vocabulary is 0"));
  CHECK(to_vector(tokens) == std::vector{-7, -7});
}

TEST_ON_EACH_SPACE("sampling from logits rejects bad arguments", "[arguments]") {
  Context<TestType> ctx;
  const auto logits = filled<TestType>(1.0F, 1, 40);
  const auto tokens = filled<TestType>(-7, 1);
  const auto sample = [&](const SamplingSettings<TestType>& settings, const LogitsOptions<TestType>& options = {}) {
    sample_from_logits(ctx, logits, settings, tokens, options);
  };
  CHECK_THROWS_WITH(sample({.temperature = not_a_number}), ContainsSubstring("temperature is nan"));
  CHECK_THROWS_WITH(sample({.temperature = -1}), ContainsSubstring("temperature is -1"));
  CHECK_THROWS_WITH(sample({.top_p = not_a_number}), ContainsSubstring("top_p is nan"));
  CHECK_THROWS_WITH(sample({.min_p = not_a_number}), ContainsSubstring("min_p is nan"));
  CHECK_THROWS_WITH(sample({.allowed = filled<TestType>(0, 2, 1)}), ContainsSubstring("expected [1, 1]"));
  CHECK_THROWS_WITH(sample({}, {.update_frequencies = true}), ContainsSubstring("expected penalties.table"));
  const FrequencyData<TestType> table(make_frequency_data({{1}}, 1));
  const Array<TestType, const std::int32_t, 2> constant = table.data;
  CHECK_THROWS_WITH(sample({.penalties = {{constant, table.offsets}}}, {.update_frequencies = true}),
                    ContainsSubstring("penalties.table.data is const"));

  const Slab<TestType> slab{filled<TestType>(0.0F, 1, 4), filled<TestType>(0, 1, 4)};
  CHECK_THROWS_WITH(top_k_logits_to_slab(ctx, logits, {70, 100}, {.top_k = 4}, slab),
                    ContainsSubstring("shard.first_token is 70, expected 0 to 60"));
  CHECK_THROWS_WITH(sample_from_slabs(ctx, filled<TestType>(0.0F, 2, 1, 4), filled<TestType>(0, 2, 1, 4), {.top_k = 5},
                                      Philox{}, tokens),
                    ContainsSubstring("the slab's width"));
}

}  // namespace winnow::test
