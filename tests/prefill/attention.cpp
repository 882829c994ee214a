#include <cmath>

#include "runner.hpp"
#include "support/errors.hpp"
#include "support/spaces.hpp"
#include "support/two_sm_scope.hpp"

namespace winnow::test {
namespace {

template <class Exec>
void check_against_oracle(const Problem& problem, const RunOptions& options = {}) {
  const Attended actual = Runner<Exec>::attend(problem, options);
  CHECK(problem.find_bound_violation(actual) == "");  // NOLINT(readability-container-size-empty): this shows the text.
  CHECK(actual.status == Ints(problem.rows()));
}

bool same_bits(const Attended& a, const Attended& b) {
  return a.state.out == b.state.out && a.state.lse == b.state.lse;
}

/// Every key and every value becomes one repeated number.
void fill_cache(Problem& problem, double key, double value) {
  const int width = problem.cache.width;
  const Codes row = problem.cache.codec.encode(oracle::Vector(width, key), oracle::Vector(width, value));
  for (std::size_t i = 0; i < problem.cache.codes.size(); ++i) problem.cache.codes[i] = row[i % row.size()];
}

}  // namespace

TEST_ON_EACH_SPACE("region attention matches the oracle for every type and width", "[region]") {
  const auto codec = GENERATE(bf16_cache, f16_cache, fp8_cache);
  const int width = GENERATE(64, 128, 192, 256, 16, 80, 200, 3, 300);
  CAPTURE(codec.stored.fraction_bits, width);
  Problem problem({.codec = codec, .positions = {0, 7, 8, 100, 301}, .width = width});
  check_against_oracle<TestType>(problem, {.num_partitions = 1});
  problem.uses_half |= codec.is_fp8();
  check_against_oracle<TestType>(problem, {.has_int64_regions = true, .scales_in_views = true, .float_output = true});
}

TEST_ON_EACH_SPACE("region attention takes any heads and page size", "[region]") {
  const auto [heads, page_size] =
      GENERATE(table<int, int>({{1, 8}, {4, 128}, {8, 24}, {24, 64}, {40, 16}, {65, 1}, {16, 12}}));
  CAPTURE(heads, page_size);
  check_against_oracle<TestType>(
      Problem({.codec = GENERATE(bf16_cache, fp8_cache), .page_size = page_size, .groups = 3, .heads = heads}));
}

TEST_ON_EACH_SPACE("region attention matches the oracle at the model's sizes, however it is split", "[region]") {
  const Problem problem({.codec = GENERATE(bf16_cache, fp8_cache),
                         .positions = {5000, 4095, 1029},
                         .columns = 513,
                         .width = 192,
                         .page_size = 64,
                         .groups = 1,
                         .sequences = 1});
  check_against_oracle<TestType>(problem, {.num_partitions = GENERATE(0, 1, 3, 300)});
}

TEST_ON_EACH_SPACE("rows that share regions count a repeat twice, and do not read each other's NaN", "[region]") {
  const TwoSmScope scope;
  Problem problem({.codec = bf16_cache,
                   .positions = Ints(min_sharing_rows, 2500),
                   .columns = GENERATE(int{min_sharing_columns}, 150),
                   .width = 128,
                   .groups = 1,
                   .heads = 2,
                   .sequences = 1});
  problem.correlate_regions(5);
  problem.region(5, 0, 3) = problem.region(5, 0, 4);
  const Attended finite = Runner<TestType>::attend(problem);
  CHECK(problem.find_bound_violation(finite).empty());

  // Of the first four rows, only row 0 selects this region.
  const auto position = static_cast<int>(8 * problem.region(0, 0, problem.columns - 2));
  std::fill_n(problem.cache.codes.begin() + problem.cache.offset(0, 0, position), 2 * problem.cache.width, 0x7FC0);
  const oracle::Vector poisoned = Runner<TestType>::attend(problem).state.out;
  const int row_size = problem.heads * problem.cache.width;
  CHECK(std::isnan(poisoned[0]));
  CHECK(std::equal(&poisoned[row_size], &poisoned[4 * row_size], &finite.state.out[row_size]));
}

TEST_ON_EACH_SPACE("region attention takes a few rows more than fill the device", "[region]") {
  Ints positions(GENERATE(3, 137));
  for (int row = 0; row < std::ssize(positions); ++row) positions[row] = 200 + 3 * row;
  check_against_oracle<TestType>(Problem(
      {.positions = positions, .columns = 40, .width = 16, .groups = positions.size() > 3 ? 2 : 1, .heads = 3}));
}

TEST_ON_EACH_SPACE("region attention follows strides at any alignment", "[region]") {
  const Problem problem({.codec = GENERATE(f16_cache, fp8_cache)});
  check_against_oracle<TestType>(
      problem, {.spacing = GENERATE(Spacing{0, 16}, Spacing{1, 0}, Spacing{8, 3}), .num_partitions = GENERATE(1, 2)});
}

TEST_ON_EACH_SPACE("region attention meets the cosine bound for peaked softmaxes and extreme sizes", "[region]") {
  Problem problem({.codec = GENERATE(bf16_cache, fp8_cache), .positions = {900, 1000}, .columns = 100, .width = 128});
  SECTION("peaked") { problem.scale *= 100; }
  SECTION("a negative scale") { problem.scale *= -10; }
  SECTION("queries outside float16's range") {
    const double factor = GENERATE(0x1p40, 0x1p-40);
    for (double& value : problem.q) value *= factor;
    problem.scale /= static_cast<float>(factor);
  }
  SECTION("large and small values") {
    const float factor = GENERATE(1024.0F, 1 / 1024.0F);
    oracle::KvCache& cache = problem.cache;
    if (cache.codec.is_fp8()) cache.codec.v_scale *= factor;
    for (std::size_t i = 0; i < cache.codes.size() && !cache.codec.is_fp8(); ++i) {
      if (i / cache.width % 2 == 1) cache.codes[i] = oracle::bf16.encode(oracle::bf16.decode(cache.codes[i]) * factor);
    }
  }
  CHECK(oracle::cosine_distance(Runner<TestType>::attend(problem).state.out, problem.attended().state.out) <=
        oracle::max_cosine_distance);
}

TEST_ON_EACH_SPACE("bytes of tokens that are not chosen never reach the result", "[region]") {
  Problem problem({.codec = GENERATE(bf16_cache, fp8_cache), .columns = 6, .width = GENERATE(48, 192)});
  const Attended clean = Runner<TestType>::attend(problem, {.num_partitions = 2});
  Codes poisoned(problem.cache.codes.size(), problem.cache.codec.is_fp8() ? 0xFF : 0xFFFF);
  for (int i = 0; i < problem.rows() * problem.cache.groups; ++i) {
    const int row = i / problem.cache.groups;
    const int group = i % problem.cache.groups;
    for (const int token : problem.tokens(row, group)) {
      const std::int64_t start = problem.cache.offset(problem.owners[row], group, token);
      std::copy_n(&problem.cache.codes[start], 2 * problem.cache.width, &poisoned[start]);
    }
  }
  problem.cache.codes = poisoned;
  CHECK(same_bits(Runner<TestType>::attend(problem, {.num_partitions = 2}), clean));
}

TEST_ON_EACH_SPACE("with a fixed split, a row's bits do not depend on the other rows", "[region]") {
  Problem problem({.codec = fp8_cache, .positions = {700, 30, 500}, .columns = 60});
  Attended first = Runner<TestType>::attend(problem, {.num_partitions = 3});
  first.state.out.resize(first.state.out.size() / 3);
  first.state.lse.resize(first.state.lse.size() / 3);
  problem.owners.resize(1);
  problem.positions.resize(1);
  problem.regions.resize(problem.regions.size() / 3);
  problem.q.resize(problem.q.size() / 3);
  CHECK(same_bits(Runner<TestType>::attend(problem, {.num_partitions = 3}), first));
}

TEST_ON_EACH_SPACE("one key with a score of -524288 has all the weight", "[region]") {
  Problem problem({.codec = GENERATE(bf16_cache, fp8_unscaled), .positions = {0}});
  fill_cache(problem, -128, 1);
  problem.q.assign(problem.q.size(), 64);
  problem.scale = 1;
  const Attended result = Runner<TestType>::attend(problem, {.num_partitions = GENERATE(1, 2)});
  CHECK(result.state.out == oracle::Vector(problem.q.size(), 1));
  CHECK_THAT(result.state.lse[0], WithinRel(-524288.0, 1e-6));
}

TEST_ON_EACH_SPACE("four scores of zero give an lse of ln 4", "[region]") {
  Problem problem({.codec = GENERATE(bf16_cache, fp8_cache), .positions = {3}});
  problem.q.assign(problem.q.size(), 0);
  CHECK_THAT(Runner<TestType>::attend(problem).state.lse[0], WithinAbs(1.386294, 1e-6));
}

TEST_ON_EACH_SPACE("region attention skips bad owners, regions and pages, and reports them", "[region]") {
  Problem problem({.codec = GENERATE(bf16_cache, fp8_cache), .positions = Ints(7, 100), .columns = 13, .sequences = 7});
  problem.owners[0] = 7;
  problem.region(1, 1, 4) = -1;
  problem.region(2, 0, 0) = std::int64_t{1} << 61;
  problem.region(3, 0, 4) = 13;
  problem.cache.block_table[4 * problem.cache.max_pages + 6] = problem.cache.pages;
  problem.positions[5] = -9;
  const Attended actual =
      Runner<TestType>::attend(problem, {.has_int64_regions = true, .num_partitions = GENERATE(1, 3)});
  CHECK(problem.find_bound_violation(actual) == "");  // NOLINT(readability-container-size-empty)
  CHECK(actual.state.lse[0] == oracle::minus_infinity);
  constexpr Fault index = Fault::index_out_of_range;
  CHECK(actual.status ==
        statuses({index, index, index, index, Fault::unmapped_page, Fault::position_out_of_range, Fault::none}));
}

TEST_ON_EACH_SPACE("region attention gives zeros and a fault for a bad scale in a View", "[region]") {
  Problem problem({.codec = fp8_unscaled, .positions = {50}});
  problem.cache.codec = GENERATE(oracle::KvCodec{oracle::e4m3, NAN, 1}, oracle::KvCodec{oracle::e4m3, 1, INFINITY});
  const Attended actual = Runner<TestType>::attend(problem, {.scales_in_views = true});
  CHECK(actual.state.out == oracle::Vector(problem.q.size(), 0));
  CHECK(actual.status == statuses({Fault::bad_setting}));
}

}  // namespace winnow::test
