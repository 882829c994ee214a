#include <cmath>
#include <functional>
#include <numeric>

#include "checks.hpp"

namespace winnow::test {
namespace {

const std::vector<Sequence> ragged_steps{{0, 2}, {150, 1}, {20, 0}, {62, 3}};

/// Checks the op with quantised activations, on inputs for which the oracle without them would be far off.
void check_quantized(DecodeProblem problem) {
  const Vector plain = problem.compute_expected_outputs(problem.cache)[0];
  problem.quantize_activations = true;
  REQUIRE(oracle::relative_l2(plain, problem.compute_expected_outputs(problem.cache)[0]) >
          2 * oracle::max_decode_error);
  check(problem);
}

}  // namespace

TEST_CASE("decode matches the oracle with every cache and weight type", "[decode]") {
  FOR_EACH_FORMAT(codec);
  const bool fp8_weights = GENERATE(true, false);
  CAPTURE(fp8_weights);
  check(decode_problem({.codec = codec, .heads = 5, .sequences = ragged_steps, .padding_rows = 2},
                       {.fp8_weights = fp8_weights}));
}

TEST_CASE("decode takes the shapes of real models", "[decode]") {
  SECTION("DeepSeek-V3.2") { check(decode_problem({.heads = 128, .slots = 2048, .sequences = {{2100}}})); }
  SECTION("GLM-5") { check(decode_problem({.heads = 64, .sequences = {{150}}}, {192, 256, true, 64, 64})); }
}

TEST_CASE("decode takes other shapes", "[decode]") {
  SECTION("oblong scale blocks") {
    const int rows = GENERATE(64, 128);
    check(decode_problem({.heads = 2}, {.block_rows = rows, .block_columns = 192 - rows}));
  }
  SECTION("widths that fill no block") { check(decode_problem({.codec = {.latent = 200, .rotary = 10}}, {70, 33})); }
  SECTION("no rotary part") { check(decode_problem({.codec = {.latent = 128, .rotary = 0}, .heads = 3})); }
  SECTION("many tokens") { check(decode_problem({.heads = 2, .slots = 20, .page_size = 7, .sequences = {{3, 70}}})); }
  SECTION("more heads and tokens than a GPU projects at once") {
    const Sizes sizes{.codec = {.latent = 144, .rotary = 16}, .heads = 200, .slots = 3, .sequences = {{3, 41}}};
    check(decode_problem(sizes, {80, 48, true, 64, 64}));
  }
}

TEST_CASE("tokens that would exceed the workspace run in chunks", "[decode]") {
  // So many splits take 8 MB per token. Every token attends to the last, which must be written before the first
  // attends.
  DecodeProblem problem = decode_problem({.heads = 4, .slots = 20, .sequences = {{3, 30}}});
  problem.split.num_partitions = 1024;
  problem.keys.causal = false;
  for (int token = 0; token < problem.tokens; ++token) problem.index(token, 0) = 32;
  check(problem);
}

TEST_CASE("decode follows its options", "[decode]") {
  DecodeProblem problem = decode_problem({.heads = 3, .sequences = ragged_steps});
  SECTION("half-split pairing") { problem.half_split = true; }
  SECTION("bfloat16 tables") { problem.freqs_are_bf16 = problem.norm.gamma_is_bf16 = true; }
  SECTION("a large epsilon") { problem.norm.epsilon = 3; }
  SECTION("the default scale") {
    problem.omit_scale = true;
    problem.scale = 1 / std::sqrt(192.0F);
  }
  SECTION("a sink") { problem.sink = {1, oracle::minus_infinity, 6}; }
  SECTION("the null mask") { problem.keys.causal = false; }
  SECTION("no indices") { problem.keys = {}; }
  SECTION("lengths per token") { problem.keys.token_lengths = {1, 0, 70, 500, -1, 64}; }
  SECTION("lengths per sequence") { problem.keys.sequence_lengths = {2, 65, 9, 0}; }
  SECTION("a fixed split") { problem.split = GENERATE(Split{.num_partitions = 3}, Split{.split_length = 32}); }
  SECTION("strides and offsets") { problem.spacing = GENERATE(Spacing{16, 48}, Spacing{1, 3}); }
  SECTION("a zero latent") { std::fill_n(problem.kv.begin(), 512, 0); }
  check(problem);
}

TEST_CASE("decode writes an fp8 cache through its scale", "[decode]") {
  check(decode_problem({.codec = {.format = RowFormat::fp8, .scale = 0.03F}, .heads = 2, .sequences = ragged_steps}));
}

TEST_CASE("the normed latent is rounded to gamma's type before the product", "[decode]") {
  DecodeProblem problem = decode_problem({.codec = {RowFormat::bf16}, .heads = 1, .sequences = {{3}}});
  problem.norm.gamma_is_bf16 = GENERATE(true, false);
  const Vector expected = upcast(downcast<bfloat16>(problem.expected_row(0)));
  for (const Target& target : targets(problem)) {
    const Vector stored = run(target, problem).cache.row(problem.own_slot(0));
    // The other rule changes about a quarter of the values. Float arithmetic can change only a near-tie.
    CHECK(std::inner_product(stored.begin(), stored.end(), expected.begin(), 0, std::plus{}, std::not_equal_to{}) <= 4);
  }
}

TEST_CASE("a quarter rotation of the first frequency moves x0 to its partner", "[decode]") {
  DecodeProblem problem = decode_problem({.codec = {RowFormat::bf16, 2, 4}, .heads = 1, .sequences = {{0}}});
  problem.half_split = GENERATE(false, true);
  problem.kv = {0, 0, 1, 0, 0, 0};
  std::copy_n(Vector{0, 1, 1, 0}.begin(), 4, problem.freqs_cis.begin());
  const Vector expected = problem.half_split ? Vector{0, 0, 0, 0, 1, 0} : Vector{0, 0, 0, 1, 0, 0};
  for (const Target& target : targets(problem)) CHECK(run(target, problem).cache.row(problem.own_slot(0)) == expected);
}

TEST_CASE("every new token is written before any is attended", "[decode]") {
  DecodeProblem problem = decode_problem({.heads = 2, .slots = 1, .sequences = {{4, 2}}});
  problem.keys.indices = {5, 4};
  problem.keys.causal = GENERATE(true, false);
  std::fill(problem.cache.bytes.begin(), problem.cache.bytes.end(), 0xFF);
  check(problem);
}

// These inputs reach the FP8 rounding exactly. For others, an earlier bfloat16 rounding may change an FP8 value.
TEST_CASE("quantize_activations rounds the inputs of both projections", "[decode]") {
  const int block = GENERATE(64, 128);
  DecodeProblem problem = decode_problem({.codec = {RowFormat::bf16}, .heads = 16, .slots = 4, .sequences = {{10}}},
                                         {.block_rows = block, .block_columns = block});
  SECTION("w_uv, given a lone key, with one group zero and one past 1200") {
    problem.keys.indices = {-1, 3, -1, -1};
    Vector row = problem.cache.row(problem.cache.slot(0, 3));
    std::fill_n(row.begin(), 128, 0);
    for (double& value : row) value *= 256;
    row[300] = 4096;
    problem.cache.set_row(problem.cache.slot(0, 3), row);
  }
  SECTION("w_uk, given values that are alone in their groups") {
    problem.keys.indices = {0, 1, 2, 3};
    for (int key = 0; key < 4; ++key) {
      Vector row(576);
      row[128 * key] = 48;
      problem.cache.set_row(problem.cache.slot(0, key), row);
    }
  }
  check_quantized(problem);
}

TEST_CASE("a token with a position outside the cache or the rotary table gives zeros and a fault", "[decode]") {
  DecodeProblem problem = decode_problem({.heads = 2, .slots = 8, .sequences = {{10}, {64}, {99, 2}, {30}}});
  problem.page_entry(1, 1) = GENERATE(-1, 1 << 20);
  problem.positions = 100;
  problem.freqs_cis.resize(100 * 64);
  for (int slot = 0; slot < 8; ++slot) problem.index(1, slot) = slot;
  problem.index(4, 2) = 31;
  problem.faults = {Fault::none, Fault::unmapped_page, Fault::none, Fault::position_out_of_range,
                    Fault::index_out_of_range};
  check(problem);
}

}  // namespace winnow::test
