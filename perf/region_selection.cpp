// select_regions/SHAPE and region_scores/SHAPE, where SHAPE is bB_sS[_cC][_gG][_hH][_dD][_nN]. The queries are the
// last S tokens of B sequences of C.
#include <winnow/prefill_plan.hpp>
#include <winnow/selection.hpp>

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "oracle/selection.hpp"
#include "sequences.hpp"
#include "support/numbers.hpp"

namespace winnow::perf {
namespace {

using test::generated;
using test::Normal;

template <class View>
oracle::Bytes read_codes(const View& view) {
  const std::vector<char> bytes = test::to_vector(test::bytes_of(view));
  return {bytes.begin(), bytes.end()};
}

Measurement time_regions(Bench& bench, const Fields& fields) {
  const bool selects = fields.groups[1] == "select_regions";
  const int tokens = fields.get_number(3);
  const int context = fields.get_number(4, 65536);
  const int groups = fields.get_number(5, 4);
  const int heads = fields.get_number(6, 4);
  const int width = fields.get_number(7, 128);
  const int columns = selects ? fields.get_number(8, 513) : context / region_tokens;
  const Sequences pages(bench.variant, fields.get_number(2), context);
  const Lengths& lengths = pages.new_tokens;
  const int page_regions = pages.layout.page_size / region_tokens;
  if (tokens < 1 || tokens > lengths.others || pages.layout.page_size % region_tokens != 0) {
    throw std::invalid_argument("every sequence must hold its tokens, and a page whole regions");
  }
  const int rows = pages.count * tokens;
  const double keys = 1.0 * pages.tokens / region_tokens;
  const double bytes = keys * width + 1.0 * rows * groups * (heads * (width + 4.0) + 4.0 * columns);
  const int sets = bench.get_input_set_count(bytes);
  const auto summaries = generated<Exec, float8_e4m3>(Normal{1}, sets, pages.layout.pages, page_regions, width);
  const auto codes =
      bench.variant.apply_alignment(generated<Exec, float8_e4m3>(Normal{2, 128}, sets, rows, groups, heads, width));
  const auto weights = generated<Exec, float>(Normal{3, 1e-3F}, sets, rows, groups, heads);
  const auto regions =
      bench.variant.apply_alignment(test::allocate<Exec, std::int32_t>(selects ? sets : 0, rows, groups, columns));
  const auto scores =
      bench.variant.apply_alignment(test::allocate<Exec, float>(selects ? 0 : sets, rows, groups, columns));
  const RaggedBatch<> batch{
      test::to_view<Exec>(Lengths{tokens, tokens}.offsets(pages.count)),
      test::to_view<Exec>(Lengths{lengths.first - tokens, lengths.others - tokens}.all(pages.count))};
  const double us = bench.time(sets, [&](int set) {
    const RegionQueries<> queries{slice(codes, set), slice(weights, set)};
    const SummaryCache<> cache{slice(summaries, set), pages.page_table};
    if (selects) return select_regions(bench.ctx, queries, cache, batch, slice(regions, set));
    region_scores(bench.ctx, queries, cache, batch, slice(scores, set));
  });

  // The first group of the first sequence's last token.
  const int row = (tokens - 1) * groups;
  const int candidate_count = (context - 1) / region_tokens;
  oracle::ScaledCodes candidates{{}, oracle::Vector(candidate_count, 1)};
  for (int entry = 0; entry * page_regions < candidate_count; ++entry) {
    const oracle::Bytes page = read_codes(slice(slice(summaries, 0), pages.layout.page_table[entry]));
    candidates.codes.insert(candidates.codes.end(), page.begin(), page.end());
  }
  candidates.codes.resize(std::size_t{1} * candidate_count * width);
  const oracle::Vector expected = oracle::index_scores(
      {read_codes(slice(slice(slice(codes, 0), tokens - 1), 0)), test::upcast(read_flat_row(weights, row))},
      candidates);
  if (selects) {
    oracle::Ints selected = read_flat_row(regions, row);
    selected.pop_back();
    std::stable_partition(selected.begin(), selected.end(), [](int region) { return region >= 0; });
    expect(oracle::find_selection_error(expected, selected).empty(), "a choice");
  } else {
    const double tolerance = oracle::get_score_tolerance(expected);
    const auto close = [&](double exact, float actual) { return std::abs(actual - exact) <= tolerance; };
    expect(std::equal(expected.begin(), expected.end(), read_flat_row(scores, row).begin(), close), "a score");
  }
  const double pairs = tokens * (keys - pages.count * (tokens - 1.0) / 2 / region_tokens);
  return {us, bytes, 2 * pairs * groups * heads * width};
}

const Family regions(
    R"((select_regions|region_scores)/b(\d+)_s(\d+)(?:_c(\d+))?(?:_g(\d+))?(?:_h(\d+))?(?:_d(\d+))?(?:_n(\d+))?)",
    on_gpu ? Names{"select_regions/b32_s1", "select_regions/b1_s2048"} : Names{"select_regions/b32_s1"}, time_regions);

}  // namespace
}  // namespace winnow::perf
