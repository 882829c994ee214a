// Which rows sparse_mla_attention reads: lengths, padding, masks, page tables and their faults.
#include <limits>

#include "checks.hpp"

namespace winnow::test {

TEST_CASE("logical indices go through the page table", "[indices]") {
  FOR_EACH_FORMAT(codec);
  const int page_size = GENERATE(1, 7, 64, 256);
  CAPTURE(page_size);
  check(logical_problem(
      {.codec = codec, .page_size = page_size, .sequences = {{0}, {30, 0}, {140, 3}, {63, 2}}, .padding_rows = 2}));
}

TEST_CASE("a batch may have many sequences, most of them idle", "[indices]") {
  Sizes sizes{.heads = 2, .slots = 4, .page_size = 4, .sequences = {}};
  for (int b = 0; b < 300; ++b) sizes.sequences.push_back({b % 3, b % 7 == 5 ? 2 : 0});
  check(logical_problem(sizes));
}

TEST_CASE("without indices a token attends to its whole sequence", "[indices]") {
  AttentionProblem problem = logical_problem({.slots = 0, .sequences = {{0, 2}, {300, 3}, {64}}, .padding_rows = 1});
  problem.keys.causal = GENERATE(true, false);
  problem.split = GENERATE(Split{}, Split{.num_partitions = 3}, Split{.split_length = 128});
  check(problem);
}

TEST_CASE("max_context_length only plans the launch, and truncates no sequence", "[indices]") {
  AttentionProblem problem = logical_problem({.slots = 0, .sequences = {{300, 2}, {64}}});
  problem.max_context_length = GENERATE(1, 100, 302, 100000);
  problem.split = GENERATE(Split{}, Split{.num_partitions = 3}, Split{.split_length = 128});
  CAPTURE(problem.max_context_length, problem.split.num_partitions, problem.split.split_length);
  check(problem);
}

TEST_CASE("lengths are clamped, and what lies past them is not read", "[indices]") {
  AttentionProblem problem = logical_problem({.sequences = {{150, 2}, {150}, {150}, {150, 2}}});
  problem.index(0, 65) = 1 << 30;
  SECTION("per token") { problem.keys.token_lengths = {65, 0, -7, 1000, 64, 1}; }
  SECTION("per sequence") { problem.keys.sequence_lengths = {65, -1, 1000, 0}; }
  check(problem);
}

TEST_CASE("without a batch, each sequence's length serves an equal number of the tokens", "[indices]") {
  AttentionProblem problem = physical_problem({.sequences = {{150, 2}, {150, 2}, {150, 2}}});
  problem.keys.sequence_lengths = {65, 0, 7};
  check(problem);
}

TEST_CASE("padding may be anywhere and a repeated index counts twice", "[indices]") {
  AttentionProblem problem = physical_problem({.slots = 200, .sequences = {{250, 4}}});
  for (int slot = 0; slot < 200; ++slot) {
    if (slot % 3 != 0) problem.index(0, slot) = slot % 2 == 0 ? -1 : std::numeric_limits<int>::min();
    if (slot >= 64 && slot < 192) problem.index(1, slot) = -1;
    problem.index(2, slot) = -1;
    problem.index(3, slot) = slot % 4 == 0 ? 9 : 17;
  }
  problem.split.num_partitions = GENERATE(0, 1, 3);
  check(problem);
}

TEST_CASE("64 entries of -1 and then index 5 give row 5", "[indices]") {
  FOR_EACH_FORMAT(codec);
  AttentionProblem problem = physical_problem({.codec = codec, .heads = 1, .slots = 65, .sequences = {{10}}});
  problem.keys.indices.assign(65, -1);
  problem.index(0, 64) = 5;
  for (const Target& target : targets(problem)) {
    INFO("on " << target.name);
    CHECK(same(run(target, problem).output, oracle::piece(problem.cache.row(5), 0, 512)));
  }
}

TEST_CASE("length 0 gives zeros and an lse of -inf", "[indices]") {
  AttentionProblem problem = physical_problem({.sequences = {{150}}});
  problem.keys.token_lengths = {0};
  problem.split.num_partitions = GENERATE(1, 4);
  for (const Target& target : targets(problem)) {
    INFO("on " << target.name);
    const Outcome outcome = run(target, problem);
    CHECK(same(outcome.output, Vector(16 * 512)));
    CHECK(outcome.lse == Vector(16, oracle::minus_infinity));
  }
}

TEST_CASE("the causal mask excludes later positions, whatever their slots", "[indices]") {
  AttentionProblem problem = logical_problem({.heads = 1, .slots = 2, .sequences = {{4, 2}}});
  problem.keys.indices = {5, 3, 5, 3};
  const Vector row_3 = problem.cache.row(problem.cache.slot(0, 3));
  const bool causal = problem.keys.causal = GENERATE(true, false);
  check(problem);
  for (const Target& target : targets(problem)) {
    CHECK(same(oracle::piece(run(target, problem).output, 0, 512), oracle::piece(row_3, 0, 512)) == causal);
  }
}

TEST_CASE("bytes of invalid slots never reach the result", "[indices]") {
  FOR_EACH_FORMAT(codec);
  AttentionProblem clean = logical_problem({.codec = codec, .heads = GENERATE(16, 128), .sequences = {{150, 3}, {40}}});
  clean.keys.token_lengths = {133, 70, 0, 133};
  clean.split.num_partitions = GENERATE(1, 3);
  for (int token = 0; token < clean.tokens; ++token) {
    for (int slot = 0; slot < clean.keys.slots; ++slot) {
      if (clean.cache.slot(token / 3, clean.index(token, slot)) == 0) clean.index(token, slot) = -1;
    }
  }
  const auto filled_with = [&](std::uint8_t byte) {
    AttentionProblem problem = clean;
    problem.workspace_byte = byte;
    std::fill(problem.cache.bytes.begin(), problem.cache.bytes.end(), byte);
    for (int token = 0; token < clean.tokens; ++token) {
      for (const int slot : valid_slots(clean.cache, clean.batch, clean.keys, token)) {
        problem.cache.set_row(slot, clean.cache.row(slot));
      }
    }
    return problem;
  };
  const AttentionProblem zeros = filled_with(0);
  const AttentionProblem ones = filled_with(0xFF);
  for (const Target& target : targets(clean)) {
    INFO("on " << target.name);
    const Outcome with_zeros = run(target, zeros);
    const Outcome with_ones = run(target, ones);
    CHECK(same(with_zeros.output, with_ones.output));
    CHECK(same(with_zeros.lse, with_ones.lse));
  }
}

TEST_CASE("a physical index past the cache is skipped and is a fault", "[indices]") {
  AttentionProblem problem = physical_problem({.heads = GENERATE(4, 128)});
  problem.index(1, 7) = problem.cache.slots();
  problem.index(2, 132) = std::numeric_limits<int>::max();
  problem.faults = {Fault::none, Fault::index_out_of_range, Fault::index_out_of_range};
  problem.split.num_partitions = GENERATE(1, 2);
  check(problem);
}

TEST_CASE("a logical index past its sequence or without a page is skipped and is a fault", "[indices]") {
  AttentionProblem problem = logical_problem({.sequences = {{150}, {140}, {150}, {150}, {150}}});
  problem.keys.causal = GENERATE(true, false);
  problem.index(1, 100) = 141;
  problem.page_entry(2, 1) = -1;
  problem.page_entry(4, 0) = problem.cache.pages;
  problem.faults = {Fault::none, Fault::index_out_of_range, Fault::unmapped_page, Fault::none, Fault::unmapped_page};
  check(problem);
}

TEST_ON_EACH_SPACE("rows past 2^31 and 2^32 bytes keep their own values", "[indices]") {
  const Ints slots{3273604, 6547207};
  const Vector rows = oracle::join(Vector(576, 2), Vector(576, -3));
  // Only the two rows are ever touched, so a host commits almost none of this memory.
  const PagedCache<TestType> cache{allocate<TestType, std::uint8_t>(slots[1] / 64 + 1, 1, 64, 656),
                                   to_view<TestType>(Ints{slots[0] / 64, slots[1] / 64}, 2, 1)};
  const RaggedBatch<TestType> batch{to_view<TestType>(Ints{0, 1, 2}),
                                    to_view<TestType>(Ints{slots[0] % 64, slots[1] % 64})};
  Context<TestType> ctx;
  append(ctx, to_view<TestType>(downcast<float>(rows), 2, 576), batch, cache);
  for (const Path path : {Path::portable, Path::hopper}) {
    if (!ctx.supports(path)) continue;
    const auto output = filled<TestType>(0.0F, 2, 1, 512);
    sparse_mla_attention(ctx, filled<TestType>(bfloat16(0.0F), 2, 1, 576), cache, {to_view<TestType>(slots, 2, 1)}, 1,
                         output, {.path = path});
    ctx.check();
    CHECK(same(to_vector(output), oracle::join(Vector(512, 2), Vector(512, -3))));
  }
}

}  // namespace winnow::test
