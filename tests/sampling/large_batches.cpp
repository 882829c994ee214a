// Batches of so many short rows that a GPU gives each row one warp.
#include <winnow/sampling.hpp>

#include <cmath>

#include "rows.hpp"
#include "support/spaces.hpp"
#include "support/views.hpp"

namespace winnow::test {
namespace {

constexpr int large_batch_rows = 40 * row_shapes;
constexpr Philox large_batch_random{3, 0};

}  // namespace

TEST_ON_EACH_SPACE("a large batch of short rows of probabilities gives the oracle's tokens", "[large_batches]") {
  const int vocab = GENERATE(130, 1001, 1024);
  const oracle::Filter filter{GENERATE(0, 50, 129), GENERATE(0.5F, 1.0F)};
  CAPTURE(vocab, filter.top_k, filter.top_p);
  const std::vector<float> probs = make_edge_case_probs(large_batch_rows, vocab, 1);
  const auto tokens = filled<TestType>(-7, large_batch_rows);
  Context<TestType> ctx;
  top_k_top_p_sampling_from_probs(ctx, to_view<TestType>(probs, large_batch_rows, vocab), filter.top_k, filter.top_p,
                                  large_batch_random, tokens, {.status = filled<TestType>(0, large_batch_rows)});
  std::vector<int> expected(large_batch_rows);
  for (int row = 0; row < large_batch_rows; ++row) {
    expected[row] = oracle::compute_probs_nucleus(get_row(probs, vocab, row), filter)
                        .sample_token(oracle::compute_philox_word(large_batch_random.seed, row, 0));
  }
  CHECK((to_vector(tokens) == expected));
}

TEST_ON_EACH_SPACE("a large batch of short rows of logits keeps the oracle's mass", "[large_batches]") {
  const int vocab = GENERATE(130, 1024);
  const oracle::Filter filter{GENERATE(0, 50, 129), 0.5F, GENERATE(0.0F, 0.3F), 5};
  CAPTURE(vocab, filter.top_k, filter.min_p);
  const std::vector<float> logits = make_edge_case_logits(large_batch_rows, vocab, 2);
  const auto tokens = filled<TestType>(-7, large_batch_rows);
  const auto logprobs = filled<TestType>(7.0F, large_batch_rows);
  Context<TestType> ctx;
  sample_from_logits(
      ctx, to_view<TestType>(logits, large_batch_rows, vocab),
      {.temperature = filter.temperature, .top_k = filter.top_k, .top_p = filter.top_p, .min_p = filter.min_p},
      large_batch_random, tokens, {.logprobs = logprobs, .status = filled<TestType>(0, large_batch_rows)});
  const std::vector<int> sampled = to_vector(tokens);
  const std::vector<float> actual = to_vector(logprobs);
  int wrong_rows = 0;
  for (int row = 0; row < large_batch_rows; ++row) {
    const oracle::Nucleus nucleus = oracle::compute_logits_nucleus(get_row(logits, vocab, row), filter);
    const std::uint32_t word = oracle::compute_philox_word(large_batch_random.seed, row, 0);
    const bool is_correct =
        sampled[row] == nucleus.sample_token(word) &&
        (sampled[row] < 0 ||
         std::abs(actual[row] - std::log(nucleus.get_probability(nucleus.sample_rank(word)))) < 1e-5);
    wrong_rows += is_correct ? 0 : 1;
  }
  CHECK(wrong_rows == 0);
}

}  // namespace winnow::test
