#include "runner.hpp"

#include <winnow/prefill.hpp>

#include "core/backend.hpp"
#include "support/property.hpp"
#include "support/workspace.hpp"

namespace winnow::test {
namespace {

/// 16-bit patterns as a guarded tensor of bfloat16 or float16.
template <class Target, class Exec, int Rank>
Target typed(const GuardedTensor<Exec, std::uint16_t, Rank>& codes, bool is_half) {
  return is_half ? codes.template as<Target, float16>() : codes.template as<Target, bfloat16>();
}

template <class Exec>
class GuardedCache {
 public:
  GuardedCache(const oracle::KvCache& cache, const RunOptions& options)
      : is_fp8_(cache.codec.is_fp8()),
        words_(is_fp8_ ? Codes{} : cache.codes, shape(cache, !is_fp8_), options.spacing),
        bytes_({cache.codes.begin(), is_fp8_ ? cache.codes.end() : cache.codes.begin()}, shape(cache, is_fp8_),
               options.spacing),
        stage_(options.spacing),
        v_scale_(filled<Exec>(cache.codec.v_scale, 1)) {
    view.block_table = stage_(cache.block_table, cache.block_table.size() / cache.max_pages, cache.max_pages);
    if (!is_fp8_) {
      view.storage = typed<Storage>(words_, cache.codec.stored.fraction_bits == oracle::f16.fraction_bits);
    } else if (options.scales_in_views) {
      view = {bytes_, view.block_table, filled<Exec>(cache.codec.k_scale, 1), Kokkos::subview(v_scale_, 0)};
    } else {
      view = {bytes_, view.block_table, cache.codec.k_scale, cache.codec.v_scale};
    }
  }

  Codes read() const {
    if (!is_fp8_) return words_.read();
    const std::vector<std::uint8_t> bytes = bytes_.read();
    return {bytes.begin(), bytes.end()};
  }

  KvCache<Exec> view{};

 private:
  using Storage = decltype(KvCache<Exec>::storage);

  static std::array<std::int64_t, 4> shape(const oracle::KvCache& cache, bool used) {
    return {used ? cache.pages : 0, cache.groups, cache.page_size, 2 * cache.width};
  }

  bool is_fp8_;
  GuardedTensor<Exec, std::uint16_t, 4> words_;
  GuardedTensor<Exec, std::uint8_t, 4> bytes_;
  GuardedArguments<Exec> stage_;
  Array<Exec, float> v_scale_;
};

template <class Exec>
struct GuardedRows {
  GuardedRows(const Problem& problem, const RunOptions& options)
      : stage(options.spacing),
        rows{stage(problem.owners), stage(problem.positions)},
        status(stage.output(99, problem.rows())) {
    if (!problem.region_counts.empty()) rows.region_counts = stage(problem.region_counts);
    if (options.has_int64_regions) {
      stage_regions(problem.regions, problem, options.group);
    } else {
      stage_regions(Ints(problem.regions.begin(), problem.regions.end()), problem, options.group);
    }
  }

  template <class T>
  void stage_regions(const std::vector<T>& values, const Problem& problem, int group) {
    regions = stage(values, problem.rows(), problem.cache.groups, problem.columns).template as<decltype(regions), T>();
    const auto* data = static_cast<const T*>(regions.data());
    if (problem.has_shared_selection) regions = {data, {problem.rows(), 1, problem.columns}, regions.strides()};
    group_regions = {data + (problem.has_shared_selection ? 0 : group) * regions.stride(1),
                     {problem.rows(), problem.columns},
                     {regions.stride(0), 1}};
  }

