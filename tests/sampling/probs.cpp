#include <winnow/sampling.hpp>

#include <numeric>

#include "rows.hpp"
#include "support/errors.hpp"
#include "support/guarded_tensor.hpp"
#include "support/spaces.hpp"

namespace winnow::test {
namespace {

using Tokens = std::vector<std::int32_t>;

/// Samples `batch` copies of a row.
template <class Exec>
Tokens sample_copies(const std::vector<float>& row, int batch, int top_k, float top_p) {
  std::vector<float> probs;
  for (int i = 0; i < batch; ++i) probs.insert(probs.end(), row.begin(), row.end());
  Context<Exec> ctx;
  const auto tokens = filled<Exec>(-7, batch);
  top_k_top_p_sampling_from_probs(ctx, to_view<Exec>(probs, batch, row.size()), top_k, top_p, Philox{42, 0}, tokens);
  ctx.check();
  return to_vector(tokens);
}

}  // namespace

TEST_ON_EACH_SPACE("the worked example of sampling", "[probs]") {
  const std::vector<float> row{.125F, .25F, .0625F, .25F, .3125F};
  CHECK(sample_copies<TestType>(row, 8, 3, 1.0F) == Tokens{1, 4, 1, 4, 4, 1, 3, 1});
  CHECK(sample_copies<TestType>(row, 8, 5, 0.5625F) == Tokens{1, 4, 4, 4, 4, 4, 1, 4});
  CHECK(sample_copies<TestType>(row, 8, 5, 0.57F) == Tokens{1, 4, 1, 4, 4, 1, 3, 1});
}

TEST_ON_EACH_SPACE("rows that allow one token always give it", "[probs]") {
  CHECK(sample_copies<TestType>({.4F, .3F, .2F, .1F}, 200, 2, 0.5F) == Tokens(200, 0));
  CHECK(sample_copies<TestType>({0, 1, 0, 0}, 200, 1 << 30, 1.0F) == Tokens(200, 1));
  CHECK(sample_copies<TestType>({1, 0x1p-64F}, 200, 2, 1.0F) == Tokens(200, 0));
}

TEST_ON_EACH_SPACE("such rows give that token too where k is above 1024", "[probs]") {
  const auto padded = [](std::vector<float> row) {
    row.resize(3000);
    return row;
  };
  CHECK(sample_copies<TestType>(padded({.4F, .3F, .2F, .1F}), 50, 2000, 0.35F) == Tokens(50, 0));
  CHECK(sample_copies<TestType>(padded({0, 1, 0, 0}), 50, 1 << 30, 1.0F) == Tokens(50, 1));
  CHECK(sample_copies<TestType>(padded({1, 0x1p-64F}), 50, 2000, 1.0F) == Tokens(50, 0));
}

TEST_ON_EACH_SPACE("a row with no positive entry is a fault", "[probs]") {
  const int vocab = GENERATE(4, 5000);
  std::vector<float> probs(3 * vocab, 0.0F);
  std::fill_n(probs.begin(), vocab, not_a_number);
  probs[2 * vocab + 2] = 1;
  Context<TestType> ctx;
  const auto tokens = filled<TestType>(-7, 3);
  top_k_top_p_sampling_from_probs(ctx, to_view<TestType>(probs, 3, vocab), 0, 0.9F, tokens);
  const auto error = catch_error([&] { ctx.check(); }).value_or(Error("nothing was thrown"));
  CHECK(error.fault() == Fault::nothing_to_sample);
  CHECK(error.row() == 0);
  CHECK(to_vector(tokens) == Tokens{-1, -1, 2});
}

TEST_ON_EACH_SPACE("tokens are the oracle's at any k", "[probs]") {
  const int vocab = GENERATE(1, 7, 1000, 1025, 5003, 11003, 50257, 140001);
  // At 11003, there are more rows than a GPU has SMs.
  const int batch = vocab == 11003 ? 140 : (vocab < 10000 ? 3 : 1) * row_shapes;
  const std::vector<float> probs = make_edge_case_probs(batch, vocab, vocab);
  const GuardedTensor<TestType, float, 2> guarded(probs, {batch, vocab}, {.offset = 1, .padding = 3});
  Context<TestType> ctx;
  const auto tokens = filled<TestType>(-7, batch);
  const auto status = filled<TestType>(-7, batch);
  for (const auto& [k, p] : {std::pair{1, 0.5F},
                             {50, 0.9F},
                             {300, 1.0F},
                             {1024, 0.97F},
                             {1025, 0.9F},
                             {20000, 1.0F},
                             {0, 0.9F},
                             {-1, 1.0F}}) {
    std::vector<oracle::Nucleus> nuclei;
    nuclei.reserve(batch);
    for (int row = 0; row < batch; ++row)
      nuclei.push_back(oracle::compute_probs_nucleus(get_row(probs, vocab, row), {k, p}));
    for (std::uint64_t offset = 0; offset < 3; ++offset) {
      top_k_top_p_sampling_from_probs(ctx, guarded, k, p, Philox{9, offset}, tokens, {.status = status});
      Tokens expected;
      expected.reserve(batch);
      for (int row = 0; row < batch; ++row)
        expected.push_back(nuclei[row].sample_token(oracle::compute_philox_word(9, row, offset)));
      CAPTURE(vocab, k, p, offset);
      REQUIRE(to_vector(tokens) == expected);
    }
  }
}

TEST_ON_EACH_SPACE("slabs, counts and probabilities are the oracle's", "[probs]") {
  const int vocab = GENERATE(5, 900, 4099, 70001);
  const int k = GENERATE(3, 64, 200, 1024);
  const bool samples = GENERATE(true, false);
  constexpr int batch = row_shapes;
  const int width = k + 2;
  const std::vector<float> probs = make_edge_case_probs(batch, vocab, k);
  const auto view = to_view<TestType>(probs, batch, vocab);
  const auto values = filled<TestType>(-7.0F, batch, width);
  const auto probabilities = filled<TestType>(-7.0F, batch, width);
  const auto indices = filled<TestType>(-7, batch, width);
  const auto counts = filled<TestType>(-7, batch);
  Context<TestType> ctx;
  if (samples) {
    top_k_top_p_sampling_from_probs(
        ctx, view, k, 0.8F, filled<TestType>(0, batch),
        {.slab = {values, indices, counts}, .renorm_out = probabilities, .status = filled<TestType>(0, batch)});
  } else {
    top_k_probs_to_slab(ctx, view, k, {values, indices, counts});
  }
  ctx.check();

  std::vector<float> expected_values(values.size(), -7.0F);
  std::vector<float> expected_probabilities = expected_values;
  Tokens expected_indices(values.size(), -7);
  for (int row = 0; row < batch; ++row) {
    const oracle::Nucleus nucleus = oracle::compute_probs_nucleus(get_row(probs, vocab, row), {k, 0.8F});
    for (int j = 0; j < nucleus.k; ++j) {
      expected_values[row * width + j] = nucleus.values[j];
      expected_indices[row * width + j] = nucleus.indices[j];
      if (samples) expected_probabilities[row * width + j] = static_cast<float>(nucleus.get_probability(j));
    }
  }
  CAPTURE(vocab, k, samples);
  CHECK(to_vector(counts) == Tokens(batch, std::min(k, vocab)));
  CHECK((to_vector(indices) == expected_indices));
  CHECK((to_vector(values) == expected_values));
  CHECK((to_vector(probabilities) == expected_probabilities));
}

TEST_ON_EACH_SPACE("a row's k selects its weight rule, and bad settings are faults", "[probs]") {
  constexpr int vocab = 20011;
  const int top_k_max = GENERATE(0, 1024, 3000);
  const Tokens ks{50, 1024, 1025, 0, -1, 1, 1 << 30, 3000, -2, 7, 7, 7, 7, 500};
  const std::vector<float> ps{.9F, 1, .5F, .99F, 1e-30F, 1, .3F, .8F, .9F, 0, 1.5F, not_a_number, .9F, .9F};
  std::vector<std::uint8_t> active(row_shapes, 1);
  active[12] = 0;
  const std::vector<float> probs = make_edge_case_probs(row_shapes, vocab, 3);
  Context<TestType> ctx;
  const auto tokens = filled<TestType>(-7, row_shapes);
  const auto status = filled<TestType>(-7, row_shapes);
  top_k_top_p_sampling_from_probs(ctx, to_view<TestType>(probs, row_shapes, vocab), to_view<TestType>(ks),
                                  to_view<TestType>(ps), Philox{5, 6}, tokens,
                                  {.top_k_max = top_k_max, .active = to_view<TestType>(active), .status = status});
  Tokens expected(row_shapes, -1);
  Tokens expected_status(row_shapes, 0);
  for (int row = 0; row < row_shapes; ++row) {
    const bool too_many = top_k_max > 0 && (ks[row] <= 0 || ks[row] > top_k_max);
    if (too_many || (row >= 8 && row <= 11)) {
      expected_status[row] = static_cast<int>(Fault::bad_setting);
    } else if (active[row] != 0) {
      expected[row] = oracle::compute_probs_nucleus(get_row(probs, vocab, row), {ks[row], ps[row]})
                          .sample_token(oracle::compute_philox_word(5, row, 6));
    }
  }
  CHECK(to_vector(tokens) == expected);
  CHECK(to_vector(status) == expected_status);
}

TEST_ON_EACH_SPACE("a token does not depend on the batch size or on what lies between rows", "[probs]") {
  constexpr int vocab = 50257;
  constexpr int stride = 50304;
  const int k = GENERATE(50, 0);
  const std::vector<float> row = make_edge_case_probs(1, vocab, 3);
  const oracle::Nucleus nucleus = oracle::compute_probs_nucleus(row, {k, 0.9F});
  Context<TestType> ctx;
  for (const int batch : {0, 1, 20, 40, 140}) {
    std::vector<float> memory(1 + batch * stride, inf);
    Tokens expected;
    for (int i = 0; i < batch; ++i) {
      std::copy(row.begin(), row.end(), &memory[1 + i * stride]);
      expected.push_back(nucleus.sample_token(oracle::compute_philox_word(1, i, 0)));
    }
    const auto view = to_view<TestType>(memory);
    const auto tokens = filled<TestType>(-7, batch);
    top_k_top_p_sampling_from_probs(ctx, {view.data() + 1, {batch, vocab}, {stride, 1}}, k, 0.9F, Philox{1, 0}, tokens);
    CHECK(to_vector(tokens) == expected);
  }
}

}  // namespace winnow::test
