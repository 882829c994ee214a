#include "checks.hpp"

#include <cmath>

namespace winnow::test {

void check_scores(const Problem& problem, const Vector& scores) {
  const std::size_t columns = scores.size() / problem.rows / problem.lists();
  for (int list = 0; list < problem.rows * problem.lists(); ++list) {
    Vector expected = problem.scores(list / problem.lists(), list % problem.lists());
    const double tolerance = oracle::get_score_tolerance(expected);
    expected.resize(columns, NAN);
    const auto agree = [&](double a, double b) { return std::isnan(a) ? std::isnan(b) : std::abs(a - b) <= tolerance; };
    const auto key = std::mismatch(expected.begin(), expected.end(), &scores[list * columns], agree).first;
    CAPTURE(list);
    REQUIRE(key - expected.begin() == std::ssize(expected));
  }
}

Ints get_slice(const Ints& all, int index, int size) {
  return {all.begin() + index * size, all.begin() + (index + 1) * size};
}

void check_tokens(const Problem& problem, const SelectionResult& selected, int k) {
  for (int row = 0; row < problem.rows; ++row) {
    CAPTURE(row);
    Vector scores = problem.scores(row);
    const double tolerance = oracle::get_score_tolerance(scores);
    if (const int count = static_cast<int>(problem.candidate_blocks.size()) / problem.rows; count > 0) {
      scores = oracle::mask_blocks(scores, get_slice(problem.candidate_blocks, row, count), problem.block_size);
    }
    scores = oracle::force_candidates(scores, problem.initial_count, problem.local_count);
    REQUIRE(oracle::find_selection_error(oracle::compute_block_scores(scores, problem.block_size),
                                         get_slice(selected.blocks, row, problem.selected_block_count))
                .empty());
    const Ints indices = get_slice(selected.indices, row, k);
    REQUIRE(oracle::find_selection_error(scores, indices).empty());
    REQUIRE(selected.counts[row] == k - std::count(indices.begin(), indices.end(), -1));
    CHECK(std::equal(indices.begin(), indices.end(), selected.values.begin() + row * k, [&](int index, double value) {
      return index < 0 ? std::isnan(value) : value == scores[index] || std::abs(value - scores[index]) <= tolerance;
    }));
  }
}

void check_regions(const Problem& problem, const SelectionResult& selected, int k) {
  for (int list = 0; list < problem.rows * problem.groups; ++list) {
    CAPTURE(k, list);
    const int row = list / problem.groups;
    Vector scores = oracle::force_candidates(problem.scores(row, list % problem.groups), problem.initial_count,
                                             problem.local_count);
    const double lowest = -1000 * oracle::get_score_tolerance(scores) - 1e-30;  // Twice the largest magnitude.
    std::replace_if(scores.begin(), scores.end(), [](double score) { return std::isnan(score); }, lowest);
    const Ints regions = get_slice(selected.indices, list, k + 1);
    const int padding = k - std::min(k, static_cast<int>(scores.size()));
    REQUIRE(Ints(regions.begin(), regions.begin() + padding) == Ints(padding, -1));
    REQUIRE(oracle::find_selection_error(scores, {regions.begin() + padding, regions.end() - 1}).empty());
    REQUIRE(regions.back() == (problem.batch.place(row) ? problem.candidates(row) : -1));
  }
}

}  // namespace winnow::test
