#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "runner.hpp"
#include "support/spaces.hpp"

namespace winnow::test {
namespace {

Ints make_range(int first, int count) {
  Ints values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

/// Returns a normal row, and then rows that are hard for the sample, the candidate buffer or the histogram.
Vector make_edge_case_rows(int size, unsigned seed = 0) {
  const Vector noise = make_normals(size, size + seed);
  const std::function<double(int)> kinds[] = {
      [&](int i) { return noise[i]; },
      [&](int i) { return noise[i] - 3; },
      [&](int i) { return i; },
      [&](int i) { return -i; },
      [&](int i) { return std::round(noise[i]); },
      [&](int i) { return noise[i] > 2.5 ? noise[i] : (i % 2 == 0 ? 0.0 : -0.0); },
      [&](int i) { return noise[i] > 2 ? noise[i] : -HUGE_VAL; },
      [&](int i) { return noise[i] > 1.9 ? noise[i] : (i % 2 == 0 ? NAN : -NAN); },
      [&](int i) { return i % 97 == 0 ? HUGE_VAL : 1e-40 * noise[i]; },
      [&](int i) { return noise[i] + (i / 4 % 16 == 8 ? 100 : 0); },
      [&](int i) { return noise[i] - (i / 4 % 16 == 8 ? 100 : 0); },
      [&](int i) { return std::exp(3 * noise[i]); },
      [&](int i) { return i < size / 3 ? std::round(noise[i] / 2) + 9 : noise[i]; },
      [&](int i) { return 1e4 + std::round(8 * noise[i]) / 1024; },
  };
  Vector rows;
  for (const auto& kind : kinds) {
    for (int i = 0; i < size; ++i) rows.push_back(static_cast<float>(kind(i)));
  }
  return rows;
}

void check_equals_sort(const SelectionResult& selected, const Vector& scores, const Ints& lengths, int k,
                       bool sort_by_value = false) {
  const int size = static_cast<int>(scores.size() / lengths.size());
  for (int row = 0; row < std::ssize(lengths); ++row) {
    CAPTURE(size, k, row);
    const oracle::Span row_scores = oracle::piece(scores, row, size).first(std::clamp(lengths[row], 0, size));
    Ints expected = oracle::top_k(row_scores, k);
    if (sort_by_value) {
      std::stable_sort(expected.begin(), std::ranges::find(expected, -1),
                       [&](int a, int b) { return row_scores[a] > row_scores[b]; });
    }
    REQUIRE(std::equal(expected.begin(), expected.end(), selected.indices.begin() + row * k));
    CHECK(selected.counts[row] == k - std::count(expected.begin(), expected.end(), -1));
    CHECK(std::equal(expected.begin(), expected.end(), selected.values.begin() + row * k, [&](int index, double value) {
      return index < 0 ? std::isnan(value) : value == row_scores[index];
    }));
  }
}

}  // namespace

TEST_ON_EACH_SPACE("top_k_indices equals a stable sort on random and adversarial rows", "[top_k]") {
  using Case = std::pair<int, int>;
  const auto [size, k] = GENERATE(Case{1, 1}, Case{37, 50}, Case{3000, 2048}, Case{5001, 1}, Case{32768, 2048},
                                  Case{40000, 30000}, Case{70001, 512}, Case{8192, 2048}, Case{16384, 512});
  const Vector scores = make_edge_case_rows(size);
  const Ints lengths(scores.size() / size, size);
  check_equals_sort(Runner<TestType>::top_k(scores, lengths, k, Real::f32, {size % 4, size % 2}), scores, lengths, k);
}

TEST_ON_EACH_SPACE("top_k_indices takes 16-bit scores, and each row's own length", "[top_k]") {
  const Real type = GENERATE(Real::bf16, Real::f16);
  const Vector scores = rounded(make_edge_case_rows(12000), type);
  const Ints lengths{12000, 11999, 700, 1 << 30, 9000, 12000, 8191, 12000, 12000, 3, 701, 12000, 129, 12000};
  check_equals_sort(Runner<TestType>::top_k(scores, lengths, 700, type, {3, 5}), scores, lengths, 700);
}

TEST_ON_EACH_SPACE("top_k_indices takes more short rows than a GPU has SMs", "[top_k]") {
  using Case = std::pair<int, int>;
  const auto [size, k] = GENERATE(Case{1, 1}, Case{37, 50}, Case{1001, 8}, Case{1024, 700}, Case{1025, 64});
  const Real type = GENERATE(Real::f32, Real::bf16);
  Vector scores;
  for (unsigned seed = 0; seed < 20; ++seed)
    scores = oracle::join(scores, rounded(make_edge_case_rows(size, seed), type));
  Ints lengths(scores.size() / size, size);
  for (int row = 0; row < std::ssize(lengths); row += 3) lengths[row] = 7 * row % (size + 2) - 1;
  check_equals_sort(Runner<TestType>::top_k(scores, lengths, k, type, {3, 5}), scores, lengths, k);
}

TEST_ON_EACH_SPACE("top_k_indices takes more long rows than a GPU has SMs", "[top_k]") {
  const Real type = GENERATE(Real::f32, Real::bf16);
  constexpr int size = 20000;
  Vector scores;
  for (unsigned seed = 0; seed < 20; ++seed) {
    scores = oracle::join(scores, rounded(make_edge_case_rows(size, seed), type));
  }
  const Ints lengths(scores.size() / size, size);
  check_equals_sort(Runner<TestType>::top_k(scores, lengths, 512, type), scores, lengths, 512);
}

PROPERTY("top_k_indices") {
  const int size = draw.size(draw.sample_bool(0.03) ? 100000 : 12000);
  const int k = draw.size(size + 10);
  const Real type = draw.one_of({Real::f32, Real::f32, Real::bf16, Real::f16});
  const Vector kinds = make_edge_case_rows(size, draw.word());
  Vector scores;
  Ints lengths(draw.size(4));
  for (int& length : lengths) {
    scores = oracle::join(scores, oracle::piece(kinds, draw.word() % (kinds.size() / size), size));
    length = draw.one_of({size, size, draw.between(0, size), draw.index_outside(size)});
  }
  scores = rounded(scores, type);
  const Spacing spacing = draw.spacing();
  const bool sort_by_value = k <= max_sorted_top_k && draw.sample_bool(0.2);
  on_each_space([&]<class Exec>(const Exec& /*space*/) {
    check_equals_sort(Runner<Exec>::top_k(scores, lengths, k, type, spacing, sort_by_value), scores, lengths, k,
                      sort_by_value);
  });
}

TEST_ON_EACH_SPACE("top_k_indices sorts by value, and ties by index", "[top_k]") {
  const int k = GENERATE(1, 2, 777, int{max_sorted_top_k});
  const Vector scores = make_edge_case_rows(9000);
  const Ints lengths(scores.size() / 9000, 9000);
  check_equals_sort(Runner<TestType>::top_k(scores, lengths, k, Real::f32, {}, true), scores, lengths, k, true);
}

TEST_ON_EACH_SPACE("top_k_indices takes adversarial rows that fill the largest cluster", "[top_k]") {
  constexpr int size = 140001;
  const Vector scores = make_edge_case_rows(size);
  for (auto first = scores.begin(); first != scores.end(); first += 2 * size) {
    const Vector pair(first, first + 2 * size);
    check_equals_sort(Runner<TestType>::top_k(pair, {size, size}, 2048), pair, {size, size}, 2048);
  }
}

TEST_ON_EACH_SPACE("top_k_indices orders the indices of long rows", "[top_k]") {
  const int k = GENERATE(2048, 200000);
  const Vector scores = make_normals(2 * 300001, 5);
  const Ints lengths{300001, 9000};
  check_equals_sort(Runner<TestType>::top_k(scores, lengths, k), scores, lengths, k);
}

TEST_ON_EACH_SPACE("top_k_indices takes long rows of very different lengths together", "[top_k]") {
  constexpr int size = 1 << 18;
  const int k = GENERATE(2048, 30000);
  const Vector scores = make_edge_case_rows(size);
  const Ints lengths{size, 700, 0, 40000, size, size - 3, 20000, 16383, 100001, 1 << 30, size, size, size, size};
  check_equals_sort(Runner<TestType>::top_k(scores, lengths, k), scores, lengths, k);
}

TEST_ON_EACH_SPACE("top_k_indices selects the last index of a row of 2^24", "[top_k]") {
  std::vector<bfloat16> row(max_top_k_row, bfloat16(0.0F));
  row[9'000'000] = row.back() = bfloat16(1.0F);
  Context<TestType> ctx;
  const auto indices = allocate<TestType, std::int32_t>(1, 4);
  top_k_indices(ctx, to_view<TestType>(row, 1, row.size()), indices);
  CHECK(to_vector(indices) == Ints{0, 1, 9'000'000, max_top_k_row - 1});
}

TEST_ON_EACH_SPACE("top_k_indices distinguishes scores that differ in their last bits", "[top_k]") {
  Vector scores(20000);
  for (int i = 0; i < 20000; ++i) scores[i] = 1 + std::ldexp(i, -20);
  CHECK((Runner<TestType>::top_k(scores, {20000}, 2048).indices == make_range(17952, 2048)));
}

TEST_ON_EACH_SPACE("top_k_indices gives ties to the lower index", "[top_k]") {
  CHECK((Runner<TestType>::top_k(Vector(20000, 0.5), {20000}, 2048).indices == make_range(0, 2048)));
  CHECK(Runner<TestType>::top_k({-0.0, -1, 0.0, -0.0}, {4}, 2).indices == Ints{0, 2});
}

TEST_ON_EACH_SPACE("top_k_indices never selects NaN", "[top_k]") {
  CHECK(Runner<TestType>::top_k({NAN, 3, NAN, 1}, {4}, 3).indices == Ints{1, 3, -1});
}

TEST_ON_EACH_SPACE("top_k_indices fills a row of length 0 or less with -1", "[top_k]") {
  const SelectionResult selected = Runner<TestType>::top_k({1, 2, 3, 4}, {0, -1}, 2);
  CHECK(selected.indices == Ints(4, -1));
  CHECK(selected.counts == Ints{0, 0});
}

}  // namespace winnow::test
