#include "checks.hpp"

namespace winnow::test {
namespace {

using oracle::piece;

template <class T>
void keep_slice(std::vector<T>& all, int index, int count) {
  const std::size_t size = all.size() / count;
  all = std::vector<T>(all.begin() + index * size, all.begin() + (index + 1) * size);
}

/// Reduces a batch of one token per sequence to one of them.
void keep_only(AttentionProblem& problem, int token) {
  problem.batch = {{0, 1}, {problem.position(token)}};
  keep_slice(problem.q, token, problem.tokens);
  keep_slice(problem.cache.page_table, token, problem.tokens);
  keep_slice(problem.keys.indices, token, problem.tokens);
  keep_slice(problem.keys.token_lengths, token, problem.tokens);
  problem.tokens = 1;
}

void keep_only(DecodeProblem& problem, int token) {
  keep_slice(problem.kv, token, problem.tokens);
  keep_only(static_cast<AttentionProblem&>(problem), token);
}

template <class AnyProblem>
void check_batch_invariance(const AnyProblem& batched) {
  const int token = 2;
  AnyProblem alone = batched;
  keep_only(alone, token);
  for (const Target& target : targets(batched)) {
    INFO("on " << target.name);
    const Outcome single_token = run(target, alone);
    const Outcome together = run(target, batched);
    CHECK(same(piece(together.output, token, single_token.output.size()), single_token.output));
    CHECK(same(piece(together.lse, token, single_token.lse.size()), single_token.lse));
  }
}

/// Token 2 has a long sequence; the many others are short, so that they cost little.
Sizes make_large_batch(int heads, int slots) {
  Sizes sizes{.heads = heads, .slots = slots, .page_size = 16, .sequences = std::vector<Sequence>(40, {5})};
  sizes.sequences[2].cached = 200;
  return sizes;
}

}  // namespace

TEST_CASE("any split gives the same attention", "[splits]") {
  FOR_EACH_FORMAT(codec);
  AttentionProblem problem = physical_problem({.codec = codec, .slots = 300, .sequences = {{310, 3}}});
  problem.keys.token_lengths = {300, 129, 2};
  for (const Split split : {Split{1, 0}, Split{2, 0}, Split{7, 0}, Split{40, 0}, Split{0, 64}, Split{0, 37},
                            Split{0, 1000}, Split{3, 100}, Split{9, 128}}) {
    CAPTURE(split.num_partitions, split.split_length);
    problem.split = split;
    check(problem);
  }
}

TEST_CASE("tokens of very different lengths share the device", "[splits]") {
  FOR_EACH_FORMAT(codec);
  const int heads = GENERATE(3, 80);
  AttentionProblem problem =
      physical_problem({.codec = codec, .heads = heads, .slots = 4100, .sequences = {{4100, 7}}});
  problem.keys.token_lengths = {129, heads < 64 ? 4100 : 700, 0, 1, 64, 0, 300};
  problem.sink = Random().normal(heads, 2);
  check(problem);
}

TEST_CASE("one long sequence among more short ones than a GPU has SMs", "[splits]") {
  AttentionProblem problem = logical_problem({.codec = {RowFormat::fp8},
                                              .heads = 2,
                                              .slots = 0,
                                              .page_size = 16,
                                              .sequences = {{0, 150}, {4200}, {3, 0}, {70, 2}},
                                              .padding_rows = 2});
  check(problem);
}

TEST_CASE("the same input gives the same bits on every run", "[splits]") {
  const AttentionProblem problem = physical_problem({.heads = GENERATE(16, 128), .slots = 512, .sequences = {{600}}});
  for (const Target& target : targets(problem)) {
    INFO("on " << target.name);
    const Outcome first = run(target, problem);
    for (int repeat = 0; repeat < 3; ++repeat) CHECK(same(run(target, problem).output, first.output));
  }
}

TEST_CASE("with a fixed split a token's attention does not depend on the batch", "[splits]") {
  AttentionProblem problem = logical_problem(make_large_batch(GENERATE(16, 128), GENERATE(0, 192)));
  problem.float_output = true;
  for (const Split split : {Split{.num_partitions = 1}, Split{.num_partitions = 3}, Split{.split_length = 64}}) {
    CAPTURE(problem.heads, problem.keys.slots, split.num_partitions, split.split_length);
    problem.split = split;
    check_batch_invariance(problem);
  }
}

TEST_CASE("with a fixed split a token's decode does not depend on the batch", "[splits]") {
  DecodeProblem problem = decode_problem(make_large_batch(8, 192));
  for (const Split split : {Split{.num_partitions = 2}, Split{.split_length = 64}}) {
    problem.split = split;
    check_batch_invariance(problem);
  }
}

}  // namespace winnow::test
