#include <winnow/sampling.hpp>

#include <cmath>
#include <numeric>

#include "rows.hpp"
#include "sampling/weights.hpp"
#include "support/spaces.hpp"
#include "support/views.hpp"

namespace winnow::test {
namespace {

using Tokens = std::vector<std::int32_t>;
using Words = std::vector<std::uint64_t>;

/// One row, seen `batch` times.
template <class Exec>
struct RepeatedRow {
  std::vector<float> row;
  int batch;
  int k;
  float p = 1;
  Array<Exec, float> memory = to_view<Exec>(row);
  oracle::Nucleus nucleus = oracle::compute_probs_nucleus(row, {k, p});

  Tokens sample(Context<Exec>& ctx, const RandomSource<Exec>& random, const ProbsOptions<Exec>& options = {}) const {
    const auto tokens = filled<Exec>(-7, batch);
    top_k_top_p_sampling_from_probs(ctx, {memory.data(), {batch, std::ssize(row)}, {0, 1}}, k, p, random, tokens,
                                    options);
    ctx.check();
    return to_vector(tokens);
  }

  Tokens expected(std::uint64_t seed, std::uint64_t offset) const {
    Tokens tokens;
    tokens.reserve(batch);
    for (int i = 0; i < batch; ++i)
      tokens.push_back(nucleus.sample_token(oracle::compute_philox_word(seed, i, offset)));
    return tokens;
  }
};

}  // namespace

TEST_CASE("the oracle's stream has the documented words", "[random]") {
  CHECK(oracle::compute_philox_word(0, 0, 0) == 0x6627e8d5);
  CHECK(oracle::compute_philox_word(42, 3, 5) == 0x1d91b19b);
  CHECK(oracle::compute_philox_word((std::uint64_t{1} << 40) + 7, 1, (std::uint64_t{1} << 34) + 2) == 0x4e424a6f);
}

TEST_CASE("the exponential is accurate and is non-increasing", "[random]") {
  float previous = 1;
  double max_error = 0;
  bool has_increased = false;
  // Every fraction, and the step from one exponent to the next.
  for (std::uint32_t units = 0; units < (1U << 24) + 10; ++units) {
    const float value = detail::compute_negative_exp2(units);
    has_increased |= value > previous;
    previous = value;
    if (units % 16 == 0) max_error = std::max(max_error, std::abs(value / std::exp2(units / -0x1p24) - 1));
  }
  CHECK(!has_increased);
  CHECK(max_error < 2e-7);
  for (const float gap : {0.1F, 1.0F, 5.0F, 30.0F}) {
    CHECK_THAT(oracle::compute_relative_value(gap, 0.8F), WithinRel(std::exp(gap / -0.8), 2e-7 * (1 + gap / 0.8)));
  }
}

TEST_ON_EACH_SPACE("a generator advances by 32 a row before each call", "[random]") {
  const RepeatedRow<TestType> rows{make_edge_case_probs(1, 9000, 3), 5, GENERATE(100, 0)};
  const std::uint64_t seed = (std::uint64_t{1} << 40) + 7;
  const std::uint64_t offset = (std::uint64_t{1} << 34) + 2;
  const Generator<TestType> generator(seed, offset);
  Context<TestType> ctx(TestType{}, {.seed = 11});
  for (std::uint64_t call = 1; call <= 3; ++call) {
    CHECK(rows.sample(ctx, generator) == rows.expected(seed, offset + 160 * call));
    CHECK(rows.sample(ctx, {}) == rows.expected(11, 160 * call));
  }
  CHECK(generator.get().offset == offset + 480);
}

TEST_ON_EACH_SPACE("a row's stream advances with it, except while it is inactive", "[random]") {
  const RepeatedRow<TestType> rows{make_edge_case_probs(1, 9000, 3), 4, GENERATE(100, 0)};
  const Words seeds = GENERATE(Words{5, 6, 7, 8}, Words{8, 5, 7, 6});
  const auto offsets = to_view<TestType>(seeds);
  Context<TestType> ctx;
  for (int call = 0; call < 2; ++call) {
    Tokens expected;
    for (const auto seed : seeds)
      expected.push_back(rows.nucleus.sample_token(oracle::compute_philox_word(seed, 0, seed + call)));
    expected[2] = -1;
    CHECK(rows.sample(ctx, RowStreams<TestType>{to_view<TestType>(seeds), offsets},
                      {.active = to_view<TestType>(std::vector<std::uint8_t>{1, 1, 0, 1})}) == expected);
  }
  CHECK(to_vector(offsets) == Words{seeds[0] + 2, seeds[1] + 2, seeds[2], seeds[3] + 2});
}

TEST_ON_EACH_SPACE("the extreme random words sample no token of weight zero", "[random]") {
  // Offsets at which seed 0 gives these words, found by search.
  const Words offsets{5992377491, 6153212237};
  REQUIRE(oracle::compute_philox_word(0, 0, offsets[0]) == 0);
  REQUIRE(oracle::compute_philox_word(0, 0, offsets[1]) == 0xFFFFFFFF);
  RepeatedRow<TestType> rows{{0, .5F, .5F, 0}, 2, 0};
  rows.row.resize(GENERATE(4, 3000));
  rows.memory = to_view<TestType>(rows.row);
  Context<TestType> ctx;
  CHECK(rows.sample(ctx, RowStreams<TestType>{to_view<TestType>(Words{0, 0}), to_view<TestType>(offsets)}) ==
        Tokens{1, 2});
}

TEST_ON_EACH_SPACE("with top-p alone the far tail is sampled at its expected rate", "[random]") {
  // 64 tokens hold 80% of the mass. The nucleus takes the first 95% of the long tail.
  constexpr int vocab = 262144;
  constexpr int sample_count = 1500;
  std::vector<float> row(vocab);
  for (int i = 0; i < vocab; ++i) row[i] = i < 64 ? 0.8F / 64 : 0.2F / vocab * (1.5F - static_cast<float>(i) / vocab);
  const RepeatedRow<TestType> rows{row, sample_count, 0, 0.99F};
  Context<TestType> ctx;
  const Tokens tokens = rows.sample(ctx, Philox{3, 0});

  const auto mass_before = [&](int end) { return std::accumulate(row.begin(), row.begin() + end, 0.0); };
  for (const int start : {64, vocab / 2, vocab / 4 * 3}) {
    const double probability = 1 - mass_before(start) / (0.99 * mass_before(vocab));
    const auto tail_count = std::count_if(tokens.begin(), tokens.end(), [&](int token) { return token >= start; });
    CHECK_THAT(static_cast<double>(tail_count),
               WithinAbs(sample_count * probability, 3 * std::sqrt(sample_count * probability * (1 - probability))));
  }
  CHECK((tokens == rows.expected(3, 0)));
}

}  // namespace winnow::test
