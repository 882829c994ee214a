#include <numeric>

#include "runner.hpp"
#include "support/errors.hpp"
#include "support/spaces.hpp"

namespace winnow::test {
namespace {

constexpr Fault none = Fault::none;

/// Catch would print every element of a mismatch.
bool same(const Gathered& actual, const Gathered& expected) { return actual == expected; }

void fill_rows(Gathered& gathered, const Problem& problem, int row, std::uint16_t code) {
  const Ints prefix = problem.indptr();
  for (Codes* half : {&gathered.keys, &gathered.values}) {
    std::fill(half->begin() + prefix[row] * problem.cache.width, half->begin() + prefix[row + 1] * problem.cache.width,
              code);
  }
}

}  // namespace

TEST_ON_EACH_SPACE("the gather gives the oracle's bits for every type, width and page size", "[gather]") {
  const auto codec = GENERATE(bf16_cache, f16_cache, fp8_cache);
  const auto [width, page_size] =
      GENERATE(table<int, int>({{192, 64}, {64, 8}, {128, 128}, {256, 16}, {1, 1}, {75, 5}}));
  CAPTURE(codec.stored.fraction_bits, width, page_size);
  Problem problem({.codec = codec, .width = width, .page_size = page_size});
  CHECK(same(Runner<TestType>::gather(problem), problem.gathered(0)));
  problem.uses_half |= codec.is_fp8();
  CHECK(same(Runner<TestType>::gather(problem, {.has_int64_regions = true, .scales_in_views = true, .group = 1}),
             problem.gathered(1)));
}

TEST_ON_EACH_SPACE("the gather follows strides at any alignment", "[gather]") {
  const Problem problem({.codec = GENERATE(bf16_cache, fp8_cache), .width = 192});
  const Spacing spacing = GENERATE(Spacing{0, 16}, Spacing{1, 0}, Spacing{8, 3});
  CHECK(same(Runner<TestType>::gather(problem, {.spacing = spacing, .group = 1}), problem.gathered(1)));
}

TEST_ON_EACH_SPACE("the gather keeps every 16-bit pattern, and decodes every FP8 value", "[gather]") {
  Problem problem({.codec = GENERATE(bf16_cache, f16_cache, fp8_cache),
                   .positions = {255},
                   .columns = 32,
                   .width = 128,
                   .groups = 1,
                   .sequences = 1});
  std::iota(problem.cache.codes.begin(), problem.cache.codes.end(), 0);
  if (problem.cache.codec.is_fp8()) {
    for (std::uint16_t& code : problem.cache.codes) code = (code + code / 256) % 256;
    problem.uses_half = GENERATE(false, true);
    problem.cache.codec.v_scale = 200;  // Past float16's range for the largest FP8 values.
  }
  CHECK(same(Runner<TestType>::gather(problem), problem.gathered(0)));
}

TEST_ON_EACH_SPACE("FP8 value 0x38 with scale .75 is .75", "[gather]") {
  Problem problem({.codec = {oracle::e4m3, 0.75F, 3}, .positions = {0}, .width = 1});
  std::fill(problem.cache.codes.begin(), problem.cache.codes.end(), 0x38);
  const Gathered gathered = Runner<TestType>::gather(problem);
  CHECK(oracle::bf16.decode(gathered.keys.at(0)) == 0.75);
  CHECK(oracle::bf16.decode(gathered.values.at(0)) == 3);
}

TEST_ON_EACH_SPACE("planned chunks gather every position around each edge", "[gather]") {
  Ints positions(100);
  std::iota(positions.begin(), positions.end(), 0);
  const Problem problem(
      {.positions = positions, .columns = GENERATE(1, 2, 5, 40), .width = 8, .sequences = GENERATE(1, 3)});
  CHECK(same(Runner<TestType>::gather(problem, {.chunk_rows = GENERATE(7, 32, 1000)}), problem.gathered(0)));
}

TEST_ON_EACH_SPACE("the gather neither sorts nor drops repeats, and reads no padding", "[gather]") {
  Problem problem({.positions = {34}, .columns = 7, .groups = 1});
  problem.regions = {1 << 30, -7, 3, 0, 3, 1, 4};
  CHECK(problem.tokens(0, 0)[16] == 24);
  CHECK(same(Runner<TestType>::gather(problem), problem.gathered(0)));
}

TEST_ON_EACH_SPACE("a bad owner, region or page gives zero rows and a fault", "[gather]") {
  Problem problem({.codec = GENERATE(bf16_cache, fp8_cache), .positions = Ints(9, 100), .columns = 13, .sequences = 9});
  problem.owners[0] = -1;
  problem.owners[1] = 9;
  problem.region(2, 0, 4) = -1;
  problem.region(3, 0, 4) = 12;  // Its own, whose last tokens come after the query.
  problem.region(4, 0, 12) = (std::int64_t{1} << 32) + 12;
  problem.cache.block_table[5 * problem.cache.max_pages + 2] = -1;
  problem.cache.block_table[6 * problem.cache.max_pages + 2] = problem.cache.pages;
  problem.positions[7] = 1000;
  problem.region(7, 0, 12) = 125;
  Gathered expected = problem.gathered(0);
  constexpr Fault index = Fault::index_out_of_range;
  constexpr Fault page = Fault::unmapped_page;
  expected.status = statuses({index, index, index, index, index, page, page, page, none});
  CHECK(same(Runner<TestType>::gather(problem, {.has_int64_regions = true}), expected));
  CHECK(same(Runner<TestType>::gather(problem, {.has_int64_regions = true, .chunk_rows = 2}), expected));
}

TEST_ON_EACH_SPACE("a whole region may end at the query, and not one token later", "[gather][region]") {
  Problem problem({.positions = {102, 103}, .columns = 2, .groups = 1});
  problem.region(0, 0, 0) = problem.region(1, 0, 0) = 12;
  const Ints expected = statuses({Fault::index_out_of_range, none});
  CHECK(Runner<TestType>::gather(problem).status == expected);
  CHECK(Runner<TestType>::attend(problem).status == expected);
}

TEST_ON_EACH_SPACE("a row with a bad prefix or position is a fault, and is not written", "[gather]") {
  Problem problem({.positions = {3, 20, 9, 50}, .columns = 2});
  Gathered expected = problem.gathered(0);
  constexpr Fault bad = Fault::bad_offsets;
  Ints cu_kv{100, 104, 117, 127, 138};
  SECTION("a prefix need not start at 0") {}
  SECTION("a length that disagrees") {
    cu_kv[2] = 118;
    expected.status = statuses({none, bad, bad, none});
  }
  SECTION("a row that ends one past the outputs") {
    cu_kv = {0, 4, 17, 28, 39};
    expected.status = statuses({none, none, bad, bad});
  }
  SECTION("rows before and past the outputs") {
    cu_kv = {0, -13, 0, 2147483636, 2147483647};
    expected.status = statuses({bad, bad, bad, bad});
  }
  SECTION("a negative position") {
    problem.positions.push_back(-1);
    problem.owners.push_back(0);
    problem.regions.resize(problem.regions.size() + 4);
    cu_kv.push_back(138);
    expected.status.push_back(static_cast<int>(Fault::position_out_of_range));
  }
  for (int row = 0; row < problem.rows(); ++row) {
    if (expected.status[row] != 0) fill_rows(expected, problem, row, unwritten);
  }
  CHECK(same(Runner<TestType>::gather(problem, {.cu_kv = cu_kv}), expected));
}

TEST_ON_EACH_SPACE("a bad scale in a View gives zero rows and a fault", "[gather]") {
  Problem problem({.codec = fp8_cache, .positions = {3, 20}});
  const Codes zeros(problem.gathered(0).keys.size());
  problem.cache.codec.v_scale = GENERATE(0.0F, -1.0F, NAN, INFINITY);
  CHECK(same(Runner<TestType>::gather(problem, {.scales_in_views = true}),
             {zeros, zeros, statuses({Fault::bad_setting, Fault::bad_setting})}));
}

}  // namespace winnow::test
