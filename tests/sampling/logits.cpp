#include <winnow/sampling.hpp>

#include <cmath>
#include <set>

#include "rows.hpp"
#include "support/errors.hpp"
#include "support/generate.hpp"
#include "support/guarded_tensor.hpp"
#include "support/spaces.hpp"

namespace winnow::test {
namespace {

using Tokens = std::vector<std::int32_t>;

constexpr int batch = row_shapes;
constexpr oracle::Penalty penalty{1.3F, 0.35F, -0.25F};

enum class Tables { none, one, pair, repetition_only };

/// Edge-case rows with their mask and penalties, for the library and for the oracle.
template <class Exec, class T>
struct Problem {
  int vocab;
  int words = (vocab + 31) / 32;
  std::vector<T> logits;
  std::vector<float> filtered;
  HostFrequencyData host_tables[2];
  std::vector<FrequencyData<Exec>> tables;
  SamplingSettings<Exec> settings;

  Problem(int vocab, Tables kind, bool masked) : vocab(vocab), filtered(make_edge_case_logits(batch, vocab, vocab)) {
    for (float& logit : filtered) logit = static_cast<float>(logits.emplace_back(logit));
    for (int i = 0; i < 2; ++i)
      tables.emplace_back(host_tables[i] = make_table(filtered, vocab, 2400 / (i + 1), 99 * i));
    const bool counts = kind == Tables::one || kind == Tables::pair;
    if (kind != Tables::none) settings.penalties.repetition = penalty.repetition;
    if (counts) settings.penalties = {tables[0], {}, penalty.repetition, penalty.frequency, penalty.presence};
    if (kind == Tables::pair || kind == Tables::repetition_only) settings.penalties.repetition_table = tables[1];
    std::vector<std::uint32_t> allowed(batch * words);
    for (int i = 0; i < batch * words; ++i) allowed[i] = random_word(1, i) | random_word(2, i);
    if (masked) settings.allowed = to_view<Exec>(allowed, batch, words);

    for (int row = 0; row < batch; ++row) {
      const auto values = get_row(filtered, vocab, row);
      for (int i = 0; masked && i < vocab; ++i) {
        if ((allowed[row * words + i / 32] >> i % 32 & 1) == 0) values[i] = -inf;
      }
      if (kind == Tables::none) continue;
      oracle::penalize(values, get_segment(host_tables[kind == Tables::one ? 0 : 1], row),
                       counts ? get_segment(host_tables[0], row) : oracle::Segment{}, penalty);
    }
  }

