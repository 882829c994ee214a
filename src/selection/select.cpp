#include <winnow/selection.hpp>

#include "cache/region_layout.hpp"
#include "launch/launch.hpp"
#include "primitives/aligned_copies.hpp"
#include "selection/candidate_blocks.hpp"
#include "selection/forced_candidates.hpp"
#include "selection/scoring.hpp"
#include "selection/top_k.hpp"

namespace winnow {
namespace detail {
namespace {

/// For queries with or without an axis of groups. Each key is a candidate.
template <class Queries, class Cache, class Exec>
Scoring validate_scoring(const Call<Exec>& call, const Queries& queries, const Cache& cache,
                         const RaggedBatch<Exec>& batch, IndexActivation activation) {
  constexpr bool grouped = std::is_same_v<Queries, RegionQueries<Exec>>;
  auto shape = queries.codes.extents();
  const Batch device_batch = validate_batch(call, batch, shape[0]);
  const IndexKeys keys = validate_keys(call, cache, device_batch);
  const std::int64_t groups = grouped ? shape[1] : 1;
  const std::int64_t heads = shape[grouped ? 2 : 1];
  call.in_range("the number of groups", groups, 1, max_index_heads);
  call.in_range("the number of heads", heads, 1, max_index_heads / groups);
  call.in_range("the page table's capacity in keys", keys.codes.table.get_capacity(), 0, max_top_k_row);
  IndexFormat format = queries.codes.template holds<bfloat16>() ? IndexFormat::bf16 : IndexFormat::e4m3;
  if constexpr (!grouped) format = validate_format(call, queries.codes, "queries.block_scales", queries.block_scales);
  call.require(format != IndexFormat::mxfp4 || keys.width % 2 == 0,
               "keys have {} values, expected an even width for MXFP4 queries", keys.width);
  shape.back() = count_codes(format, keys.width);
  call.rows("queries.codes", queries.codes, shape);
  call.in_range("activation", static_cast<int>(activation), 0, static_cast<int>(IndexActivation::identity));
  const int capacity = keys.codes.table.get_capacity();
  const Candidates candidates{device_batch, grouped, capacity, capacity};
  Scoring scoring{{}, {}, static_cast<int>(groups), static_cast<int>(heads), keys, candidates};
  scoring.query_format = format;
  scoring.applies_relu = activation == IndexActivation::relu;
  if constexpr (grouped) {
    call.optional_shape("queries.weights", queries.weights, {shape[0], groups, heads});
    scoring.q = as_const(strided_bytes(queries.codes));
    scoring.weights = strided(queries.weights);
  } else {
    call.optional_shape("queries.weights", queries.weights, {shape[0], heads});
    scoring.q = as_one_group(as_const(strided_bytes(queries.codes)));
    scoring.query_scales = as_one_group(strided(queries.block_scales));
    scoring.weights = as_one_group(strided(queries.weights));
  }
  return scoring;
}

template <class Exec, class Options>
Scoring validate_token_scoring(const Call<Exec>& call, const IndexQueries<Exec>& queries, const IndexCache<Exec>& cache,
                               const RaggedBatch<Exec>& batch, const Options& options) {
  Scoring scoring = validate_scoring(call, queries, cache, batch, options.activation);
  call.in_range("compression_ratio", options.compression_ratio, 1, int32_max);
  scoring.candidates.candidate_tokens = Divisor(options.compression_ratio);
  return scoring;
}

template <class Exec, class Options>
Scoring validate_region_scoring(const Call<Exec>& call, const RegionQueries<Exec>& queries,
                                const RegionKeyCache<Exec>& cache, const RaggedBatch<Exec>& batch,
                                const Options& options) {
  const int region_shift = validate_region_layout(call, options.layout);
  call.in_range("keys", static_cast<int>(options.keys), 0, static_cast<int>(RegionKeys::per_token));
  const bool has_token_keys = options.keys == RegionKeys::per_token;
  call.require(!has_token_keys || !cache.is_summary_cache, "keys is per_token, expected an IndexCache with it");
  const SummaryCache<Exec> summaries{cache.keys.codes, cache.keys.page_table};
  Scoring scoring = cache.is_summary_cache ? validate_scoring(call, queries, summaries, batch, options.activation)
                                           : validate_scoring(call, queries, cache.keys, batch, options.activation);
  Candidates& candidates = scoring.candidates;
  candidates.candidate_tokens = Divisor(options.layout.region_size);
  candidates.position_offset = options.layout.boundary == RegionBoundary::complete_regions ? 1 : 0;
  candidates.key_shift = has_token_keys ? region_shift : 0;
  candidates.limit = candidates.table_capacity >>= candidates.key_shift;
  return scoring;
}

template <class Exec>
Path choose_path(const Call<Exec>& call, [[maybe_unused]] const Scoring& scoring, Path requested) {
  const char* unsupported_reason = "a Hopper GPU and a build for it";
  if constexpr (has_sm90_kernels<Exec>) {
    if (call.device().runs_sm90) unsupported_reason = get_sm90_scoring_unsupported_reason(scoring);
  }
  return selects_sm90(call, requested, unsupported_reason) ? Path::hopper : Path::portable;
}

template <class Exec>
void launch_scoring(const Call<Exec>& call, const Scoring& scoring, [[maybe_unused]] Path path) {
  if constexpr (has_sm90_kernels<Exec>) {
    if (path == Path::hopper) return launch_sm90_scoring(call, scoring);
  }
  launch_portable_scoring(call, scoring);
}

template <class Exec>
void score_all(const Call<Exec>& call, Scoring scoring, const Strided<float, 3>& scores, std::int64_t columns,
               const ScoreOptions<Exec>& options) {
  call.in_range("the length of a row of scores", columns, 0, max_top_k_row);
  const Path path = choose_path(call, scoring, options.path);
  scoring.candidates.limit = min(scoring.candidates.table_capacity, static_cast<int>(columns));
  scoring.end_row = scoring.candidates.batch.rows;
  scoring.scores = scores;
  scoring.padded_columns = options.pad_rows ? static_cast<int>(columns) : 0;
  scoring.faults = call.start(options.status, scoring.end_row);
  if (scoring.end_row > 0) launch_scoring(call, scoring, path);
}

/// The blocks of a two-level selection.
struct BlockSelection {
  int block_size = 1;
  Strided<const std::int32_t, 2> candidates{};  // Optional.
  int candidate_count = -1;                     // Of a row. Negative if they are absent.
  StridedIndexOutput<2> selected{};
  int selected_count = 0;
};

template <class Exec>
BlockSelection validate_blocks(const Call<Exec>& call, const SelectTokensOptions<Exec>& options, std::int64_t rows) {
  const std::int64_t candidate_count = options.candidate_blocks.extent(1);
  const std::int64_t selected_count = options.selected_blocks.extent(1);
  call.in_range("block_size", options.block_size, 1, max_region_size);
  call.in_range("the number of blocks in a row", max(candidate_count, selected_count), 0, max_top_k_row);
  call.optional_shape("candidate_blocks", options.candidate_blocks, {rows, candidate_count});
  if (options.selected_blocks) call.rows("selected_blocks", options.selected_blocks, {rows, selected_count});
  return {options.block_size, call.as_int32(options.candidate_blocks, {.fault = Fault::index_out_of_range}),
          options.candidate_blocks ? static_cast<int>(candidate_count) : -1, make_index_output(options.selected_blocks),
          static_cast<int>(selected_count)};
}

/// The partition of the rows into passes whose scores fit in the workspace.
struct Passes {
  std::int64_t list_stride;   // In floats.
  std::int64_t block_stride;  // After a row's lists: its count of blocks, and from float 32 on, their scores.
  std::size_t row_bytes;
  int rows;  // Of one pass.
  int count;

