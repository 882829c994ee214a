#include "runner.hpp"

#include <limits>

#include "support/errors.hpp"
#include "support/workspace.hpp"

namespace winnow::test {
namespace {

/// Stages the arguments that the ops share, and keeps what it stages alive.
template <class Exec>
class Runner {
 public:
  Runner(const Problem& problem, Report report)
      : stage(problem.spacing),
        problem_(problem),
        storage_(stage(problem.cache.bytes, problem.cache.pages, problem.cache.layers, problem.cache.page_size,
                       problem.cache.codec.row_bytes())),
        status_(stage(Ints(report == Report::by_status ? problem.tokens : 0, 99), problem.tokens)) {}

  template <class... Extents>
  GuardedFloatTensor<Exec, sizeof...(Extents)> stage_nans(Real type, Extents... extents) {
    return stage.reals(Vector((extents * ...), std::numeric_limits<double>::quiet_NaN()), type, extents...);
  }

  PagedCache<Exec> cache() {
    const oracle::Cache& cache = problem_.cache;
    return {storage_,
            stage(cache.page_table, cache.page_table.size() / cache.max_pages, cache.max_pages),
            library_format(cache.codec.format),
            cache.layer,
            cache.codec.format == oracle::RowFormat::fp8 ? static_cast<float>(cache.codec.scale) : 1.0F,
            cache.codec.latent,
            cache.codec.rotary};
  }

  RaggedBatch<Exec> batch() {
    const oracle::Batch batch = problem_.batch.value_or(oracle::Batch{});
    return {stage(batch.offsets), stage(batch.cache_lengths), problem_.max_context_length};
  }

  SparseIndices<Exec> keys(const oracle::Keys& keys) {
    SparseIndices<Exec> staged{{}, stage(keys.token_lengths), stage(keys.sequence_lengths)};
    if (keys.sequence_indices.empty()) {
      staged.indices = stage(keys.indices, problem_.tokens, keys.slots);
    } else {
      staged.sequence_indices = stage(keys.sequence_indices, keys.sequence_indices.size() / keys.slots, keys.slots);
    }
    return staged;
  }

  BlockScaledWeights<Exec> weights(const Weights& weights, int heads) {
    BlockScaledWeights<Exec> staged{
        {},
        stage(downcast<float>(weights.scales), heads, weights.row_blocks(), weights.column_blocks()),
        weights.block_rows,
        weights.block_columns};
    if (weights.scales.empty()) {
      staged.codes = stage(downcast<bfloat16>(weights.codes), heads, weights.out, weights.in);
    } else {
      staged.codes = stage(downcast<float8_e4m3>(weights.codes), heads, weights.out, weights.in);
    }
    return staged;
  }

  Status<Exec> status() const { return status_; }

  /// Reserves the plan's workspace and poisons it. `finish` checks that it did not grow.
  void prepare(const MlaPlan& plan, Path requested, std::uint8_t byte) {
    CHECK(plan.path != Path::automatic);
    CHECK((requested == Path::automatic || plan.path == requested));
    reserved_ = poison_workspace(ctx, plan.workspace_bytes, byte);
  }

  /// For `append` and `read`, which have no plan: reserves the int32 copies of the batch and page table, if they are
  /// int64, and otherwise nothing.
  void reserve_converted_inputs() {
    if (!problem_.spacing.uses_int64) return;
    const auto get_bytes = [](std::size_t rows, std::size_t columns) {
      return detail::round_up(std::max<std::size_t>(rows * detail::round_up(4 * columns, 16), 1), 128);
    };
    const std::size_t width = problem_.cache.max_pages;
    const std::size_t sequences = problem_.cache.page_table.size() / width;
    reserved_ =
        poison_workspace(ctx, get_bytes(1, sequences + 1) + get_bytes(1, sequences) + get_bytes(sequences, width));
  }

  template <class Output>
  Outcome finish(const Output& output) {
    Outcome outcome{output.read(), {}, problem_.cache, {}, catch_error([&] { ctx.check(); })};
    outcome.cache.bytes = storage_.read();
    for (const int status : status_.read()) outcome.status.push_back(static_cast<Fault>(status));
    CHECK(ctx.workspace_bytes() == reserved_);
    return outcome;
  }