  std::vector<oracle::Nucleus> configure(const oracle::Filter& filter) {
    settings.top_k = filter.top_k;
    settings.top_p = filter.top_p;
    settings.min_p = filter.min_p;
    settings.temperature = filter.temperature;
    std::vector<oracle::Nucleus> nuclei;
    nuclei.reserve(batch);
    for (int row = 0; row < batch; ++row)
      nuclei.push_back(compute_logits_nucleus(get_row(filtered, vocab, row), filter));
    return nuclei;
  }
};

Tokens sample_tokens(const std::vector<oracle::Nucleus>& nuclei, std::uint64_t seed) {
  Tokens tokens;
  tokens.reserve(batch);
  for (int row = 0; row < batch; ++row)
    tokens.push_back(nuclei[row].sample_token(oracle::compute_philox_word(seed, row, 0)));
  return tokens;
}

template <class Exec, class T>
void check_against_oracle(int vocab, Tables kind, bool masked) {
  Problem<Exec, T> problem(vocab, kind, masked);
  const GuardedTensor<Exec, T, 2> logits(problem.logits, {batch, vocab}, {.offset = 3, .padding = 2});
  const auto tokens = filled<Exec>(-7, batch);
  const auto logprobs = filled<Exec>(7.0F, batch);
  Context<Exec> ctx;
  for (const oracle::Filter filter : {oracle::Filter{50, 0.9F, 0, 0.8F},
                                      {1000, 1, 0.02F, 2},
                                      {0, 1, 0, 0},
                                      {0, 0.9F, 0, 1},
                                      {3000, 0.99F, 1e-3F, 1.5F},
                                      {0, 1, 0.3F, 5},
                                      {0, 1, 0, 1e-42F}}) {
    const auto nuclei = problem.configure(filter);
    for (std::uint64_t seed = 0; seed < 2; ++seed) {
      sample_from_logits(ctx, logits, problem.settings, Philox{seed, 0}, tokens,
                         {.logprobs = logprobs, .status = filled<Exec>(0, batch)});
      CAPTURE(vocab, kind, masked, sizeof(T), filter.top_k, filter.top_p, filter.temperature, seed);
      REQUIRE(to_vector(tokens) == sample_tokens(nuclei, seed));
      const std::vector<float> actual = to_vector(logprobs);
      for (int row = 0; row < batch; ++row) {
        const int rank = nuclei[row].sample_rank(oracle::compute_philox_word(seed, row, 0));
        REQUIRE((rank < 0 ? std::isnan(actual[row])
                          : std::abs(actual[row] - std::log(nuclei[row].get_probability(rank))) < 1e-5));
      }
    }
  }
  CHECK(std::memcmp(logits.read().data(), problem.logits.data(), problem.logits.size() * sizeof(T)) == 0);
}

}  // namespace

TEST_ON_EACH_SPACE("tokens from logits are the oracle's", "[logits]") {
  const int vocab = GENERATE(3, 1030, 40009);
  check_against_oracle<TestType, float>(vocab, Tables::none, false);
  check_against_oracle<TestType, float>(vocab, Tables::pair, true);
  check_against_oracle<TestType, bfloat16>(vocab, Tables::one, false);
  check_against_oracle<TestType, bfloat16>(vocab, Tables::none, true);
  check_against_oracle<TestType, float16>(vocab, Tables::repetition_only, true);
}

TEST_ON_EACH_SPACE("sampling counts its token in both tables", "[logits]") {
  const int k = GENERATE(50, 0);
  Problem<TestType, bfloat16> problem(20000, Tables::pair, false);
  const Tokens expected = sample_tokens(problem.configure({k, 0.9F}), 4);
  const auto tokens = filled<TestType>(-7, batch);
  Context<TestType> ctx;
  sample_from_logits(ctx, to_view<TestType>(problem.logits, batch, problem.vocab), problem.settings, Philox{4, 0},
                     tokens, {.update_frequencies = true});
  ctx.check();
  REQUIRE(to_vector(tokens) == expected);
  for (int i = 0; i < 2; ++i) {
    for (int row = 0; row < batch; ++row) oracle::count_token(get_segment(problem.host_tables[i], row), expected[row]);
    CHECK((problem.tables[i].to_host().data == problem.host_tables[i].data));
  }
}

TEST_ON_EACH_SPACE("gathered slabs give the token of the whole row", "[logits]") {
  const int k = GENERATE(1, 50, 1024);
  const Tables kind = GENERATE(Tables::none, Tables::pair);
  constexpr int vocab = 30011;
  const std::vector<std::pair<int, int>> shards{{20005, vocab}, {0, 13}, {13, 20005}};
  Problem<TestType, bfloat16> problem(vocab, kind, true);
  const auto nuclei = problem.configure({k, 0.95F, 0.01F, 1.3F});
  const auto logits = to_view<TestType>(problem.logits, batch, vocab);
  const auto values = filled<TestType>(inf, 3, batch, k + 1);
  const auto indices = filled<TestType>(0, 3, batch, k + 1);
  Context<TestType> ctx;
  for (int rank = 0; rank < 3; ++rank) {
    top_k_logits_to_slab(ctx, Kokkos::subview(logits, Kokkos::ALL, shards[rank]), {shards[rank].first, vocab},
                         problem.settings,
                         {Kokkos::subview(values, rank, Kokkos::ALL, Kokkos::ALL),
                          Kokkos::subview(indices, rank, Kokkos::ALL, Kokkos::ALL)});
  }
  const auto tokens = filled<TestType>(-7, batch);
  for (std::uint64_t seed = 0; seed < 4; ++seed) {
    sample_from_slabs(ctx, values, indices, problem.settings, Philox{seed, 0}, tokens);
    ctx.check();
    CHECK(to_vector(tokens) == sample_tokens(nuclei, seed));
  }
}

TEST_ON_EACH_SPACE("logits that are all -inf are a fault, and greedy rows mix with others", "[logits]") {
  Context<TestType> ctx;
  const auto logits = to_view<TestType>(std::vector<float>{1, -inf, 3, -inf, 0, -inf, -inf, -inf, -inf}, 3, 3);
  const auto tokens = filled<TestType>(-7, 3);
  sample_from_logits(ctx, logits, {.temperature = to_view<TestType>(std::vector<float>{0, 1, 1})}, tokens);
  CHECK_THAT(get_error_message([&] { ctx.check(); }),
             ContainsSubstring("sample_from_logits") && ContainsSubstring("row 2"));
  CHECK(to_vector(tokens) == Tokens{2, 1, -1});
}

TEST_ON_EACH_SPACE("ties at the k-th rank go to the lower index", "[logits]") {
  const int rows = GENERATE(1, 300);
  const auto logits = to_view<TestType>(std::vector<float>{1, 2, 2, 2, 3});
  const auto tokens = filled<TestType>(-7, rows);
  Context<TestType> ctx;
  std::set<std::int32_t> seen;
  for (int call = 0; call < 300 / rows; ++call) {
    sample_from_logits(ctx, {logits.data(), {rows, 5}, {0, 1}}, {.top_k = 3}, tokens);
    for (const std::int32_t token : to_vector(tokens)) seen.insert(token);
  }
  CHECK(seen == std::set{1, 2, 4});
}

TEST_ON_EACH_SPACE("min-p keeps a value that equals it, and drops the next below", "[logits]") {
  const int k = GENERATE(3, 0);
  const float value = oracle::compute_relative_value(1, 1);
  std::vector<float> row(2000, -inf);
  row[5] = 1;
  row[9] = 0;
  const auto logits = to_view<TestType>(row);
  const auto tokens = filled<TestType>(-7, 100);
  Context<TestType> ctx;
  const auto sample_token_set = [&](float min_p) {
    sample_from_logits(ctx, {logits.data(), {100, 2000}, {0, 1}}, {.top_k = k, .min_p = min_p}, tokens);
    const Tokens all = to_vector(tokens);
    return std::set<int>(all.begin(), all.end());
  };
  CHECK(sample_token_set(value) == std::set{5, 9});
  CHECK(sample_token_set(std::nextafter(value, 1.0F)) == std::set{5});
}

TEST_ON_EACH_SPACE("a bad table or penalty is a fault of its own row", "[logits]") {
  const int k = GENERATE(2, 0);
  constexpr int vocab = 2000;
  std::vector<float> logits(6 * vocab, -inf);
  for (int row = 0; row < 6; ++row) logits[row * vocab + 5] = 1;
  const auto data = to_view<TestType>(Tokens{-1, 0, vocab, 1, -1, 0, 9, 1, -1, 0, 5, 1}, 6, 2);
  const auto offsets = to_view<TestType>(Tokens{0, 1, 3, 4, 5, 6, 99});
  const auto repetition = to_view<TestType>(std::vector<float>{2, 2, 2, 0, 2, 2});
  const auto tokens = filled<TestType>(-7, 6);
  const auto status = filled<TestType>(-7, 6);
  Context<TestType> ctx;
  sample_from_logits(ctx, to_view<TestType>(logits, 6, vocab),
                     {.penalties = {.table = {data, offsets}, .repetition = repetition}, .top_k = k}, tokens,
                     {.update_frequencies = true, .status = status});
  CHECK(to_vector(tokens) == Tokens{5, 5, 5, -1, 5, 5});
  CHECK(to_vector(status) == statuses({Fault::none, Fault::token_out_of_range, Fault::frequency_row_full,
                                       Fault::bad_setting, Fault::none, Fault::bad_offsets}));
  CHECK(to_vector(data) == Tokens{5, 1, vocab, 1, 5, 1, 9, 1, -1, 0, 5, 2});
}

TEST_ON_EACH_SPACE("a row with a bad setting and an out-of-range token gets the larger fault, at any k", "[logits]") {
  const FrequencyData<TestType> table(make_frequency_data({{2000}}, 0));
  const auto status = filled<TestType>(-7, 1);
  Context<TestType> ctx;
  sample_from_logits(ctx, filled<TestType>(0.0F, 1, 2000),
                     {.penalties = {.table = table}, .top_k = GENERATE(2, 0), .top_p = filled<TestType>(2.0F, 1)},
                     filled<TestType>(-7, 1), {.status = status});
  CHECK(to_vector(status) == statuses({Fault::token_out_of_range}));
}

}  // namespace winnow::test
