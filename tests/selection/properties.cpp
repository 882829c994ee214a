// Random calls of the scoring and selection ops.
#include <cmath>

#include "checks.hpp"
#include "support/batches.hpp"
#include "support/errors.hpp"
#include "support/spaces.hpp"

namespace winnow::test {
namespace {

/// Small integers keep every sum exact. Otherwise the terms of a row's only candidate may cancel, and leave an error
/// that is large beside its score.
void make_exact(CaseGenerator& draw, Problem& problem) {
  Bytes integers;
  for (int value = -7; value <= 7; ++value) integers.push_back(oracle::e4m3.encode(value));
  std::minstd_rand random(draw.word());
  for (Bytes* codes : {&problem.codes, &problem.q}) {
    for (std::uint8_t& code : *codes) code = code == 0x7F ? code : integers[random() % integers.size()];
  }
  for (double& weight : problem.weights) weight = problem.has_weights ? draw.between(-8, 8) / 8.0 : 1;
}

Problem generate_problem(CaseGenerator& draw, bool uses_regions) {
  const int groups = uses_regions ? draw.size(4) : 0;
  const int heads =
      draw.sample_bool(0.4) && groups <= 1 ? draw.one_of({16, 64}) : draw.size(max_index_heads / std::max(groups, 1));
  const int width = draw.one_of({128, 16 * draw.size(16), draw.size(max_index_width)});
  const int keys = std::min(1000, 3000000 / ((heads * std::max(groups, 1) + 8) * (width + 16)));
  const oracle::RegionRule rule{1 << draw.between(0, 7), draw.sample_bool(0.5)};
  const bool has_token_keys = uses_regions && draw.sample_bool(0.4);
  Problem problem({.batch = generate_batch(draw, 5, uses_regions && !has_token_keys ? rule.size * keys : keys,
                                           draw.one_of({4, 12, 20})),
                   .groups = groups,
                   .heads = heads,
                   .width = width,
                   .page_keys = draw.sample_bool(0.7) ? 8 * draw.size(16) : draw.size(70),
                   .padding_rows = draw.between(0, 2),
                   .ratio = uses_regions ? 1 : draw.one_of({1, 1, 2, 4, 7}),
                   .rule = rule,
                   .has_token_keys = has_token_keys,
                   .has_summary_cache = !has_token_keys && draw.sample_bool(0.3),
                   .has_bfloat16_keys = draw.sample_bool(0.2),
                   .has_bfloat16_queries = draw.sample_bool(0.2),
                   .has_weights = draw.sample_bool(0.9),
                   .applies_relu = draw.sample_bool(0.7)});
  make_exact(draw, problem);
  if (draw.sample_bool(0.1)) draw.any(problem.codes) = 0xFF;
  if (draw.sample_bool(0.15)) corrupt_page_table(draw, problem.page_table, problem.pages);
  if (draw.sample_bool(0.2)) corrupt_batch(draw, problem.batch, problem.rows);
  return problem;
}

int count_blocks(const Problem& problem, int row) {
  return (std::min(problem.candidates(row), problem.get_capacity()) + problem.block_size - 1) / problem.block_size;
}

void generate_blocks(CaseGenerator& draw, Problem& problem) {
  problem.block_size = draw.one_of({8, draw.size(20)});
  if (draw.sample_bool(0.3)) problem.selected_block_count = draw.size(40);
  const int columns = draw.sample_bool(0.3) ? draw.size(40) : 0;
  for (int i = 0; i < problem.rows * columns; ++i) {
    problem.candidate_blocks.push_back(
        draw.between(-1, count_blocks(problem, i / columns) - (draw.sample_bool(0.9) ? 1 : 0)));
  }
}

Ints get_expected_status(const Problem& problem, int columns) {
  std::vector<Fault> faults;
  for (int row = 0; row < problem.rows; ++row) {
    const int candidates = problem.candidates(row);
    const int sequence = problem.batch.place(row).value_or(oracle::Place{}).sequence;
    Fault fault = candidates > columns ? Fault::index_out_of_range : placement_fault(problem.batch, row);
    if (candidates > problem.get_capacity()) fault = Fault::unmapped_page;
    for (int key = 0; key < std::min(candidates, columns) * problem.get_candidate_keys(); ++key) {
      if (problem.slot(sequence, key) < 0) fault = Fault::unmapped_page;
    }
    const int block_columns = static_cast<int>(problem.candidate_blocks.size()) / problem.rows;
    for (int i = row * block_columns; candidates > 0 && i < (row + 1) * block_columns; ++i) {
      if (problem.candidate_blocks[i] >= count_blocks(problem, row)) fault = std::max(fault, Fault::index_out_of_range);
    }
    faults.push_back(fault);
  }
  return statuses(faults);
}

/// The portable path, and the automatic one where that may differ.
template <class Exec>
std::vector<Path> get_paths(const Problem& problem) {
  if (problem.groups <= 1 && Context<Exec>().supports(Path::hopper)) return {Path::portable, Path::automatic};
  return {Path::portable};
}

void check_scoring(CaseGenerator& draw, bool uses_regions) {
  const Problem problem = generate_problem(draw, uses_regions);
  const int columns =
      draw.sample_bool(0.2) ? draw.size(problem.get_capacity()) : problem.get_capacity() + draw.between(0, 9);
  const Spacing spacing = draw.spacing();
  on_each_space([&]<class Exec>(const Exec& /*space*/) {
    for (const Path path : get_paths<Exec>(problem)) {
      CAPTURE(name(path));
      const ScoreResult scored = Runner<Exec>::score(problem, columns, {spacing, path});
      check_scores(problem, scored.scores);
      CHECK(scored.status == get_expected_status(problem, columns));
    }
  });
}

void check_selection(CaseGenerator& draw, bool uses_regions) {
  Problem problem = generate_problem(draw, uses_regions);
  const int k = draw.size(problem.get_capacity() + 5) - (uses_regions ? 1 : 0);
  if (draw.sample_bool(0.3)) problem.initial_count = draw.between(0, k);
  if (draw.sample_bool(0.3)) problem.local_count = draw.between(0, k - problem.initial_count);
  if (!uses_regions) generate_blocks(draw, problem);
  const int list_count = problem.lists() + (problem.selected_block_count > 0 ? 1 : 0);
  const std::size_t row_bytes = sizeof(float) * list_count * (problem.get_capacity() + 63);
  const std::size_t workspace = draw.sample_bool(0.5) ? default_selection_workspace : row_bytes * draw.size(20);
  const Spacing spacing = draw.spacing();
  const auto check_result = uses_regions ? check_regions : check_tokens;
  on_each_space([&]<class Exec>(const Exec& /*space*/) {
    for (const Path path : get_paths<Exec>(problem)) {
      CAPTURE(name(path));
      const SelectionResult selected = Runner<Exec>::select(problem, k, {spacing, path, workspace});
      if (selected.plan.path == Path::hopper) note_target("hopper");
      check_result(problem, selected, k);
      CHECK(selected.status == get_expected_status(problem, problem.get_capacity()));
    }
  });
}

}  // namespace

PROPERTY("index_scores") { check_scoring(draw, false); }

PROPERTY("region_scores") { check_scoring(draw, true); }

PROPERTY("select_tokens") { check_selection(draw, false); }

TEST_ON_EACH_SPACE("select_tokens masks and selects blocks of a row that several teams share", "[select]") {
  Problem problem({.batch = {{0, 2}, {20000}}, .heads = 2, .width = 16, .page_keys = 256});
  problem.selected_block_count = 3;
  problem.candidate_blocks = {2048, 5, 1023, 1024, 2500, -1, 2047, 0, 1500, 1500};
  check_tokens(problem, Runner<TestType>::select(problem, 30), 30);
}

PROPERTY("select_regions") { check_selection(draw, true); }

}  // namespace winnow::test
