// Each `check` runs a problem on every target, and compares the results and the faults with what is expected.
#pragma once

#include <algorithm>

#include "runner.hpp"

/// Repeats the test for each row format, and names the format if it fails.
#define FOR_EACH_FORMAT(codec)                                                                \
  const RowCodec codec{GENERATE(from_range(std::begin(row_formats), std::end(row_formats)))}; \
  INFO("format " << name(library_format((codec).format)))

namespace winnow::test {

void check(const AttentionProblem& problem);
/// Checks only some tokens of one run.
void check_against_oracle(const Outcome& outcome, const AttentionProblem& problem, std::initializer_list<int> tokens);
/// For inputs outside the range in which the bounds on single elements are promised.
void check_cosine_bound(const AttentionProblem& problem);
/// With `only_target`, it skips the others.
void check(const DecodeProblem& problem, const std::optional<Target>& only_target = {});
void check(const CacheProblem& problem);

/// Keeps a failure from printing both ranges.
template <class A, class B>
bool same(const A& a, const B& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end());
}

}  // namespace winnow::test
