// index_keys/bB_sS[_dD] and summaries/bB_sS[_dD], where B sequences have S new tokens each, and
// index_queries/tT_hH[_dD].
#include <winnow/index_cache.hpp>
#include <winnow/prefill_plan.hpp>

#include <cstdlib>

#include "oracle/selection.hpp"
#include "sequences.hpp"
#include "support/numbers.hpp"
#include "synthetic/indexer.hpp"

namespace winnow::perf {
namespace {

using synthetic::index_width;
using test::allocate;
using test::generated;
using test::Normal;
using test::upcast;

void expect_quantized(const std::vector<bfloat16>& values, const oracle::Bytes& codes, float scale) {
  const oracle::ScaledCodes expected = oracle::quantize(upcast(values));
  expect(codes == expected.codes && scale == expected.factors[0], "a quantized row");
}

Measurement time_keys(Bench& bench, const Fields& fields) {
  const Sequences in(bench.variant, fields.get_number(1), fields.get_number(2));
  const int width = fields.get_number(3, index_width);
  const double bytes = in.tokens * (3.0 * width + 4);
  const int sets = bench.get_input_set_count(bytes);
  const auto keys = bench.variant.apply_alignment(generated<Exec, bfloat16>(Normal{1}, sets, in.tokens, width));
  const auto codes = allocate<Exec, std::uint8_t>(sets, in.layout.pages, in.layout.page_size, width);
  const auto scales = allocate<Exec, float>(sets, in.layout.pages, in.layout.page_size);
  const double us = bench.time(sets, [&](int set) {
    append_index_keys(bench.ctx, slice(keys, set), in.batch,
                      IndexCache<>{slice(codes, set), slice(scales, set), in.page_table});
  });
  const int slot = in.slot(in.tokens - 1);
  expect_quantized(read_flat_row(keys, in.tokens - 1), read_flat_row(codes, slot),
                   read_flat_row(scales, slot / in.layout.page_size)[slot % in.layout.page_size]);
  return {us, bytes};
}

Measurement time_queries(Bench& bench, const Fields& fields) {
  const int tokens = fields.get_number(1);
  const int heads = fields.get_number(2);
  const int width = fields.get_number(3, index_width);
  const double bytes = (3.0 * width + 4) * tokens * heads;
  const int sets = bench.get_input_set_count(bytes);
  const auto q = bench.variant.apply_alignment(generated<Exec, bfloat16>(Normal{1}, sets, tokens, heads, width));
  const auto codes = bench.variant.apply_alignment(allocate<Exec, std::uint8_t>(sets, tokens, heads, width));
  const auto scales = allocate<Exec, float>(sets, tokens, heads);
  const double us = bench.time(
      sets, [&](int set) { quantize_index_queries(bench.ctx, slice(q, set), slice(codes, set), slice(scales, set)); });
  const std::int64_t last = std::int64_t{tokens} * heads - 1;
  expect_quantized(read_flat_row(q, last), read_flat_row(codes, last), read_flat_row(scales, tokens - 1).back());
  return {us, bytes};
}

Measurement time_summaries(Bench& bench, const Fields& fields) {
  const Sequences in(bench.variant, fields.get_number(1), fields.get_number(2));
  const int width = fields.get_number(3, index_width);
  const int page_regions = in.layout.page_size / region_tokens;
  if (in.layout.page_size % region_tokens != 0) throw std::invalid_argument("a page must hold whole regions");
  const double bytes = width * ((4 + 1.0 / region_tokens) * in.tokens + 8.0 * Sequences::cached * in.count);
  const int sets = bench.get_input_set_count(bytes);
  const auto keys = bench.variant.apply_alignment(generated<Exec, bfloat16>(Normal{1}, sets, in.tokens, width));
  const auto gates = bench.variant.apply_alignment(generated<Exec, bfloat16>(Normal{2}, sets, in.tokens, width));
  const auto tails = generated<Exec, float>(Normal{3}, sets, in.count, region_tokens, 2 * width);
  const auto codes = allocate<Exec, std::uint8_t>(sets, in.layout.pages, page_regions, width);
  const auto call = [&](int set) {
    summarize_regions(bench.ctx, slice(keys, set), slice(gates, set), in.batch,
                      SummaryCache<>{slice(codes, set), in.page_table}, slice(tails, set));
  };
  const double us = bench.time(sets, call);

  // The first sequence's last whole region, which may start in its tail.
  const int first = ((Sequences::cached + in.new_tokens.first) / region_tokens - 1) * region_tokens;
  oracle::Rows region_keys;
  oracle::Rows region_gates;
  for (int position = first; position < first + region_tokens; ++position) {
    const int token = position - Sequences::cached;
    const oracle::Vector both =
        token < 0 ? upcast(read_flat_row(tails, position))
                  : oracle::join(upcast(read_flat_row(keys, token)), upcast(read_flat_row(gates, token)));
    region_keys.emplace_back(both.begin(), both.begin() + width);
    region_gates.emplace_back(both.begin() + width, both.end());
  }
  call(0);
  const auto are_adjacent = [](int a, int b) { return std::abs(a - b) <= 1; };  // Its sums are in float.
  expect(std::ranges::equal(read_flat_row(codes, in.layout.slot(0, first) / region_tokens),
                            oracle::summarize(region_keys, region_gates), are_adjacent),
         "a summary");
  return {us, bytes};
}

const std::string shape = R"(/b(\d+)_s(\d+)(?:_d(\d+))?)";

const Family keys("index_keys" + shape, {"index_keys/b32_s1", "index_keys/b4_s4096"}, time_keys);
const Family summaries("summaries" + shape, {"summaries/b32_s1", "summaries/b4_s4096"}, time_summaries);
const Family queries(R"(index_queries/t([1-9]\d*)_h([1-9]\d*)(?:_d(\d+))?)",
                     {"index_queries/t32_h64", "index_queries/t2048_h64"}, time_queries);

}  // namespace
}  // namespace winnow::perf