  GuardedArguments<Exec> stage;
  Context<Exec> ctx;

 private:
  const Problem& problem_;
  GuardedTensor<Exec, std::uint8_t, 4> storage_;
  GuardedTensor<Exec, std::int32_t, 1> status_;
  std::size_t reserved_ = 0;
};

Real float_if(bool is_float) { return is_float ? Real::f32 : Real::bf16; }

PositionMask make_mask(const oracle::Keys& keys) { return mask_named(keys.causal ? "causal" : "null"); }

template <class Exec>
Outcome call(Runner<Exec>& run, Path path, const AttentionProblem& problem) {
  const auto q = run.stage(downcast<bfloat16>(problem.q), problem.tokens, problem.heads, problem.cache.codec.width());
  const auto output =
      run.stage_nans(float_if(problem.float_output), problem.tokens, problem.heads, problem.cache.codec.latent);
  const auto lse = run.stage_nans(Real::f32, problem.tokens, problem.heads);
  const auto cache = run.cache();
  const auto keys = run.keys(problem.keys);
  AttentionOptions<Exec> options{.attn_sink = run.stage(downcast<float>(problem.sink)),
                                 .lse = lse,
                                 .split = problem.split,
                                 .path = path,
                                 .status = run.status(),
                                 .fp8_products = problem.fp8_products};
  if (problem.batch) options.batch = run.batch();
  if (!problem.keys.causal) options.mask = make_mask(problem.keys);

  run.prepare(plan_sparse_mla_attention(run.ctx, q, cache, keys, options), path, problem.workspace_byte);
  sparse_mla_attention(run.ctx, q, cache, keys, problem.scale, output, options);
  Outcome outcome = run.finish(output);
  outcome.lse = lse.read();
  return outcome;
}

template <class Exec>
Outcome call(Runner<Exec>& run, Path path, const DecodeProblem& problem) {
  const RowCodec& codec = problem.cache.codec;
  const auto q =
      run.stage(downcast<bfloat16>(problem.q), problem.tokens, problem.heads, problem.w_uk.in + codec.rotary);
  const auto kv = run.stage(downcast<bfloat16>(problem.kv), problem.tokens, codec.width());
  const auto output = run.stage_nans(Real::bf16, problem.tokens, problem.heads, problem.w_uv.out);
  const auto cache = run.cache();
  const auto batch = run.batch();
  const auto keys = run.keys(problem.keys);
  const MlaLayer<Exec> layer{
      .freqs_cis =
          run.stage.reals(problem.freqs_cis, float_if(!problem.freqs_are_bf16), problem.positions, codec.rotary),
      .kv_norm_gamma = run.stage.reals(problem.norm.gamma, float_if(!problem.norm.gamma_is_bf16), codec.latent),
      .epsilon = static_cast<float>(problem.norm.epsilon),
      .w_uk = run.weights(problem.w_uk, problem.heads),
      .w_uv = run.weights(problem.w_uv, problem.heads),
      .scale = problem.omit_scale ? std::nullopt : std::optional(problem.scale),
      .attn_sink = run.stage(downcast<float>(problem.sink)),
      .pairing = problem.half_split ? RotaryPairing::half_split : RotaryPairing::interleaved};
  const DecodeOptions<Exec> options{.mask = make_mask(problem.keys),
                                    .split = problem.split,
                                    .quantize_activations = problem.quantize_activations,
                                    .path = path,
                                    .status = run.status()};

  run.prepare(plan_mla_decode(run.ctx, q, batch, cache, keys, options), path, problem.workspace_byte);
  mla_decode(run.ctx, q, kv, layer, batch, cache, keys, output, options);
  return run.finish(output);
}

template <class Exec>
Outcome call(Runner<Exec>& run, Path /*path*/, const CacheProblem& problem) {
  const int width = problem.cache.codec.width();
  const auto output = run.stage_nans(float_if(problem.float_rows), problem.tokens, width);
  const auto rows = run.stage.reals(problem.rows, float_if(problem.float_rows), problem.tokens, width);
  run.reserve_converted_inputs();
  append(run.ctx, rows, run.batch(), run.cache(), {.status = run.status()});
  const Outcome appended = run.finish(output);
  read(run.ctx, run.cache(), run.batch(), output, {.status = run.status()});
  Outcome outcome = run.finish(output);
  CHECK(outcome.status == appended.status);
  CHECK(outcome.error.has_value() == appended.error.has_value());
  return outcome;
}

template <class AnyProblem>
Outcome dispatch(const Target& target, const AnyProblem& problem, Report report) {
  return std::visit(
      [&](auto space) {
        Runner<typename decltype(space)::type> run(problem, report);
        return call(run, target.path, problem);
      },
      target.space);
}

template <class Exec>
void add_if_tested(std::vector<Target>& all) {
  if (is_tested<Exec>()) all.push_back({std::type_identity<Exec>{}, Path::portable, Exec::name()});
}

template <class... Spaces>
std::vector<Target> portable_targets(const std::tuple<Spaces...>* /*list*/) {
  std::vector<Target> all;
  (add_if_tested<Spaces>(all), ...);
  return all;
}

template <class AnyProblem>
AnyProblem with_partitions(AnyProblem problem, int partitions) {
  if (problem.split.num_partitions == 0 && problem.split.split_length == 0) problem.split.num_partitions = partitions;
  return problem;
}

Vector repeat_slices(const Vector& values, int slice_count, int copies) {
  Vector repeated;
  for (int i = 0; i < slice_count * copies; ++i) {
    const oracle::Span piece = oracle::piece(values, i / copies, values.size() / slice_count);
    repeated.insert(repeated.end(), piece.begin(), piece.end());
  }
  return repeated;
}

/// Inverts `repeat_slices`, taking a different copy of each slice.
Vector select_copies(const Vector& repeated, int slice_count, int copies) {
  Vector values;
  for (int i = 0; i < slice_count; ++i) {
    const oracle::Span piece =
        oracle::piece(repeated, (i + 1) * copies - 1 - i % copies, repeated.size() / slice_count / copies);
    values.insert(values.end(), piece.begin(), piece.end());
  }
  return values;
}

}  // namespace

std::vector<Target> back_ends() { return portable_targets(static_cast<ExecutionSpaces*>(nullptr)); }

std::vector<Target> targets(const Problem& problem) {
  std::vector<Target> all = back_ends();
  if (Context<>().supports(Path::hopper)) {
    const bool usual =
        problem.cache.codec.latent == 512 && problem.cache.codec.rotary == 64 && problem.spacing.keeps_alignment(16);
    const Path path = usual ? Path::hopper : Path::automatic;
    all.push_back({std::type_identity<Kokkos::DefaultExecutionSpace>{}, path, std::string("Cuda, ") + name(path)});
    const auto add = [&](int partitions, int heads) {
      all.push_back({all.back().space, path, "Hopper, " + std::to_string(partitions) + " splits", partitions, heads});
    };
    if (!usual && (problem.cache.codec.latent != 512 || problem.cache.codec.rotary != 0)) return all;
    add(11, 32);
    add(1, 64);
    add(3, 64);
  }
  return all;
}

Outcome run(const Target& target, const AttentionProblem& problem, Report report) {
  const int copies = std::max(target.heads / std::max(problem.heads, 1), 1);
  AttentionProblem repeated = with_partitions(problem, target.partitions);
  repeated.heads *= copies;
  repeated.q = repeat_slices(problem.q, problem.tokens, copies);
  repeated.sink = repeat_slices(problem.sink, 1, copies);
  Outcome outcome = dispatch(target, repeated, report);
  outcome.output = select_copies(outcome.output, problem.tokens, copies);
  outcome.lse = select_copies(outcome.lse, problem.tokens, copies);
  return outcome;
}

Outcome run(const Target& target, const DecodeProblem& problem, Report report) {
  return dispatch(target, with_partitions(problem, target.partitions), report);
}

Outcome run(const Target& target, const CacheProblem& problem, Report report) {
  return dispatch(target, problem, report);
}

}  // namespace winnow::test
