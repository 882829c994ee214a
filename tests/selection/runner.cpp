#include "runner.hpp"

#include "core/backend.hpp"
#include "support/workspace.hpp"

namespace winnow::test {
namespace {

constexpr std::uint8_t huge_score_byte = 0x7E;  // Top-k would ignore a stale NaN.

template <class Exec>
struct Inputs {
  const Problem& p;
  GuardedArguments<Exec> guard;
  Context<Exec> ctx{};
  RaggedBatch<Exec> batch{guard(p.batch.offsets), guard(p.batch.cache_lengths)};
  GuardedTensor<Exec, std::uint8_t, 3> codes = guard(p.codes, p.pages, p.page_keys, p.width);
  GuardedTensor<Exec, float, 2> scales = guard(downcast<float>(p.scales), p.pages, p.page_keys);
  GuardedTensor<Exec, std::int32_t, 2> table = guard(p.page_table, p.batch.sequences(), p.max_pages);
  GuardedTensor<Exec, std::int32_t, 1> status = guard.output(poison, p.rows);

  Inputs(const Problem& problem, Spacing spacing) : p(problem), guard(spacing) {}

  IndexCache<Exec> token_cache() {
    if (!p.has_bfloat16_keys) return {codes, scales, table};
    return {make_codes(p.codes, true, p.pages, p.page_keys, p.width), {}, table};
  }
  SummaryCache<Exec> summary_cache() { return {token_cache().codes, table}; }
  RegionKeyCache<Exec> region_cache() {
    return p.has_summary_cache ? RegionKeyCache<Exec>(summary_cache()) : RegionKeyCache<Exec>(token_cache());
  }
  RegionQueries<Exec> region_queries() { return make_queries<RegionQueries<Exec>>(p.rows, p.groups, p.heads); }
  IndexQueries<Exec> token_queries() { return make_queries<IndexQueries<Exec>>(p.rows, p.heads); }

  /// Returns `options` with the problem's activation, and its layout if they have one.
  template <class Options>
  Options add_scoring_options(Options options) const {
    options.activation = p.applies_relu ? IndexActivation::relu : IndexActivation::identity;
    if constexpr (requires { options.layout; }) {
      options.layout = {
          p.rule.size, p.rule.selects_complete_regions ? RegionBoundary::complete_regions : RegionBoundary::own_region};
      options.keys = p.has_token_keys ? RegionKeys::per_token : RegionKeys::per_region;
    }
    return options;
  }

 private:
  template <class... Extents>
  IndexCodes<Exec, sizeof...(Extents)> make_codes(const Bytes& bytes, bool is_bfloat16, Extents... extents) {
    if (!is_bfloat16) return guard(bytes, extents...);
    std::vector<bfloat16> values;
    for (const std::uint8_t code : bytes) values.emplace_back(static_cast<float>(float8_e4m3::from_bits(code)));
    return guard(values, extents...);
  }

  template <class Queries, class... Extents>
  Queries make_queries(Extents... extents) {
    Queries queries{make_codes(p.q, p.has_bfloat16_queries, extents..., p.width)};
    if (p.has_weights) queries.weights = guard(downcast<float>(p.weights), extents...);
    return queries;
  }
};

/// Releases the next kernel of a dependent launch, and copies the lengths a millisecond later.
template <class Exec>
struct LateCopy {
  Array<Exec, std::int32_t> target;
  Array<Exec, std::int32_t> source;

