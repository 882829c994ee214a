// `AttentionOptions::fp8_products`. The oracle rounds the queries as the option does, but not the weights.
#include <cmath>

#include "shared_keys.hpp"

namespace winnow::test {
namespace {

AttentionProblem make_fp8_problem(Sizes sizes) {
  sizes.codec = {.format = RowFormat::fp8, .scale = 0.013F};
  AttentionProblem problem = physical_problem(sizes);
  problem.fp8_products = true;
  problem.bound = oracle::find_fp8_bound_violation;
  return problem;
}

}  // namespace

TEST_CASE("FP8 products round each head's query at its own scale", "[fp8_products]") {
  const TwoSmScope scope;  // So that a team takes several tokens.
  AttentionProblem problem = make_fp8_problem({.heads = 70, .slots = 200, .sequences = {{300, 3}}});
  problem.scale = GENERATE(1.0F, -1.0F);
  const int width = problem.cache.codec.width();
  for (int i = 0; i < std::ssize(problem.q); ++i) problem.q[i] = std::ldexp(problem.q[i], -(i / width % 3 * 20));
  std::fill_n(problem.q.begin() + width, width, 0);
  check(problem);

  AttentionProblem exact = problem;
  exact.fp8_products = false;
  CHECK_FALSE(problem.bound(problem.expected(0), exact.expected(0)).empty());
}

TEST_CASE("FP8 products keep the largest weight exact, and weights far below it", "[fp8_products]") {
  AttentionProblem problem = make_fp8_problem({.heads = 1, .slots = 2, .sequences = {{8}}});
  const int width = problem.cache.codec.width();
  problem.cache.codec.scale = 1;
  problem.float_output = true;
  problem.scale = 1;
  problem.keys.indices = {0, 1};
  problem.q.assign(width, 0);
  problem.q.back() = 1;
  Vector first(width);
  Vector second(width);
  first[0] = second[1] = 1;
  second.back() = -9;  // Its weight is 1.011 * 2^-13.
  problem.cache.set_row(0, first);
  problem.cache.set_row(1, second);
  for (const Target& target : targets(problem)) {
    INFO("on " << target.name);
    const Vector output = run(target, problem).output;
    CHECK(std::abs(output[0] * (1 + std::exp(-9)) - 1) < 1e-5);
    CHECK(std::abs(output[1] / output[0] * 0x1p13 - 1) < 1e-5);
  }
}

TEST_CASE("with FP8 products, a row of NaN affects only the tokens that select it", "[fp8_products]") {
  const TwoSmScope scope;
  AttentionProblem problem = make_fp8_problem({.slots = 70, .sequences = {{150, 6}}});
  std::replace(problem.keys.indices.begin(), problem.keys.indices.end(), 0, -1);
  problem.cache.store(0, oracle::Bytes(problem.cache.codec.row_bytes(), 0xFF));
  problem.index(0, 3) = 0;
  for (const Target& target : targets(problem)) {
    INFO("on " << target.name);
    const Outcome outcome = run(target, problem);
    CHECK(std::isnan(outcome.output[0]));
    check_against_oracle(outcome, problem, {1, 2, 5});
  }
}

}  // namespace winnow::test
