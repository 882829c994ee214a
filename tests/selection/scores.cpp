#include <winnow/prefill_plan.hpp>

#include <cmath>
#include <numeric>

#include "checks.hpp"
#include "support/errors.hpp"
#include "support/spaces.hpp"

namespace winnow::test {
namespace {

const oracle::Batch decode{{0, 1, 2, 2, 3}, {700, 0, 50, 127}};
const oracle::Batch drafts{{0, 2, 5, 6}, {255, 300, 9}};
const oracle::Batch long_drafts{{0, 4, 7, 12}, {255, 700, 9}};
const oracle::Batch prefill{{0, 21, 21, 22, 33}, {0, 40, 380, 250}};

template <class Exec>
std::vector<Path> get_supported_paths() {
  if (Context<Exec>{}.supports(Path::hopper)) return {Path::portable, Path::hopper};
  return {Path::portable};
}

oracle::Batch make_decode_batch(int sequences) {
  oracle::Batch batch{Ints(sequences + 1), {}};
  std::iota(batch.offsets.begin(), batch.offsets.end(), 0);
  for (int b = 0; b < sequences; ++b) batch.cache_lengths.push_back(b * 37 % 150);
  return batch;
}

}  // namespace

TEST_ON_EACH_SPACE("index_scores matches the oracle on every path", "[scores]") {
  const Problem problem(
      GENERATE(Sizes{decode}, Sizes{drafts}, Sizes{.batch = prefill, .padding_rows = 2}, Sizes{long_drafts},
               Sizes{.batch = long_drafts, .heads = 32}, Sizes{.batch = prefill, .heads = 32, .page_keys = 16},
               Sizes{.batch = drafts, .heads = 5, .width = 48, .page_keys = 24},
               Sizes{.batch = {{0, 9}, {9000}}, .heads = 2, .width = 16, .page_keys = 256},
               Sizes{.batch = make_decode_batch(150), .heads = 3, .width = 32, .page_keys = 8},
               Sizes{.batch = decode, .page_keys = 1}, Sizes{.batch = drafts, .heads = 9, .width = 80, .page_keys = 5},
               Sizes{.batch = prefill, .page_keys = 12}));
  for (const Path path : get_supported_paths<TestType>()) {
    CAPTURE(name(path), problem.rows, problem.heads);
    const ScoreResult scored = Runner<TestType>::score(problem, problem.get_capacity() + 3, {{16, 16}, path});
    check_scores(problem, scored.scores);
    CHECK(scored.status == Ints(problem.rows));
  }
}

TEST_ON_EACH_SPACE("index_scores pads rows that are much wider than their contexts", "[scores]") {
  const Problem problem({.batch = {{0, 1, 3}, {20000, 100}}, .heads = 2, .width = 16, .page_keys = 256});
  for (const Path path : get_supported_paths<TestType>()) {
    check_scores(problem, Runner<TestType>::score(problem, 50001, {.path = path}).scores);
  }
}

TEST_ON_EACH_SPACE("without pad_rows, index_scores leaves the rest of each row alone", "[scores]") {
  const Problem problem({.batch = drafts, .padding_rows = 1});
  for (const Path path : get_supported_paths<TestType>()) {
    Vector expected = Runner<TestType>::score(problem, 400, {.path = path}).scores;
    std::ranges::replace_if(expected, [](double score) { return std::isnan(score); }, poison_score);
    CHECK((Runner<TestType>::score(problem, 400, {.path = path, .pad_rows = false}).scores == expected));
  }
}

TEST_ON_EACH_SPACE("index_scores sees the lengths that the preceding kernel writes", "[scores]") {
  const Problem problem({.batch = decode, .page_keys = GENERATE(64, 3)});
  const Ints earlier_lengths = GENERATE(Ints{0, 0, 0, 0}, Ints{700, 0, 50, 126});
  check_scores(problem, Runner<TestType>::score_with_late_lengths(problem, earlier_lengths).scores);
}

TEST_ON_EACH_SPACE("scores take any sizes and alignment, and groups of heads", "[scores]") {
  const Problem problem(GENERATE(Sizes{.batch = drafts, .heads = 128, .width = 256, .page_keys = 1},
                                 Sizes{.batch = prefill, .heads = 7, .width = 21, .page_keys = 5},
                                 Sizes{.batch = prefill, .groups = 4, .heads = 4, .width = 256, .page_keys = 2}));
  check_scores(problem, Runner<TestType>::score(problem, problem.get_capacity(), {{1, 3}}).scores);
}

TEST_ON_EACH_SPACE("keys that have no positive dot product score exactly zero, and tie to the lower index",
                   "[scores]") {
  Problem problem({{{0, 6}, {200}}});
  for (std::uint8_t& code : problem.codes) code |= 0x80;
  for (std::uint8_t& code : problem.q) code &= 0x7F;
  for (const Path path : get_supported_paths<TestType>()) {
    const SelectionResult selected = Runner<TestType>::select(problem, 3, {.path = path});
    CHECK(get_slice(selected.indices, 5, 3) == Ints{0, 1, 2});
    CHECK(selected.values == Vector(18));
  }
}

TEST_ON_EACH_SPACE("select_tokens selects the top k, in one pass or in many", "[select]") {
  const Problem problem({.batch = GENERATE(decode, drafts, prefill), .heads = 40, .padding_rows = 1});
  for (const Path path : get_supported_paths<TestType>()) {
    const SelectionResult whole = Runner<TestType>::select(problem, 100, {.path = path});
    check_tokens(problem, whole, 100);
    CHECK((whole.plan.path == path && whole.plan.passes == 1));
    const std::size_t bytes = whole.plan.workspace_bytes / 3;
    const SelectionResult multi_pass =
        Runner<TestType>::select(problem, 100, {.path = path, .max_workspace_bytes = bytes});
    CHECK((multi_pass.plan.workspace_bytes <= bytes && multi_pass.plan.passes >= 3));
    CHECK((multi_pass.indices == whole.indices));
  }
}

TEST_ON_EACH_SPACE("select_tokens takes a batch with a large page table", "[select]") {
  const Problem problem(
      {.batch = {{0, 1, 7, 9}, {1 << 18, 90, 20000}}, .heads = 1, .width = 16, .page_keys = 4096, .padding_rows = 2});
  check_tokens(problem, Runner<TestType>::select(problem, 100), 100);
}

TEST_ON_EACH_SPACE("a NaN key is never selected, and an unmapped page is a fault of the tokens that see it",
                   "[select]") {
  Problem problem({.batch = {{0, 10, 12, 14}, {123, 70, 10}}, .heads = 8, .page_keys = GENERATE(64, 4)});
  problem.codes[problem.slot(0, 5) * problem.width + 77] = 0xFF;
  std::fill(problem.page_table.begin() + 128 / problem.page_keys, problem.page_table.begin() + problem.max_pages,
            GENERATE(-1, 1 << 20));
  problem.page_table[2 * problem.max_pages + 64 / problem.page_keys] = -1;  // Not a candidate of any token.
  Ints expected(14);
  std::fill_n(expected.begin() + 5, 5, static_cast<int>(Fault::unmapped_page));
  for (const Path path : get_supported_paths<TestType>()) {
    const SelectionResult selected = Runner<TestType>::select(problem, 130, {.path = path});
    check_tokens(problem, selected, 130);
    CHECK(selected.counts[9] == 127);
    CHECK(selected.status == expected);
  }
}

TEST_ON_EACH_SPACE("lengths past the cache or the scores, and bad batches, are faults", "[select]") {
  for (const Path path : get_supported_paths<TestType>()) {
    Problem problem({.batch = {{0, 2, 3}, {61, 20}}, .heads = 8});
    const ScoreResult truncated = Runner<TestType>::score(problem, 62, {.path = path});
    check_scores(problem, truncated.scores);
    CHECK(truncated.status == statuses({Fault::none, Fault::index_out_of_range, Fault::none}));

    problem.batch.cache_lengths = {63, -1};
    SelectionResult selected = Runner<TestType>::select(problem, 4, {.path = path});
    CHECK(selected.status == statuses({Fault::none, Fault::unmapped_page, Fault::position_out_of_range}));
    CHECK(selected.counts == Ints{4, 4, 0});

    problem.batch = {{0, 4, 3}, {0, 0}};
    selected = Runner<TestType>::select(problem, 4, {.path = path});
    CHECK(selected.status == Ints(3, static_cast<int>(Fault::bad_offsets)));
    CHECK(selected.indices == Ints(12, -1));

    problem.batch = {{0, 3, 2}, {10, 0}};  // The first sequence's own offsets are valid.
    const ScoreResult padded = Runner<TestType>::score(problem, 62, {.path = path});
    CHECK(padded.status == Ints(3, static_cast<int>(Fault::bad_offsets)));
    CHECK(std::ranges::all_of(padded.scores, [](double score) { return std::isnan(score); }));
  }
}

TEST_ON_EACH_SPACE("select_regions gives rows of the lengths that make_indptr plans", "[select]") {
  const Problem problem({.batch = prefill, .groups = 4, .heads = 4, .width = 256, .page_keys = 8, .padding_rows = 1});
  const int k = GENERATE(0, 2, 40);
  const SelectionResult selected =
      Runner<TestType>::select(problem, k, {.spacing = {1, 1}, .max_workspace_bytes = 10000});
  check_regions(problem, selected, k);
  for (int row = 0; row < problem.rows - 1; ++row) {
    const int position = problem.batch.place(row).value_or(oracle::Place{}).position;
    const Ints regions = get_slice(selected.indices, 4 * row, k + 1);
    const auto earlier = k - std::count(regions.begin(), regions.end(), -1);
    REQUIRE(8 * earlier + position % 8 + 1 == make_indptr(Ints{position}, k + 1)[1]);
  }
}

TEST_ON_EACH_SPACE("select_regions ranks NaN lowest, and keeps its count", "[select]") {
  Problem problem({.batch = {{0, 1}, {42}}, .groups = 1, .heads = 4, .width = 16, .page_keys = 2});
  for (const int region : {0, 2, 3}) problem.codes[problem.slot(0, region) * problem.width] = 0x7F;
  CHECK(Runner<TestType>::select(problem, 2).indices == Ints{1, 4, 5});
  CHECK(Runner<TestType>::select(problem, 3).indices == Ints{0, 1, 4, 5});
}

}  // namespace winnow::test