  Passes(const Checks& checks, const Scoring& scoring, const BlockSelection& blocks, std::size_t max_bytes)
      : list_stride(round_up(max(scoring.candidates.limit, 1), 32)),
        block_stride(
            blocks.selected_count > 0 ? 32 + round_up(ceil_div(scoring.candidates.limit, blocks.block_size), 32) : 0),
        row_bytes(sizeof(float) * (list_stride * scoring.groups + block_stride)) {
    checks.require(max_bytes >= row_bytes, "max_workspace_bytes is {}, expected at least the {} of one token's scores",
                   max_bytes, row_bytes);
    const int row_count = scoring.candidates.batch.rows;
    const int fitting = static_cast<int>(min<std::size_t>(max_bytes / row_bytes, int32_max));
    const int block = fitting >= 8 ? 8 : 1;  // The scoring kernels take whole blocks of tokens.
    count = ceil_div(row_count, fitting / block * block);
    rows = count <= 1 ? row_count : round_up(ceil_div(row_count, count), block);
  }
};

/// Only the sm90 kernel needs aligned queries. Their copy takes at most half of what one token's scores leave free.
AlignedCopies align_queries(Arena& workspace, Scoring& scoring, const Device& device, Path requested,
                            bool selects_blocks, std::size_t max_bytes) {
  const std::int64_t rows = scoring.candidates.batch.rows;
  const std::size_t bytes = rows * scoring.heads * scoring.keys.width;
  const std::size_t score_bytes = sizeof(float) * (selects_blocks ? 2 : 1) * (scoring.candidates.limit + 64);
  AlignedCopies copies;
  if (device.runs_sm90 && requested == Path::automatic && has_sm90_operands(scoring) && scoring.keys.width % 16 == 0 &&
      2 * bytes + score_bytes <= min<std::size_t>(max_bytes, int32_max)) {
    copies.replace_input(workspace, scoring.q, {rows, 1, scoring.heads, scoring.keys.width});
  }
  return copies;
}

template <class Exec>
std::pair<SelectionPlan, Passes> plan_call(const Call<Exec>& call, Scoring scoring, const BlockSelection& blocks,
                                           Path requested, std::size_t max_bytes) {
  Arena counter;
  align_queries(counter, scoring, call.device(), requested, blocks.selected_count > 0, max_bytes);
  const Path path = choose_path(call, scoring, requested);
  const Passes passes(call, scoring, blocks, max_bytes - counter.bytes());
  return {{path, passes.count, call.input_bytes() + counter.bytes() + passes.rows * passes.row_bytes}, passes};
}

/// Writes the top blocks of the rows of one pass.
template <class Exec>
void select_blocks(const Call<Exec>& call, const ScoreBlocks& pass, int rows, std::int64_t list_stride,
                   const BlockSelection& blocks) {
  float* first = pass.scores.at(0, 0, list_stride);
  const Strided<std::int32_t, 1> counts{reinterpret_cast<std::int32_t*>(first), {pass.scores.stride[0]}};
  const Strided<float, 2> maxima{first + 32, {pass.scores.stride[0], 1}};
  launch(call, "winnow::block_maxima", {std::int64_t{rows} * pass.get_row_teams()},
         BlockMaximaKernel{pass, maxima, counts});
  StridedIndexOutput<2> selected = blocks.selected;
  selected.low_words.data = selected.low_words.at(pass.first_row);
  launch_top_k<float>(call, {.scores = as_one_group(as_const(as_bytes(maxima))),
                             .rows = rows,
                             .size = pass.count_blocks(pass.candidates.limit),
                             .k = blocks.selected_count,
                             .indices = as_one_group(selected),
                             .lengths = as_const(counts)});
}

/// The caller sets the k and the outputs of `top_k`.
template <class Exec>
void select_in_passes(const Call<Exec>& call, Scoring scoring, TopK top_k, ForcedCounts forced,
                      const BlockSelection& blocks, Path requested, std::size_t max_bytes, const Status<Exec>& status) {
  const int rows = scoring.candidates.batch.rows;
  const auto [plan, passes] = plan_call(call, scoring, blocks, requested, max_bytes);
  Arena workspace = call.workspace(plan.workspace_bytes - call.input_bytes());
  const AlignedCopies copies =
      align_queries(workspace, scoring, call.device(), requested, blocks.selected_count > 0, max_bytes);
  scoring.scores = {workspace.allocate<float>(0),
                    {passes.list_stride * scoring.groups + passes.block_stride, passes.list_stride, 1}};
  scoring.precedes_top_k = true;
  scoring.ranks_nan_lowest = scoring.candidates.are_regions;
  scoring.faults = call.start(status, rows);
  top_k.scores = as_const(as_bytes(scoring.scores));
  top_k.groups = scoring.groups;
  top_k.size = scoring.candidates.limit;
  top_k.candidates = scoring.candidates;
  copies.copy_inputs(call);
  while (scoring.end_row < rows) {
    top_k.first_row = scoring.first_row = scoring.end_row;
    top_k.rows = min(passes.rows, rows - scoring.first_row);
    scoring.end_row += top_k.rows;
    launch_scoring(call, scoring, plan.path);
    const ScoreBlocks pass{scoring.candidates, scoring.scores, scoring.first_row, Divisor(blocks.block_size)};
    if (blocks.candidate_count >= 0) {
      launch(call, "winnow::mask_blocks",
             {std::int64_t{top_k.rows} * pass.get_row_teams(), MaskBlocksKernel::scratch_bytes},
             MaskBlocksKernel{pass, blocks.candidates, blocks.candidate_count, scoring.faults});
    }
    if (forced.initial_count + forced.local_count > 0) {
      launch(call, "winnow::force_candidates", {top_k.rows},
             ForceCandidatesKernel{forced, scoring.candidates, scoring.scores, scoring.first_row, scoring.groups});
    }
    launch_top_k<float>(call, top_k);
    if (blocks.selected_count > 0) select_blocks(call, pass, top_k.rows, passes.list_stride, blocks);
  }
}

}  // namespace
}  // namespace detail

using namespace detail;

template <class Exec>
void index_scores(Context<Exec>& ctx, const IndexQueries<Exec>& queries, const IndexCache<Exec>& cache,
                  const RaggedBatch<Exec>& batch, Tensor<Exec, 2, float> scores, const ScoreOptions<Exec>& options) {
  const Call call(ctx, "index_scores", options.enable_pdl);
  const Scoring scoring = validate_token_scoring(call, queries, cache, batch, options);
  call.rows("scores", scores, {queries.codes.extent(0), scores.extent(1)});
  score_all(call, scoring, as_one_group(strided(scores)), scores.extent(1), options);
}

template <class Exec>
void region_scores(Context<Exec>& ctx, const RegionQueries<Exec>& queries,
                   const std::type_identity_t<RegionKeyCache<Exec>>& cache, const RaggedBatch<Exec>& batch,
                   Tensor<Exec, 3, float> scores, const ScoreOptions<Exec>& options) {
  const Call call(ctx, "region_scores", options.enable_pdl);
  call.in_range("compression_ratio", options.compression_ratio, 1, 1);
  const Scoring scoring = validate_region_scoring(call, queries, cache, batch, options);
  call.rows("scores", scores, {queries.codes.extent(0), scoring.groups, scores.extent(2)});
  score_all(call, scoring, strided(scores), scores.extent(2), options);
}

template <class Exec>
void select_tokens(Context<Exec>& ctx, const IndexQueries<Exec>& queries, const IndexCache<Exec>& cache,
                   const RaggedBatch<Exec>& batch, IndexOutput<Exec, 2> indices,
                   const SelectTokensOptions<Exec>& options) {
  const Call call(ctx, "select_tokens", options.enable_pdl);
  const Scoring scoring = validate_token_scoring(call, queries, cache, batch, options);
  const std::int64_t rows = queries.codes.extent(0);
  const std::int64_t k = indices.extent(1);
  call.in_range("k", k, 0, max_top_k_row);
  call.rows("indices", indices, {rows, k});
  call.optional_shape("values", options.values, {rows, k});
  call.optional_shape("counts", options.counts, {rows});
  const TopK top_k{.k = static_cast<int>(k),
                   .indices = as_one_group(make_index_output(indices)),
                   .values = strided(options.values),
                   .counts = make_index_output(options.counts)};
  const ForcedCounts forced = validate_forced_counts(call, options.initial_count, options.local_count, top_k.k);
  select_in_passes(call, scoring, top_k, forced, validate_blocks(call, options, rows), options.path,
                   options.max_workspace_bytes, options.status);
}

template <class Exec>
SelectionPlan plan_select_tokens(Context<Exec>& ctx, const IndexQueries<Exec>& queries, const IndexCache<Exec>& cache,
                                 const RaggedBatch<Exec>& batch, const SelectTokensOptions<Exec>& options) {
  const Call call(ctx, "plan_select_tokens", PlanOnly{});
  const Scoring scoring = validate_token_scoring(call, queries, cache, batch, options);
  return plan_call(call, scoring, validate_blocks(call, options, queries.codes.extent(0)), options.path,
                   options.max_workspace_bytes)
      .first;
}

template <class Exec>
void select_regions(Context<Exec>& ctx, const RegionQueries<Exec>& queries,
                    const std::type_identity_t<RegionKeyCache<Exec>>& cache, const RaggedBatch<Exec>& batch,
                    IndexOutput<Exec, 3> regions, const SelectRegionsOptions<Exec>& options) {
  const Call call(ctx, "select_regions", options.enable_pdl);
  const Scoring scoring = validate_region_scoring(call, queries, cache, batch, options);
  call.in_range("the number of regions in a row", regions.extent(2), 1, max_top_k_row);
  call.rows("regions", regions, {queries.codes.extent(0), scoring.groups, regions.extent(2)});
  const TopK top_k{.k = static_cast<int>(regions.extent(2)) - 1, .indices = make_index_output(regions)};
  const ForcedCounts forced = validate_forced_counts(call, options.initial_count, options.local_count, top_k.k);
  select_in_passes(call, scoring, top_k, forced, {}, options.path, options.max_workspace_bytes, options.status);
}

template <class Exec>
SelectionPlan plan_select_regions(Context<Exec>& ctx, const RegionQueries<Exec>& queries,
                                  const std::type_identity_t<RegionKeyCache<Exec>>& cache,
                                  const RaggedBatch<Exec>& batch, const SelectRegionsOptions<Exec>& options) {
  const Call call(ctx, "plan_select_regions", PlanOnly{});
  const Scoring scoring = validate_region_scoring(call, queries, cache, batch, options);
  return plan_call(call, scoring, {}, options.path, options.max_workspace_bytes).first;
}

WINNOW_INSTANTIATE(index_scores)
WINNOW_INSTANTIATE(region_scores)
WINNOW_INSTANTIATE(select_tokens)
WINNOW_INSTANTIATE(plan_select_tokens)
WINNOW_INSTANTIATE(select_regions)
WINNOW_INSTANTIATE(plan_select_regions)

}  // namespace winnow
