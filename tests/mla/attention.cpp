// The arithmetic of sparse_mla_attention. indices.cpp tests which rows it reads.
#include <cmath>
#include <cstring>

#include "checks.hpp"
#include "core/backend.hpp"

namespace winnow::test {
namespace {

/// One token with one head and a zero query, whose keys are slots 0 to `slots` - 1.
AttentionProblem tiny_problem(const RowCodec& codec, int slots) {
  AttentionProblem problem = physical_problem({.codec = codec, .heads = 1, .slots = slots, .sequences = {{10}}});
  for (int slot = 0; slot < slots; ++slot) problem.index(0, slot) = slot;
  problem.q.assign(codec.width(), 0);
  return problem;
}

void set_scales(oracle::Cache& cache, int slot, float scale) {
  for (int group = 0; group < 4; ++group)
    std::memcpy(&cache.bytes[cache.byte_offset(slot) + 512 + 4 * group], &scale, 4);
}

}  // namespace

TEST_CASE("attention matches the oracle at any number of heads and slots", "[attention]") {
  FOR_EACH_FORMAT(codec);
  const int slots = GENERATE(1, 133, 2176);
  Sizes sizes{.codec = codec, .slots = slots, .sequences = {{slots + 20, slots > 1000 ? 1 : 3}}};
  AttentionProblem problem = physical_problem(sizes);
  Random random;
  for (const int heads : {1, 8, 24, 65, 128}) {
    CAPTURE(heads, slots);
    problem.heads = heads;
    problem.q = random.normal(problem.tokens * heads * codec.width(), 1, 1);
    check(problem);
  }
}

TEST_CASE("attention takes more tokens than a GPU has SMs", "[attention]") {
  const int heads = GENERATE(3, 64);
  AttentionProblem problem = physical_problem({.heads = heads, .slots = 70, .sequences = {{10, 150}}});
  for (int token = 0; token < problem.tokens; ++token) problem.keys.token_lengths.push_back(token * 37 % 71);
  check(problem);
}

TEST_CASE("the tokens past a GPU's last full wave may be split on their own", "[attention]") {
  AttentionProblem problem = logical_problem({.heads = 1, .slots = 1024, .sequences = {{1100, 134}}});
  problem.keys.token_lengths.assign(problem.tokens,
                                    9);  // The plan depends on the slots, and the oracle's time on these.
  problem.keys.token_lengths.back() = 1000;
  problem.index(133, 700) = 1 << 20;
  problem.faults.assign(problem.tokens, Fault::none);
  problem.faults.back() = Fault::index_out_of_range;
  check(problem);
}

TEST_CASE("a team that attends for several tokens keeps them apart", "[attention]") {
  FOR_EACH_FORMAT(codec);
  const auto [heads, tokens] = GENERATE(table<int, int>({{3, 270}, {65, 69}}));
  AttentionProblem problem =
      physical_problem({.codec = codec, .heads = heads, .slots = 66, .sequences = {{70, tokens}}});
  problem.split.num_partitions = 1;
  // Padding, unlike lengths, does not stop a GPU from giving a team several tokens. Some have no key at all.
  for (int token = 0; token < tokens; ++token) {
    for (int slot = token % 5 < 2 ? 0 : token % 7; slot < (token % 5 == 4 ? 20 : token % 5 < 2 ? 66 : 60); ++slot) {
      problem.index(token, slot) = -1;
    }
  }
  check(problem);
}

TEST_CASE("the scale may be negative or zero", "[attention]") {
  FOR_EACH_FORMAT(codec);
  AttentionProblem problem = physical_problem({.codec = codec, .heads = 64});
  problem.split.num_partitions = 1;
  problem.scale = GENERATE(-0.072F, 0.0F);
  check(problem);
}

TEST_CASE("attention gives float output", "[attention]") {
  FOR_EACH_FORMAT(codec);
  AttentionProblem problem = physical_problem({.codec = codec});
  problem.float_output = true;
  problem.split.num_partitions = GENERATE(1, 2);
  check(problem);
}

TEST_CASE("attention takes other widths", "[attention]") {
  FOR_EACH_FORMAT(usual);
  const auto [latent, rotary] = GENERATE(table<int, int>({{512, 0}, {256, 32}, {200, 10}, {67, 2}, {1920, 128}}));
  CAPTURE(latent, rotary);
  const AttentionProblem problem = logical_problem({.codec = {usual.format, latent, rotary}, .heads = 5});
  const std::size_t scratch_bytes = detail::describe_device(Kokkos::DefaultExecutionSpace{}).max_scratch_bytes;
  if (latent + rotary < max_row_width || scratch_bytes >= 227 * 1024) return check(problem);
  const Target gpu{std::type_identity<Kokkos::DefaultExecutionSpace>{}, Path::portable, "a GPU"};
  CHECK_THROWS_WITH(run(gpu, problem), ContainsSubstring("rows of 2048 values need"));
}

TEST_CASE("attention follows strides at any alignment", "[attention]") {
  FOR_EACH_FORMAT(codec);
  AttentionProblem problem = logical_problem({.codec = codec, .heads = GENERATE(9, 64)});
  problem.spacing = GENERATE(Spacing{16, 48}, Spacing{4, 0}, Spacing{0, 2}, Spacing{1, 3});
  CAPTURE(problem.heads, problem.spacing.offset, problem.spacing.padding);
  check(problem);
}

TEST_CASE("the sink takes its softmax probability and stays out of lse", "[attention]") {
  AttentionProblem problem = physical_problem({.heads = 6});
  problem.sink = {oracle::minus_infinity, -3, 0, 5, 200, -oracle::minus_infinity};
  problem.keys.token_lengths = {133, 0, 4};
  problem.split.num_partitions = GENERATE(1, 3);
  check(problem);
}

TEST_CASE("scales need not be powers of two", "[attention]") {
  const int heads = GENERATE(16, 128);
  SECTION("fp8") { check(physical_problem({.codec = {.format = RowFormat::fp8, .scale = 0.0137F}, .heads = heads})); }
  SECTION("fp8_scaled, with negative and zero scales") {
    AttentionProblem problem = physical_problem({.heads = heads});
    for (int i = 0; i < 4 * problem.cache.slots(); ++i) {
      const auto scale = static_cast<float>(i % 50 == 0 ? 0 : 1e-3 * std::sin(i));
      std::memcpy(&problem.cache.bytes[problem.cache.byte_offset(i / 4) + 512 + i % 4 * 4], &scale, sizeof scale);
    }
    check(problem);
  }
}

TEST_CASE("a lone key keeps a scale that bfloat16 would round", "[attention]") {
  constexpr float scale = 0x1.00Fp-10F;
  AttentionProblem problem = tiny_problem({GENERATE(RowFormat::fp8, RowFormat::fp8_scaled), 512, 64, scale}, 1);
  if (problem.cache.codec.format == RowFormat::fp8_scaled) set_scales(problem.cache, 0, scale);
  check(problem);
}

TEST_CASE("a key that dominates those of an earlier tile keeps its value", "[attention]") {
  FOR_EACH_FORMAT(codec);
  AttentionProblem problem = tiny_problem(codec, 65);
  for (int slot = 1; slot < 65; ++slot) problem.index(0, slot) = slot == 64 ? 1 : -1;
  for (const int slot : {0, 1}) {
    Vector row = problem.cache.row(slot);
    row[512] = slot;
    problem.cache.set_row(slot, row);
  }
  problem.q[512] = 1;
  problem.scale = std::log(64.24F);  // The weights' ratio, just below a bfloat16 tie.
  problem.split.num_partitions = 1;
  check(problem);
}

TEST_CASE("the rows' scales may lie far apart", "[attention]") {
  AttentionProblem problem = physical_problem({.heads = GENERATE(16, 64)});
  for (int slot = 0; slot < problem.cache.slots(); ++slot)
    set_scales(problem.cache, slot, slot % 97 == 0 ? 0x1p20F : 0x1p-40F);
  check_cosine_bound(problem);
}

TEST_CASE("a peaked softmax meets the cosine bound", "[attention]") {
  FOR_EACH_FORMAT(codec);
  AttentionProblem problem = physical_problem({.codec = codec, .heads = GENERATE(16, 64)});
  problem.scale = GENERATE(2.0F, 20.0F);
  check_cosine_bound(problem);
}

TEST_CASE("values 1000 times larger or smaller meet the cosine bound", "[attention]") {
  FOR_EACH_FORMAT(usual);
  const float factor = GENERATE(1000.0F, 0.001F);
  const bool scale_q = GENERATE(false, true);
  CAPTURE(factor, scale_q);
  AttentionProblem problem =
      physical_problem({.codec = {.format = usual.format, .scale = factor}, .row_deviation = 0.1 * factor});
  if (scale_q) {
    for (double& value : problem.q) value = oracle::bf16.round(value / factor);
  } else {
    problem.scale /= factor;
  }
  check_cosine_bound(problem);
}

TEST_CASE("a lone key with a score of -524288 gives its value", "[attention]") {
  FOR_EACH_FORMAT(codec);
  AttentionProblem problem = tiny_problem(codec, 1);
  problem.cache.set_row(0, Vector(codec.width(), 1));
  std::fill_n(problem.q.begin(), 512, -1024);
  problem.scale = 1;
  for (const Target& target : targets(problem)) {
    INFO("on " << target.name);
    const Outcome outcome = run(target, problem);
    CHECK(same(outcome.output, Vector(512, 1)));
    CHECK_THAT(outcome.lse[0], WithinRel(-524288.0, 1e-6));
  }
}

TEST_CASE("lse is a natural logarithm", "[attention]") {
  const AttentionProblem problem = tiny_problem({}, 4);
  for (const Target& target : targets(problem)) CHECK_THAT(run(target, problem).lse[0], WithinAbs(1.386294, 1e-6));
}

TEST_CASE("FP8 value 0x38 with scale 0.75 is 0.75", "[attention]") {
  constexpr float scale = 0.75F;
  AttentionProblem problem = tiny_problem({GENERATE(RowFormat::fp8, RowFormat::fp8_scaled), 512, 64, scale}, 1);
  oracle::Bytes row(problem.cache.codec.row_bytes());
  std::fill_n(row.begin(), 512, 0x38);
  for (int group = 0; group < 4 && row.size() == 656; ++group) std::memcpy(&row[512 + 4 * group], &scale, 4);
  problem.cache.store(0, row);
  for (const Target& target : targets(problem)) CHECK(same(run(target, problem).output, Vector(512, scale)));
}

}  // namespace winnow::test
