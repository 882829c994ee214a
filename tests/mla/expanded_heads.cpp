#include "expanded_heads.hpp"

#include <cmath>

namespace winnow::test {
namespace {

DecodeProblem make_prompt_problem(RowCodec codec = {}, const LayerSizes& layer = {}) {
  return decode_problem({.codec = codec, .heads = 3, .slots = 100, .sequences = {{0, 140}, {9, 0}, {30, 70}}}, layer);
}

oracle::Span get_token_output(const Outcome& outcome, const DecodeProblem& problem, int token) {
  return oracle::piece(outcome.output, token, problem.heads * problem.w_uv.out);
}

/// A repeated index in token 0 selects the absorbed route, which rounds the other tokens differently.
bool takes_expanded_route(DecodeProblem problem) {
  const Outcome outcome = run(get_sm90_target(), problem);
  problem.index(0, 0) = problem.index(0, 1) = 0;
  return !same(get_token_output(outcome, problem, 60), get_token_output(run(get_sm90_target(), problem), problem, 60));
}

}  // namespace

TEST_CASE("a prompt takes the expanded route, with every cache and weight type", "[expanded]") {
  if (!has_sm90_path()) return;
  const TwoSmScope scope;
  FOR_EACH_FORMAT(codec);
  const DecodeProblem problem = make_prompt_problem(codec, {.fp8_weights = codec.format != RowFormat::bf16});
  check(problem, get_sm90_target());
  CHECK(takes_expanded_route(problem));
  CHECK(same(run(get_sm90_target(), problem).output, run(get_sm90_target(), problem).output));
}

TEST_CASE("a fixed split or a long cached prefix selects the absorbed route", "[expanded]") {
  if (!has_sm90_path()) return;
  const TwoSmScope scope;
  DecodeProblem problem = make_prompt_problem();
  SECTION("a fixed split") { problem.split.num_partitions = 1; }
  SECTION("a long prefix") { problem = decode_problem({.heads = 3, .slots = 100, .sequences = {{900, 140}}}); }
  check(problem, get_sm90_target());
  CHECK_FALSE(takes_expanded_route(problem));
}

TEST_CASE("the tokens of a prompt share their sequence's index list", "[expanded]") {
  if (!has_sm90_path()) return;
  const TwoSmScope scope;
  DecodeProblem problem = make_prompt_problem();
  for (const int token : {139, 139, 209}) {  // The last of each sequence. The second sequence has none.
    const auto list = problem.keys.indices.begin() + token * problem.keys.slots;
    problem.keys.sequence_indices.insert(problem.keys.sequence_indices.end(), list, list + problem.keys.slots);
  }
  check(problem, get_sm90_target());
}

TEST_CASE("in a prompt, a row of NaN affects only the tokens that select it", "[expanded]") {
  if (!has_sm90_path()) return;
  const TwoSmScope scope;
  FOR_EACH_FORMAT(codec);
  DecodeProblem problem = make_prompt_problem(codec);
  constexpr int poisoned = 5;
  constexpr int first_token = 140;  // Of the last sequence.
  std::replace(problem.keys.indices.begin(), problem.keys.indices.end(), poisoned, -1);
  problem.cache.store(problem.cache.slot(2, poisoned), oracle::Bytes(codec.row_bytes(), 0xFF));
  check(problem, get_sm90_target());

  problem.index(first_token, 0) = poisoned;
  const Outcome outcome = run(get_sm90_target(), problem);
  CHECK(std::isnan(get_token_output(outcome, problem, first_token)[0]));
  CHECK(std::isfinite(get_token_output(outcome, problem, first_token + 1)[0]));
}

TEST_CASE("heads that would exceed the workspace are expanded in groups", "[expanded]") {
  if (!has_sm90_path()) return;
  const TwoSmScope scope;
  // The workspace is sized for 20480 keys, at 10 MiB a head.
  DecodeProblem problem = decode_problem({.heads = 19, .slots = 0, .sequences = {{3, 130}}, .padding_rows = 3966});
  problem.cache.page_table.resize(problem.cache.max_pages = 320, -1);
  problem.sink = Random().normal(problem.heads, 2);
  check(problem, get_sm90_target());
}

}  // namespace winnow::test