  KOKKOS_FUNCTION void operator()(int i) const {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
    cudaTriggerProgrammaticLaunchCompletion();
    for (int microseconds = 0; microseconds < 1000; ++microseconds) __nanosleep(1000);
#endif
    target(i) = source(i);
  }
};

}  // namespace

template <class Exec>
ScoreResult Runner<Exec>::score_with_late_lengths(const Problem& problem, const Ints& earlier_lengths) {
  Inputs<Exec> in(problem, {});
  const LateCopy<Exec> copy{to_view<Exec>(earlier_lengths), to_view<Exec>(problem.batch.cache_lengths)};
  const auto queries = in.token_queries();
  const auto scores = in.guard.output(poison_score, problem.rows, problem.get_capacity());
  in.batch.cache_lengths = copy.target;
  index_scores(in.ctx, queries, in.token_cache(), in.batch, scores);  // Loads the kernels.
  Kokkos::parallel_for(Kokkos::RangePolicy<Exec>(in.ctx.exec(), 0, problem.batch.sequences()), copy);
  index_scores(in.ctx, queries, in.token_cache(), in.batch, scores);
  in.ctx.check();
  return {upcast(scores.read()), {}};
}

template <class Exec>
SelectionResult Runner<Exec>::top_k(const Vector& scores, const Ints& lengths, int k, Real type, Spacing spacing,
                                    bool sort_by_value) {
  GuardedArguments<Exec> guard(spacing);
  Context<Exec> ctx;
  const std::int64_t rows = std::ssize(lengths);
  const auto indices = guard.output(poison, rows, k);
  const auto values = guard.output(poison_score, rows, k);
  const auto counts = guard.output(poison, rows);
  top_k_indices(ctx, guard.reals(scores, type, rows, std::ssize(scores) / rows), indices,
                {.lengths = guard(lengths), .values = values, .counts = counts, .sort_by_value = sort_by_value});
  ctx.check();
  return {indices.read(), upcast(values.read()), counts.read()};
}

template <class Exec>
ScoreResult Runner<Exec>::score(const Problem& problem, int columns, const RunOptions& options) {
  Inputs<Exec> in(problem, options.spacing);
  const auto call_options = in.add_scoring_options(ScoreOptions<Exec>{
      .path = options.path, .status = in.status, .pad_rows = options.pad_rows, .compression_ratio = problem.ratio});
  if (problem.groups > 0) {
    const auto scores = in.guard.output(poison_score, problem.rows, problem.groups, columns);
    region_scores(in.ctx, in.region_queries(), in.region_cache(), in.batch, scores, call_options);
    return {upcast(scores.read()), in.status.read()};
  }
  const auto scores = in.guard.output(poison_score, problem.rows, columns);
  index_scores(in.ctx, in.token_queries(), in.token_cache(), in.batch, scores, call_options);
  return {upcast(scores.read()), in.status.read()};
}

template <class Exec>
SelectionResult Runner<Exec>::select(const Problem& problem, int k, const RunOptions& options) {
  Inputs<Exec> in(problem, options.spacing);
  SelectionResult selected;
  if (problem.groups > 0) {
    const auto queries = in.region_queries();
    const auto regions = in.guard.output(poison, problem.rows, problem.groups, k + 1);
    const auto call_options =
        in.add_scoring_options(SelectRegionsOptions<Exec>{.max_workspace_bytes = options.max_workspace_bytes,
                                                          .status = in.status,
                                                          .initial_count = problem.initial_count,
                                                          .local_count = problem.local_count,
                                                          .path = options.path});
    selected.plan = plan_select_regions(in.ctx, queries, in.region_cache(), in.batch, call_options);
    poison_workspace(in.ctx, selected.plan.workspace_bytes, huge_score_byte);
    select_regions(in.ctx, queries, in.region_cache(), in.batch, regions, call_options);
    selected.indices = regions.read();
  } else {
    const auto queries = in.token_queries();
    const auto indices = in.guard.output(poison, problem.rows, k);
    const auto values = in.guard.output(poison_score, problem.rows, k);
    const auto counts = in.guard.output(poison, problem.rows);
    auto call_options = in.add_scoring_options(SelectTokensOptions<Exec>{counts,
                                                                         values,
                                                                         options.max_workspace_bytes,
                                                                         options.path,
                                                                         true,
                                                                         in.status,
                                                                         problem.ratio,
                                                                         {},
                                                                         problem.initial_count,
                                                                         problem.local_count});
    const auto blocks = in.guard.output(poison, problem.rows, problem.selected_block_count);
    call_options.block_size = problem.block_size;
    if (problem.selected_block_count > 0) call_options.selected_blocks = blocks;
    if (!problem.candidate_blocks.empty()) {
      call_options.candidate_blocks =
          in.guard(problem.candidate_blocks, problem.rows, problem.candidate_blocks.size() / problem.rows);
    }
    const SelectionPlan plan = plan_select_tokens(in.ctx, queries, in.token_cache(), in.batch, call_options);
    poison_workspace(in.ctx, plan.workspace_bytes, huge_score_byte);
    select_tokens(in.ctx, queries, in.token_cache(), in.batch, indices, call_options);
    selected = {indices.read(), upcast(values.read()), counts.read(), {}, plan, blocks.read()};
  }
  selected.status = in.status.read();
  CHECK(in.ctx.workspace_bytes() == selected.plan.workspace_bytes);
  return selected;
}

template <class Exec>
Ints Runner<Exec>::append(Problem& problem, const Vector& keys, const RunOptions& options) {
  Inputs<Exec> in(problem, options.spacing);
  append_index_keys(in.ctx, in.guard.reals(keys, options.type, problem.rows, problem.width), in.batch, in.token_cache(),
                    {.status = in.status});
  problem.codes = in.codes.read();
  problem.scales = upcast(in.scales.read());
  return in.status.read();
}

template <class Exec>
Ints Runner<Exec>::append_bfloat16(const Problem& problem, const Vector& keys, Vector& stored,
                                   const RunOptions& options) {
  Inputs<Exec> in(problem, options.spacing);
  const auto values = in.guard.output(bfloat16(0), problem.pages, problem.page_keys, problem.width);
  append_index_keys(in.ctx, in.guard.reals(keys, options.type, problem.rows, problem.width), in.batch,
                    {values, {}, in.table}, {.status = in.status});
  stored = upcast(values.read());
  return in.status.read();
}

template <class Exec>
Ints Runner<Exec>::summarize(Problem& problem, const Vector& keys, const Vector& gates, std::vector<float>& tails,
                             const RunOptions& options) {
  Inputs<Exec> in(problem, options.spacing);
  const auto guarded_tails = in.guard(tails, problem.batch.sequences(), 8, 2 * problem.width);
  const Real other_type = options.type == Real::f32 ? Real::bf16 : Real::f32;
  summarize_regions(in.ctx, in.guard.reals(keys, options.type, problem.rows, problem.width),
                    in.guard.reals(gates, other_type, problem.rows, problem.width), in.batch, in.summary_cache(),
                    guarded_tails, {.status = in.status});
  problem.codes = in.codes.read();
  tails = guarded_tails.read();
  return in.status.read();
}

template <class Exec>
oracle::ScaledCodes Runner<Exec>::quantize(const Vector& q, const Vector& weights, int heads, int width,
                                           const RunOptions& options) {
  GuardedArguments<Exec> guard(options.spacing);
  Context<Exec> ctx;
  const std::int64_t tokens = std::ssize(q) / heads / width;
  const auto codes = guard.output(std::uint8_t{0x7F}, tokens, heads, width);
  const auto scales = guard(downcast<float>(weights.empty() ? Vector(tokens * heads, poison) : weights), tokens, heads);
  QuantizeOptions<Exec> call_options;
  if (!weights.empty()) call_options.weights = scales;
  quantize_index_queries(ctx, guard.reals(q, options.type, tokens, heads, width), codes, scales, call_options);
  return {codes.read(), upcast(scales.read())};
}

WINNOW_INSTANTIATE_CLASS(Runner)

}  // namespace winnow::test
