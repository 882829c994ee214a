#include "shared_keys.hpp"

#include <cmath>

namespace winnow::test {
namespace {

using oracle::piece;

/// The portable kernel shares keys for 8 heads, and on a GPU only for other widths than 512 + 64.
AttentionProblem make_sharing_problem(RowCodec codec, int sm90_heads, int replaced_count) {
  if (sm90_heads == 0) codec.latent = 128;
  AttentionProblem problem = physical_problem({.codec = codec,
                                               .heads = std::max(sm90_heads, 8),
                                               .slots = min_sharing_slots,
                                               .sequences = {{600, min_sharing_tokens}}});
  problem.float_output = true;
  Random random;
  correlate_indices(problem, 70, replaced_count, random);
  return problem;
}

/// A token's bits equal those of one fixed split only if it was computed without its group.
bool is_computed_alone(const Outcome& outcome, const Outcome& unshared, const AttentionProblem& problem, int token) {
  const int size = problem.heads * problem.cache.codec.latent;
  return same(piece(outcome.output, token, size), piece(unshared.output, token, size));
}

template <class Visit>
void for_each_sharing_target(RowCodec codec, int replaced_count, const Visit& visit) {
  const TwoSmScope scope;
  const int sm90_heads = GENERATE(0, 8, 16, 32);
  const bool uses_sm90 = sm90_heads > 0;
  if (uses_sm90 && !Context<>().supports(Path::hopper)) return;
  AttentionProblem problem = make_sharing_problem(codec, sm90_heads, replaced_count);
  for (const Target& target : targets(problem)) {
    if (target.partitions > 0 || (target.path == Path::hopper) != uses_sm90) continue;
    INFO("on " << target.name << " with " << problem.heads << " heads");
    visit(target, problem);
  }
}

Outcome run_unshared(Target target, const AttentionProblem& problem) {
  target.partitions = 1;
  return run(target, problem);
}

}  // namespace

TEST_CASE("adjacent tokens share their keys only if those overlap", "[shared_keys]") {
  const int replaced_count = GENERATE(10, 70);
  for_each_sharing_target(
      {RowFormat::bf16}, replaced_count, [&](const Target& target, const AttentionProblem& problem) {
        const Outcome outcome = run(target, problem);
        CHECK(same(run(target, problem).output, outcome.output));
        CHECK(is_computed_alone(outcome, run_unshared(target, problem), problem, 7) == (replaced_count == 70));
      });
}

TEST_CASE("the tokens of a sequence share its index list", "[shared_keys]") {
  for_each_sharing_target({}, 0, [](const Target& target, AttentionProblem problem) {
    const auto list = problem.keys.indices.begin();
    problem.keys.sequence_indices.assign(list, list + problem.keys.slots);
    const Outcome outcome = run(target, problem);
    check_against_oracle(outcome, problem, {0, 7, problem.tokens - 1});
    CHECK_FALSE(is_computed_alone(outcome, run_unshared(target, problem), problem, 7));
  });
}

TEST_CASE("a long call with many heads converts FP8 rows only if that is exact", "[shared_keys]") {
  const TwoSmScope scope;
  if (!Context<>().supports(Path::hopper)) return;
  const RowCodec codec = GENERATE(RowCodec{RowFormat::fp8_scaled}, RowCodec{.format = RowFormat::fp8, .scale = 0.013F});
  AttentionProblem problem = make_sharing_problem(codec, codec.format == RowFormat::fp8 ? 128 : 64, 70);
  const int unselected = problem.cache.slots() - 1;
  std::replace(problem.keys.indices.begin(), problem.keys.indices.end(), unselected, -1);
  problem.cache.store(unselected, oracle::Bytes(codec.row_bytes(), 0xFF));
  const bool is_exact = codec.format == RowFormat::fp8 || GENERATE(true, false);
  if (!is_exact) {
    const int slot = *std::max_element(problem.keys.indices.begin(), problem.keys.indices.end());
    problem.cache.bytes[problem.cache.byte_offset(slot) + codec.latent + 1] = 0x55;  // In its first scale's fraction.
  }
  const Target target = targets(problem).at(back_ends().size());
  const Outcome outcome = run(target, problem);
  check_against_oracle(outcome, problem, {0, 7, problem.tokens - 1});
  CHECK(is_computed_alone(outcome, run_unshared(target, problem), problem, 7) == !is_exact);
}

TEST_CASE("an index that a token repeats counts twice, whether or not its neighbours select it", "[shared_keys]") {
  for_each_sharing_target({}, 10, [](const Target& target, AttentionProblem problem) {
    for (const int token : {0, 9, 19}) {  // Every key of a group's first token is new.
      const auto row = problem.keys.indices.begin() + token * problem.keys.slots;
      *std::find(row, row + problem.keys.slots, -1) = *std::max_element(row, row + problem.keys.slots);
    }
    check_against_oracle(run(target, problem), problem, {0, 1, 9, 19});
  });
}

TEST_CASE("a row of NaN affects only the tokens that select it", "[shared_keys]") {
  FOR_EACH_FORMAT(codec);
  for_each_sharing_target(codec, 10, [](const Target& target, AttentionProblem problem) {
    const int poisoned = problem.cache.slots() - 1;
    std::replace(problem.keys.indices.begin(), problem.keys.indices.end(), poisoned, -1);
    problem.index(1, 0) = poisoned;
    problem.cache.store(poisoned, oracle::Bytes(problem.cache.codec.row_bytes(), 0xFF));
    const Outcome outcome = run(target, problem);
    CHECK(std::isnan(outcome.output[problem.heads * problem.cache.codec.latent]));
    check_against_oracle(outcome, problem, {0, 2, 3, 8});
  });
}

}  // namespace winnow::test
