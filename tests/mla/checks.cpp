#include "checks.hpp"

#include <cmath>
#include <functional>

namespace winnow::test {
namespace {

using oracle::piece;

template <class AnyProblem>
void check_faults(const Target& target, const AnyProblem& problem, const Outcome& thrown) {
  const Error error = thrown.error.value_or(Error("nothing was thrown"));
  INFO(error.what());
  const auto& faults = problem.faults;
  const auto first = std::find_if(faults.begin(), faults.end(), [](Fault fault) { return fault != Fault::none; });
  CHECK(error.fault() == (first == faults.end() ? Fault::none : *first));
  CHECK(error.row() == (first == faults.end() ? -1 : first - faults.begin()));
  if (faults.empty()) return;

  const Outcome reported = run(target, problem, Report::by_status);
  CHECK(reported.status == faults);
  CHECK_FALSE(reported.error.has_value());
  CHECK(same(reported.output, thrown.output));
}

template <class AnyProblem>
void check_on(const std::vector<Target>& chosen, const AnyProblem& problem,
              const std::function<void(const Outcome&)>& check_outcome) {
  for (const Target& target : chosen) {
    INFO("on " << target.name);
    note_target(target.name);
    const Outcome outcome = run(target, problem);
    check_outcome(outcome);
    check_faults(target, problem, outcome);
  }
}

using Comparison = std::function<void(const oracle::AttentionState& actual, const oracle::AttentionState& expected)>;

void check_tokens(const AttentionProblem& problem, const Comparison& compare) {
  std::vector<oracle::AttentionState> expected(problem.tokens);
  for (int token = 0; token < problem.tokens; ++token) expected[token] = problem.expected(token);
  check_on(targets(problem), problem, [&](const Outcome& outcome) {
    for (int token = 0; token < problem.tokens; ++token) {
      CAPTURE(token);
      const oracle::Span out = piece(outcome.output, token, expected[token].out.size());
      const oracle::Span lse = piece(outcome.lse, token, problem.heads);
      compare({{out.begin(), out.end()}, {lse.begin(), lse.end()}}, expected[token]);
    }
    CHECK(same(outcome.cache.bytes, problem.cache.bytes));
  });
}

/// Counts the values that are not the format's nearest, allowing for the bfloat16 roundings on their way to it.
int count_misrounded(const Vector& stored, const Vector& exact, const RowCodec& codec) {
  const Vector nearest = codec.decode(codec.encode(exact).data());
  int count = 0;
  for (std::size_t i = 0; i < exact.size(); ++i) {
    const double allowed = std::abs(nearest[i] - exact[i]) + 0x1p-6 * std::abs(exact[i]) + 1e-6;
    count += std::abs(stored[i] - exact[i]) <= allowed ? 0 : 1;
  }
  return count;
}

}  // namespace

void check(const AttentionProblem& problem) {
  check_tokens(problem, [&](const auto& actual, const auto& expected) {
    CHECK_THAT(problem.bound(actual, expected), Catch::Matchers::Equals(""));
  });
}

void check_against_oracle(const Outcome& outcome, const AttentionProblem& problem, std::initializer_list<int> tokens) {
  for (const int token : tokens) {
    CAPTURE(token);
    const oracle::Span out = piece(outcome.output, token, problem.heads * problem.cache.codec.latent);
    const oracle::Span lse = piece(outcome.lse, token, problem.heads);
    CHECK(problem.bound({{out.begin(), out.end()}, {lse.begin(), lse.end()}}, problem.expected(token)).empty());
  }
}

void check_cosine_bound(const AttentionProblem& problem) {
  check_tokens(problem, [](const auto& actual, const auto& expected) {
    CHECK(oracle::cosine_distance(actual.out, expected.out) <= oracle::max_cosine_distance);
  });
}

void check(const DecodeProblem& problem, const std::optional<Target>& only_target) {
  check_on(only_target ? std::vector{*only_target} : targets(problem), problem, [&](const Outcome& outcome) {
    const std::vector<Vector> expected_outputs = problem.compute_expected_outputs(outcome.cache);
    oracle::Cache expected_cache = problem.cache;
    for (int token = 0; token < problem.tokens; ++token) {
      CAPTURE(token);
      const Vector& expected = expected_outputs[token];
      CHECK(oracle::relative_l2(piece(outcome.output, token, expected.size()), expected) <= oracle::max_decode_error);

      const int slot = problem.written_slot(token);
      if (slot < 0) continue;
      CHECK(count_misrounded(outcome.cache.row(slot), problem.expected_row(token), problem.cache.codec) == 0);
      const std::size_t offset = expected_cache.byte_offset(slot);
      std::copy_n(&outcome.cache.bytes[offset], problem.cache.codec.row_bytes(), &expected_cache.bytes[offset]);
    }
    CHECK(same(outcome.cache.bytes, expected_cache.bytes));
  });
}

void check(const CacheProblem& problem) {
  const int width = problem.cache.codec.width();
  oracle::Cache expected_cache = problem.cache;
  Vector rows;
  for (int token = 0; token < problem.tokens; ++token) {
    const int slot = problem.own_slot(token);
    if (slot >= 0) expected_cache.set_row(slot, piece(problem.rows, token, width));
    rows = oracle::join(rows, slot >= 0 ? expected_cache.row(slot) : Vector(width));
  }
  rows = upcast(downcast<float>(rows));
  if (!problem.float_rows) rows = upcast(downcast<bfloat16>(rows));

  check_on(back_ends(), problem, [&](const Outcome& outcome) {
    CHECK(same(outcome.cache.bytes, expected_cache.bytes));
    CHECK(same(outcome.output, rows));
  });
}

}  // namespace winnow::test