  GuardedArguments<Exec> stage;
  QueryRows<Exec> rows;
  Tensor<Exec, 3, const std::int32_t, const std::int64_t> regions;
  Tensor<Exec, 2, const std::int32_t, const std::int64_t> group_regions;
  GuardedTensor<Exec, std::int32_t, 1> status;
};

}  // namespace

template <class Exec>
Gathered Runner<Exec>::gather(const Problem& problem, const RunOptions& options) {
  Context<Exec> ctx;
  const GuardedCache<Exec> cache(problem.cache, options);
  GuardedRows<Exec> staged(problem, options);
  const int width = problem.cache.width;
  Gathered result;
  const auto run = [&](int token_count, const auto& offsets) {
    const int tokens = std::max(token_count, 1);  // An empty guarded tensor is an absent argument.
    const Codes initial_values(std::size_t{1} * tokens * width, unwritten);
    const GuardedTensor<Exec, std::uint16_t, 2> keys(initial_values, {tokens, width}, options.spacing);
    const GuardedTensor<Exec, std::uint16_t, 3> values(initial_values, {tokens, 1, width}, options.spacing);
    gather_prefill_kv(ctx, cache.view, staged.rows, staged.group_regions, offsets,
                      typed<typename TokenRows<Exec>::Flat>(keys, problem.uses_half),
                      typed<typename TokenRows<Exec>::Grouped>(values, problem.uses_half),
                      {.group = options.group, .status = staged.status, .layout = make_layout(problem.rule)});
    ctx.check();
    if (token_count == 0) return;
    for (const std::uint16_t code : keys.read()) result.keys.push_back(code);
    for (const std::uint16_t code : values.read()) result.values.push_back(code);
  };
  if (options.chunk_rows > 0) {
    for (const auto& chunk : make_prefill_chunks(ctx, problem.positions, problem.columns - 1,
                                                 {options.chunk_rows, make_layout(problem.rule)})) {
      run(chunk.total_tokens, chunk);
    }
  } else {
    const Tensor<Exec, 1, const std::int32_t> cu_kv =
        staged.stage(options.cu_kv.empty() ? problem.indptr() : options.cu_kv);
    run(problem.indptr().back(), cu_kv);
  }
  result.status = staged.status.read();
  return result;
}

template <class Exec>
Attended Runner<Exec>::attend(const Problem& problem, const RunOptions& options) {
  Context<Exec> ctx;
  const GuardedCache<Exec> cache(problem.cache, options);
  GuardedRows<Exec> staged(problem, options);
  const int rows = problem.rows();
  const int groups = problem.cache.groups;
  const int width = problem.cache.width;
  const Real type = problem.uses_half ? Real::f16 : Real::bf16;
  const auto q = staged.stage.reals(problem.q, type, rows, groups, problem.heads, width);
  const auto output = staged.stage.reals(oracle::Vector(problem.q.size(), NAN), options.float_output ? Real::f32 : type,
                                         rows, groups, problem.heads, width);
  const auto lse = staged.stage.output(NAN, rows, groups, problem.heads);
  const RegionOptions<Exec> how{.lse = lse,
                                .num_partitions = options.num_partitions,
                                .status = staged.status,
                                .layout = make_layout(problem.rule)};
  const RegionPlan plan = plan_region_attention(ctx, q, cache.view, staged.rows, staged.regions, how);
  if (plan.on_tensor_cores) note_target("tensor cores");
  poison_workspace(ctx, plan.workspace_bytes);
  region_attention(ctx, q, cache.view, staged.rows, staged.regions, problem.scale, output, how);
  ctx.check();
  return {{output.read(), upcast(lse.read())}, staged.status.read()};
}

template <class Exec>
Ints Runner<Exec>::append(oracle::KvCache& cache, const oracle::Batch& batch, const oracle::Vector& keys,
                          const oracle::Vector& values, const RunOptions& options) {
  Context<Exec> ctx;
  const GuardedCache<Exec> staged(cache, options);
  GuardedArguments<Exec> stage(options.spacing);
  const std::int64_t tokens = std::ssize(keys) / cache.groups / cache.width;
  const auto status = stage.output(99, tokens);
  append_kv(ctx, stage.reals(keys, options.appended, tokens, cache.groups, cache.width),
            stage.reals(values, options.appended, tokens, cache.groups, cache.width),
            {stage(batch.offsets), stage(batch.cache_lengths)}, staged.view, {.status = status});
  ctx.check();
  cache.codes = staged.read();
  return status.read();
}

#define INSTANCE(name, Exec) template struct name<Exec>;  // NOLINT(bugprone-macro-parentheses)
WINNOW_ON_EACH_SPACE(INSTANCE, Runner)

}  // namespace winnow::test
