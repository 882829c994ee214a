// Random calls of append_kv, the gather with its planners, expand_regions and region attention.
#include <winnow/prefill.hpp>

#include <numeric>

#include "runner.hpp"
#include "support/batches.hpp"
#include "support/errors.hpp"
#include "support/spaces.hpp"
#include "support/two_sm_scope.hpp"

namespace winnow::test {
namespace {

oracle::RegionRule sample_rule(CaseGenerator& draw) {
  return {draw.sample_bool(0.3) ? 8 : 1 << draw.between(0, 7), draw.sample_bool(0.5)};
}

Ints sample_region_counts(CaseGenerator& draw, int rows, int columns) {
  Ints counts(draw.sample_bool(0.25) ? rows : 0);
  for (int& count : counts) count = draw.between(-1, columns + 1);
  return counts;
}

Sizes sample_sizes(CaseGenerator& draw) {
  return {.codec = draw.one_of({bf16_cache, f16_cache, fp8_cache}),
          .columns = draw.size(50),
          .width = draw.one_of({64, 128, 192, 16 * draw.size(16), draw.size(300)}),
          .page_size = draw.sample_bool(0.75) ? 8 * draw.size(8) : draw.size(40),
          .groups = draw.size(3),
          .heads = 1,
          .sequences = draw.size(3),
          .seed = static_cast<unsigned>(draw.word()),
          .rule = sample_rule(draw)};
}

RunOptions sample_options(CaseGenerator& draw) {
  return {
      .spacing = draw.spacing(), .has_int64_regions = draw.sample_bool(0.5), .scales_in_views = draw.sample_bool(0.5)};
}

void sample_type_and_faults(CaseGenerator& draw, Problem& problem, const Sizes& sizes, int context) {
  problem.uses_half |= sizes.codec.is_fp8() && draw.sample_bool(0.5);
  problem.has_shared_selection = draw.sample_bool(0.3);
  problem.region_counts = sample_region_counts(draw, problem.rows(), problem.columns);
  if (draw.sample_bool(0.15)) corrupt_page_table(draw, problem.cache.block_table, problem.cache.pages);
  const int bad_owner = draw.index_outside(sizes.sequences);
  if (draw.sample_bool(0.1)) draw.any(problem.owners) = bad_owner;
  const int last_region = context / sizes.rule.size;
  const int any_region = draw.one_of({draw.index_outside(last_region + 1), draw.between(0, last_region)});
  if (draw.sample_bool(0.3)) draw.any(problem.regions) = any_region;
  if (problem.rows() > 1 && draw.sample_bool(0.1)) problem.positions.back() = -draw.size(1 << 30);
}

Problem sample_problem(CaseGenerator& draw, int max_head_count) {
  Sizes sizes = sample_sizes(draw);
  sizes.heads = draw.size(max_head_count);
  sizes.columns = draw.size(400 / sizes.rule.size + 2);
  sizes.positions.resize(draw.size(6));
  const int context = draw.size(60000 / (sizes.width + 64));
  for (int& position : sizes.positions) position = draw.between(0, context);
  Problem problem(sizes);
  sample_type_and_faults(draw, problem, sizes, context);
  return problem;
}

/// Over the groups from `first` up to `end`.
Ints expected_status(const Problem& problem, int first, int end) {
  const std::int64_t sequences = std::ssize(problem.cache.block_table) / problem.cache.max_pages;
  std::vector<Fault> faults(problem.rows(), Fault::none);
  for (int row = 0; row < problem.rows(); ++row) {
    const int owner = problem.owners[row];
    for (int group = first; group < end; ++group) {
      for (const int token : problem.tokens(row, group)) {
        if (problem.cache.offset(owner, group, token) >= 0) continue;
        faults[row] = std::max(faults[row], token >= 0 ? Fault::unmapped_page : Fault::index_out_of_range);
      }
    }
    if (owner < 0 || owner >= sequences) faults[row] = Fault::index_out_of_range;
    if (problem.positions[row] < 0) faults[row] = Fault::position_out_of_range;
  }
  return statuses(faults);
}

void check_attention(CaseGenerator& draw, const Problem& problem, RunOptions options) {
  options.float_output = draw.sample_bool(0.3);
  const oracle::Bound bound = oracle::bound_for_width(problem.cache.width);
  on_each_space([&]<class Exec>(const Exec& /*space*/) {
    const Attended actual = Runner<Exec>::attend(problem, options);
    CHECK_THAT(problem.find_bound_violation(actual, bound), Catch::Matchers::Equals(""));
    CHECK(actual.status == expected_status(problem, 0, problem.cache.groups));
  });
}

}  // namespace

PROPERTY("append_kv") {
  Sizes sizes = sample_sizes(draw);
  oracle::Batch batch = generate_batch(draw, 5, 40, 20);
  sizes.sequences = batch.sequences();
  sizes.positions = {draw.between(20, 60)};
  oracle::KvCache cache = Problem(sizes).cache;
  const int tokens = batch.offsets.back() + draw.between(0, 2);
  if (draw.sample_bool(0.2)) corrupt_page_table(draw, cache.block_table, cache.pages);
  if (draw.sample_bool(0.25)) corrupt_batch(draw, batch, tokens);
  RunOptions options = sample_options(draw);
  options.appended = draw.one_of({Real::f32, Real::bf16, Real::f16});
  oracle::Vector keys(std::size_t{1} * tokens * cache.groups * cache.width);
  for (double& key : keys) key = rounded(draw.between(-100000, 100000) * 0x1p-16, options.appended);
  const oracle::Vector values(keys.rbegin(), keys.rend());

  const Codes expected = appended(cache, batch, keys, values);
  std::vector<Fault> faults(tokens);
  for (int token = 0; token < tokens; ++token) {
    const auto place = batch.place(token);
    faults[token] = write_fault(batch, token, place && cache.offset(place->sequence, 0, place->position) >= 0);
  }
  on_each_space([&]<class Exec>(const Exec& /*space*/) {
    oracle::KvCache written = cache;
    CHECK(Runner<Exec>::append(written, batch, keys, values, options) == statuses(faults));
    CHECK((written.codes == expected));
  });
}

PROPERTY("gather_prefill_kv, make_indptr and make_prefill_chunks") {
  const Problem problem = sample_problem(draw, 1);
  RunOptions options = sample_options(draw);
  options.group = draw.between(0, problem.cache.groups - 1);
  if (problem.positions.back() >= 0 && problem.region_counts.empty()) {
    options.chunk_rows = draw.sample_bool(0.5) ? draw.size(7) : 0;
    CHECK(to_vector(make_indptr(problem.positions, problem.columns, make_layout(problem.rule))) == problem.indptr());
  }
  const Gathered expected = problem.gathered(options.group);
  on_each_space([&]<class Exec>(const Exec& /*space*/) {
    const Gathered actual = Runner<Exec>::gather(problem, options);
    CHECK((actual.keys == expected.keys && actual.values == expected.values));
    CHECK(actual.status == expected_status(problem, options.group, options.group + 1));
  });
}

PROPERTY("expand_regions") {
  const oracle::RegionRule rule = sample_rule(draw);
  oracle::Batch batch = generate_batch(draw, 5, draw.size(3000), 12);
  const int tokens = batch.offsets.back() + draw.between(1, 2);
  const int columns = draw.size(600 / rule.size);
  const int index_count = rule.size * columns - (rule.selects_complete_regions ? 1 : 0) + draw.between(0, 3);
  if (draw.sample_bool(0.2)) corrupt_batch(draw, batch, tokens);
  const Ints region_counts = sample_region_counts(draw, tokens, columns);
  std::vector<std::int64_t> regions;
  Ints expected;
  Ints lengths;
  std::vector<Fault> faults;
  for (int token = 0; token < tokens; ++token) {
    const auto location = batch.place(token);
    const int position = location ? location->position : -1;
    const int own = rule.get_own_region(std::max(position, 0));
    for (int i = 1; i < columns; ++i) regions.push_back(draw.between(0, std::max(own - 1, 0)));
    regions.push_back(own);
    if (draw.sample_bool(0.1)) regions.end()[-draw.between(1, columns)] = draw.index_outside(own);
    const int count = region_counts.empty() ? columns : std::clamp(region_counts[token], 1, columns);
    const Ints positions = oracle::region_positions(std::span(regions).last(count), position, rule);
    expected.insert(expected.end(), positions.begin(), positions.end());
    expected.resize((token + 1) * index_count, -1);
    lengths.push_back(static_cast<int>(positions.size()));
    faults.push_back(std::ranges::count(positions, -1) > 0 ? Fault::index_out_of_range : placement_fault(batch, token));
  }
  const Spacing spacing = draw.spacing();
  on_each_space([&]<class Exec>(const Exec& /*space*/) {
    Context<Exec> ctx;
    GuardedArguments<Exec> guard(spacing);
    const auto indices = guard.output(99, tokens, index_count);
    const auto counts = guard.output(99, tokens);
    const auto status = guard.output(99, tokens);
    ExpandRegionsOptions<Exec> options{.counts = counts, .status = status};
    if (!region_counts.empty()) options.region_counts = guard(region_counts);
    expand_regions(ctx, guard(regions, tokens, 1, columns), {guard(batch.offsets), guard(batch.cache_lengths)},
                   make_layout(rule), indices, options);
    CHECK(indices.read() == expected);
    CHECK(counts.read() == lengths);
    CHECK(status.read() == statuses(faults));
  });
}

PROPERTY("region_attention") {
  const Problem problem = sample_problem(draw, 40);
  RunOptions options = sample_options(draw);
  options.num_partitions = draw.sample_bool(0.5) ? 0 : draw.size(9);
  check_attention(draw, problem, options);
}

PROPERTY("region_attention with overlapping regions") {
  const TwoSmScope scope;
  Sizes sizes = sample_sizes(draw);
  sizes.codec = draw.one_of({bf16_cache, f16_cache});
  sizes.width = draw.one_of({80, 128, 192, 256});
  sizes.rule.size = draw.one_of({4, 8, 8, 16, 32, 128});
  sizes.page_size = 8 * draw.size(8);
  sizes.columns = draw.between(min_sharing_columns, 50) * 8 / sizes.rule.size;
  sizes.heads = draw.size(16);
  sizes.groups = draw.size(2);
  sizes.positions.resize(min_sharing_rows / sizes.groups + draw.between(0, 5));
  const int context = draw.size(draw.one_of({400, 2000}));
  std::iota(sizes.positions.begin(), sizes.positions.end(), context);
  Problem problem(sizes);
  for (int row = 0; row < problem.rows(); ++row) problem.owners[row] = row * sizes.sequences / problem.rows();
  problem.correlate_regions(draw.one_of({0, 1, 8, sizes.columns}));
  sample_type_and_faults(draw, problem, sizes, context);
  check_attention(draw, problem, sample_options(draw));
}

}  // namespace winnow::test
