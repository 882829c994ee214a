#include <cmath>
#include <cstring>

#include "checks.hpp"

namespace winnow::test {
namespace {

const std::vector<Sequence> ragged{{0, 3}, {62, 5}, {9, 0}, {127, 1}};

}  // namespace

TEST_CASE("rows have their documented sizes", "[cache]") {
  CHECK(row_bytes(CacheFormat::fp8) == 576);
  CHECK(row_bytes(CacheFormat::fp8_scaled) == 656);
  CHECK(row_bytes(CacheFormat::bf16) == 1152);
}

TEST_CASE("append writes the oracle's bytes and no others, and read decodes them", "[cache]") {
  FOR_EACH_FORMAT(codec);
  const int page_size = GENERATE(1, 7, 64);
  CacheProblem problem =
      cache_problem({.codec = codec, .page_size = page_size, .sequences = ragged, .padding_rows = 2});
  check(problem);

  problem.float_rows = true;
  for (double& value : problem.rows) value = static_cast<float>(value * 1.001);
  check(problem);
}

TEST_CASE("the cache takes other widths, strides and alignments", "[cache]") {
  FOR_EACH_FORMAT(usual);
  const auto [latent, rotary] = GENERATE(table<int, int>({{512, 64}, {256, 0}, {200, 10}, {3, 2}}));
  CAPTURE(latent, rotary);
  CacheProblem problem = cache_problem({.codec = {usual.format, latent, rotary}, .sequences = ragged});
  problem.spacing = GENERATE(Spacing{}, Spacing{1, 3});
  check(problem);
}

TEST_CASE("an fp8 cache divides by its scale", "[cache]") {
  check(cache_problem({.codec = {.format = RowFormat::fp8, .scale = GENERATE(0.75, 0x1p-5, 0.013F)}}));
}

TEST_CASE("the scale of fp8_scaled is the smallest power of two that fits", "[cache]") {
  CacheProblem problem = cache_problem({.sequences = {{0}}});
  problem.float_rows = true;
  problem.rows.assign(576, 0);
  problem.rows[0] = 448;
  problem.rows[128] = -std::nextafter(448.0F, 500.0F);
  problem.rows[256] = 7;
  for (const Target& target : back_ends()) {
    const oracle::Cache cache = run(target, problem).cache;
    std::vector<float> scales(4);
    std::memcpy(scales.data(), &cache.bytes[cache.byte_offset(problem.own_slot(0)) + 512], 4 * sizeof(float));
    CHECK(scales == std::vector{1.0F, 2.0F, 0x1p-6F, 0x1p-13F});
  }
}

TEST_CASE("a row of zeros comes back as zeros", "[cache]") {
  FOR_EACH_FORMAT(codec);
  CacheProblem problem = cache_problem({.codec = codec, .sequences = {{5}}});
  problem.rows.assign(codec.width(), 0);
  for (const Target& target : back_ends()) CHECK(same(run(target, problem).output, problem.rows));
}

TEST_CASE("a token without a page is a fault, and the others are stored", "[cache]") {
  CacheProblem problem = cache_problem({.sequences = {{10}, {63, 2}, {70}, {127}}});
  problem.page_entry(1, 1) = -1;
  problem.page_entry(2, 1) = problem.cache.pages;
  problem.batch = {{0, 1, 3, 4, 5}, {10, 63, 70, 128}};
  problem.faults = {Fault::none, Fault::none, Fault::unmapped_page, Fault::unmapped_page, Fault::unmapped_page};
  check(problem);
}

TEST_CASE("a negative length is a fault", "[cache]") {
  CacheProblem problem = cache_problem({.sequences = {{10}, {20}}});
  problem.batch = {{0, 1, 2}, {-5, 20}};
  problem.faults = {Fault::position_out_of_range, Fault::none};
  check(problem);
}

TEST_CASE("bad offsets are a fault and nothing is written", "[cache]") {
  CacheProblem problem = cache_problem({.sequences = {{10}, {20}}});
  problem.batch = {GENERATE(Ints{0, 2, 1}, Ints{0, 1, 3}, Ints{-1, 1, 2}, Ints{1, 1, 2}), {10, 20}};
  for (const Target& target : back_ends()) {
    const Outcome outcome = run(target, problem, Report::by_status);
    CHECK(outcome.status == std::vector(2, Fault::bad_offsets));
    CHECK(same(outcome.cache.bytes, problem.cache.bytes));
    CHECK(same(outcome.output, Vector(2 * 576)));
  }
}

TEST_CASE("append rounds to nearest even, saturates and keeps NaN", "[cache]") {
  CacheProblem problem = cache_problem({.codec = {RowFormat::fp8}, .sequences = {{5}}});
  std::copy_n(Vector{272, 288, 1000, NAN}.begin(), 4, problem.rows.begin());
  for (const Target& target : back_ends()) {
    const oracle::Cache cache = run(target, problem).cache;
    const auto row = cache.bytes.begin() + cache.byte_offset(problem.own_slot(0));
    CHECK(Ints(row, row + 4) == Ints{0x78, 0x79, 0x7E, 0x7F});
  }
}

}  // namespace winnow::test
