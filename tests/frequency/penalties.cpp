#include <winnow/frequency_data.hpp>

#include "cases.hpp"
#include "support/errors.hpp"
#include "support/generate.hpp"
#include "support/guarded_tensor.hpp"
#include "support/spaces.hpp"

namespace winnow::test {
namespace {

using Floats = std::vector<float>;

template <class Exec, class T>
void check_against_oracle() {
  constexpr int batch = 3;
  constexpr int vocab = 5003;
  std::vector<std::vector<std::int32_t>> histories(batch);
  for (int i = 0; i < 9000; ++i) histories[i % 2].push_back(static_cast<int>(random_word(1, i) % vocab));
  const HostFrequencyData host = make_frequency_data(histories, 2);
  std::vector<T> logits;
  Floats expected;
  for (int i = 0; i < batch * vocab; ++i) expected.push_back(static_cast<float>(logits.emplace_back(Normal{2, 3}(i))));
  const Floats repetition{1.3F, 0.7F, 2};
  for (int row = 0; row < batch; ++row) {
    const oracle::Segment segment(host.data.data() + 2 * host.offsets[row],
                                  host.data.data() + 2 * host.offsets[row + 1]);
    oracle::penalize(std::span(expected).subspan(row * vocab, vocab), segment, segment, {repetition[row], 0.1F, 0.3F});
  }

  const GuardedTensor<Exec, T, 2> guarded(logits, {batch, vocab}, {.offset = 1, .padding = 5});
  Context<Exec> ctx;
  apply_penalties(ctx, guarded, {FrequencyData<Exec>(host), {}, to_view<Exec>(repetition), 0.1F, 0.3F});
  ctx.check();
  Floats actual;
  for (const T logit : guarded.read()) actual.push_back(static_cast<float>(logit));
  for (float& logit : expected) logit = static_cast<float>(T(logit));
  CHECK((actual == expected));
}

}  // namespace

TEST_ON_EACH_SPACE("the worked example of penalties", "[penalties]") {
  const FrequencyData<TestType> output(make_frequency_data({{3, 1, 3}}, 0));
  const FrequencyData<TestType> prompt_and_output(make_frequency_data({{0, 3, 1, 3}}, 0));
  const auto logits = to_view<TestType>(Floats{2, -1, .5F, 3}, 1, 4);
  Context<TestType> ctx;
  apply_penalties(ctx, logits, {output, prompt_and_output, 2, 0.5, 0.25});
  ctx.check();
  CHECK(to_vector(logits) == Floats{1, -2.75F, .5F, .25F});
}

TEST_ON_EACH_SPACE("penalties are the oracle's in each type", "[penalties]") {
  check_against_oracle<TestType, float>();
  check_against_oracle<TestType, bfloat16>();
  check_against_oracle<TestType, float16>();
}

TEST_ON_EACH_SPACE("a few long segments among many short ones are penalized once", "[penalties]") {
  constexpr int vocab = 9000;
  const int batch = GENERATE(20, 150);
  const PenaltiesCase penalties{.counted = make_skewed_table(batch, vocab), .repetition = {1.3F}, .frequency = {0.1F}};
  Floats expected(std::size_t{vocab} * batch, 2);
  const auto logits = to_view<TestType>(expected, batch, vocab);
  for (int row = 0; row < batch; ++row)
    penalties.apply(row, std::span(expected).subspan(row * vocab, vocab), Real::f32);
  GuardedArguments<TestType> guard({});
  Context<TestType> ctx;
  apply_penalties(ctx, logits, GuardedPenalties<TestType>(penalties, guard).view);
  ctx.check();
  CHECK((to_vector(logits) == expected));
}

TEST_ON_EACH_SPACE("a faulty row of penalties does not affect the others", "[penalties]") {
  const auto data = to_view<TestType>(std::vector{-1, 0, 2, 2, 4, 1, -1, 0, 1, 1}, 5, 2);
  const auto logits = filled<TestType>(1.0F, 4, 4);
  const auto status = filled<TestType>(-7, 4);
  const auto frequency = to_view<TestType>(Floats{.5F, .5F, std::numeric_limits<float>::quiet_NaN(), .5F});
  Context<TestType> ctx;
  apply_penalties(ctx, logits, {.table = {data, to_view<TestType>(std::vector{0, 3, 4, 5, 6})}, .frequency = frequency},
                  {.status = status});
  CHECK(to_vector(logits) == Floats{1, 1, 0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1});
  CHECK(to_vector(status) ==
        statuses({Fault::token_out_of_range, Fault::none, Fault::bad_setting, Fault::bad_offsets}));
}

TEST_ON_EACH_SPACE("apply_penalties rejects bad settings", "[penalties]") {
  const FrequencyData<TestType> table(make_frequency_data({{1}}, 0));
  const auto logits = filled<TestType>(1.0F, 1, 4);
  Context<TestType> ctx;
  CHECK_THROWS_WITH(apply_penalties(ctx, logits, {.table = table, .repetition = 0}),
                    ContainsSubstring("penalties.repetition is 0"));
  CHECK_THROWS_WITH(apply_penalties(ctx, logits, {.repetition = 2}), ContainsSubstring("expected penalties.table"));
  CHECK_THROWS_WITH(apply_penalties(ctx, logits, {.repetition_table = table, .presence = 1}),
                    ContainsSubstring("expected penalties.table"));
}

}  // namespace winnow::test
