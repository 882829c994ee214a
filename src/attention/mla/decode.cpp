// mla_decode. Its absorbed route is three launches: prepare the new tokens and absorb w_uk, attend, and project by
// w_uv. On sm90, a prompt may take the expanded route instead (expanded/plan.hpp).
#include <winnow/mla_decode.hpp>

#include <cmath>

#include "attention/common/planning.hpp"
#include "attention/mla/decode.hpp"
#include "attention/mla/expanded/sm90/launch.hpp"
#include "attention/mla/projection/sm90/launch.hpp"
#include "attention/mla/projection/warp_kernel.hpp"
#include "cache/tail_rotation.hpp"
#include "launch/launch.hpp"

namespace winnow {
namespace detail {

template <class Absorb>
struct PrepareKernel {
  static constexpr int threads = Absorb::threads;
  static constexpr int teams_per_sm = Absorb::teams_per_sm;
  static constexpr bool waits_for_primary_kernel = true;

  NewTokens new_tokens;
  Absorb absorb;
  int token_teams;  // They come first, since their chain of dependent loads is longer.

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    if (team.league_rank() < token_teams) {
      new_tokens.run(team);
    } else {
      absorb(team, token_teams);
    }
  }
};

/// Without the registers of a projection, twice as many warps hide the latency of many tokens.
struct NewRowsKernel {
  static constexpr int threads = 256;
  static constexpr int teams_per_sm = 5;
  static constexpr bool waits_for_primary_kernel = true;

  NewTokens new_tokens;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    new_tokens.run(team);
  }
};

namespace {

/// The buffers between the launches, for `attention.tokens` tokens.
struct Intermediates {
  Intermediates(Arena& workspace, const Attention& attention, const AttentionPlan& plan)
      : q(allocate_rows(workspace, attention, attention.keys.cache.layout.latent + attention.keys.cache.layout.rotary)),
        attended(allocate_rows(workspace, attention, attention.keys.cache.layout.latent)),
        partials(workspace, attention, plan) {}

  static Strided<bfloat16, 3> allocate_rows(Arena& workspace, const Attention& attention, int width) {
    const std::int64_t row = round_up(width, 8);
    const std::int64_t token = attention.heads * row;
    return {workspace.allocate<bfloat16>(attention.tokens * token), {token, row, 1}};
  }

  Strided<bfloat16, 3> q;
  Strided<bfloat16, 3> attended;
  PartialResults partials;
};

struct DecodePlan {
  AttentionPlan attention;  // Of one chunk of the absorbed route.
  int chunk_tokens = 0;
  /// The sm90 projections round differently from the others, so a fixed split excludes them.
  bool may_use_sm90_projections = false;
  ExpansionPlan expansion{};
  std::size_t workspace_bytes = 0;  // The routes run one after the other, and share it apart from their flags.
};

/// Plans the absorbed route, in chunks whose workspace is at most `max_bytes`.
template <class Exec>
DecodePlan plan_chunks(const Call<Exec>& call, Attention chunk, const DecodeOptions<Exec>& options,
                       std::size_t max_bytes) {
  const int sm_count = call.device().sm_count;
  for (;;) {
    const AttentionPlan plan = plan_attention(call, call.device(), chunk, options.path, options.split);
    const std::size_t bytes = get_layout_bytes<Intermediates>(chunk, plan);
    if (bytes <= max_bytes || chunk.tokens <= 1)
      return {.attention = plan, .chunk_tokens = chunk.tokens, .workspace_bytes = bytes};
    const int fitting = max(static_cast<int>(max_bytes * chunk.tokens / bytes), 1);
    chunk.tokens = fitting < sm_count ? fitting : fitting - fitting % sm_count;
  }
}

/// The plan does not depend on the layer, which may still exclude the sm90 projections and the expanded route.
template <class Exec>
DecodePlan plan_routes(const Call<Exec>& call, const Attention& attention, std::int64_t query_width,
                       const DecodeOptions<Exec>& options) {
  constexpr std::size_t flag_bytes = Arena::alignment;
  DecodePlan plan = plan_chunks(call, attention, options, max_decode_workspace_bytes - flag_bytes);
  if (plan.attention.path != Path::hopper || !attention.has_specialized_widths() || options.split.num_partitions > 0 ||
      options.split.split_length > 0 || options.quantize_activations || attention.tokens < 64) {
    return plan;
  }
  plan.expansion = plan_expansion(call.device(), attention, query_width);
  constexpr int min_rows_per_sm = 90;  // Below that, the launch for the new rows costs more than wgmma saves.
  plan.may_use_sm90_projections = plan.expansion || std::int64_t{attention.tokens} * attention.heads >=
                                                        std::int64_t{min_rows_per_sm} * call.device().sm_count;
  if (plan.expansion) {
    plan.workspace_bytes =
        flag_bytes + max(plan.workspace_bytes, get_layout_bytes<ExpansionBuffers>(attention, plan.expansion));
  }
  return plan;
}

/// The result has no query or output yet.
template <class Exec>
Attention validate_decode_attention(const Call<Exec>& call, const Tensor<Exec, 3, const bfloat16>& q,
                                    const RaggedBatch<Exec>& batch, const PagedCache<Exec>& cache,
                                    const SparseIndices<Exec>& keys, const Mask<Exec>& mask) {
  call.require(get_scale_block_width(cache.format) == 0, "cache.format is {}, expected fp8, fp8_scaled or bf16",
               name(cache.format));
  const KeySource source = validate_keys(call, cache, keys, &batch, mask, q.extent(0), q.extent(1));
  call.require(cache.rotary_width % 2 == 0, "cache.rotary_width is {}, expected an even number", cache.rotary_width);
  call.in_range("the number of heads", q.extent(1), 0, max_heads);
  call.in_range("the width of q", q.extent(2), max(cache.rotary_width, 1), int32_max);
  call.rows("q", q, q.extents());
  return {{}, source, {}, static_cast<int>(q.extent(0)), static_cast<int>(q.extent(1))};
}

template <class Exec>
void launch_prepare(const Call<Exec>& call, const NewTokens& new_tokens, const Projection& absorb) {
  const auto token_teams =
      static_cast<int>(ceil_div(new_tokens.get_warp_count(), is_simt<Exec> ? projection_threads / 32 : 1));
  with_projection_kernel<Exec, false>(call.device(), absorb, [&]<class Kernel>(const Kernel& kernel) {
    launch(call, "winnow::mla_decode::prepare", {token_teams + kernel.get_team_count()},
           PrepareKernel<Kernel>{new_tokens, kernel, token_teams});
  });
}

/// Returns the arguments of the absorbed route for the chunk that starts at token `first`.
Decode select_chunk(Decode decode, const DecodePlan& plan, const Intermediates& intermediates, int first) {
  auto& [attention, new_tokens, absorb, project] = decode;
  attention.tokens = new_tokens.rotated = absorb.tokens = project.tokens =
      min(plan.chunk_tokens, attention.tokens - first);
  attention.keys.first_token = new_tokens.keys.first_token = first;
  attention.q = as_const(intermediates.q);
  attention.output.values = {with_leading_axis(as_bytes(intermediates.attended)), false};
  attention.read_next = project.get_prefetch_range();
  new_tokens.rotated_q = intermediates.q.from_column(absorb.outputs);
  if (first > 0) new_tokens.written_tokens = 0;
  absorb.input.data = absorb.input.at(first);
  absorb.output = intermediates.q;
  project.input = as_const(intermediates.attended);
  project.output.data = project.output.at(first);
  return decode;
}

/// The new rows get a launch of their own, since the expanded route reads them first.
template <class Exec>
void run_on_sm90(const Call<Exec>& call, Decode decode, const DecodePlan& plan, const Intermediates& intermediates,
                 Arena workspace, RouteFlags* flags) {
  NewRowsKernel writer{decode.new_tokens};
  writer.new_tokens.rotated = 0;
  launch(call, "winnow::mla_decode::new_rows",
         {ceil_div(writer.new_tokens.get_warp_count(), NewRowsKernel::threads / 32)}, writer);
  if (plan.expansion) {
    const ExpansionBuffers buffers(workspace, decode.attention, plan.expansion);
    if (supports_expansion(decode, plan.expansion, buffers)) {
      run_expanded_route(call, decode, plan.expansion, buffers, flags);
      decode.attention.predicate = {&flags->absorbed.is_requested};
    }
  }
  const LaunchPredicate predicate = decode.attention.predicate;
  for (int first = 0; first < decode.attention.tokens; first += plan.chunk_tokens) {
    const Decode chunk = select_chunk(decode, plan, intermediates, first);
    launch_sm90_projections(call, "winnow::mla_decode::absorb",
                            {.projections = {chunk.absorb}, .rotation = chunk.new_tokens, .predicate = predicate});
    run_attention(call, chunk.attention, plan.attention, intermediates.partials);
    launch_sm90_projections(call, "winnow::mla_decode::project",
                            {.projections = {chunk.project}, .predicate = predicate});
  }
}

template <class Exec>
void run_decode(const Call<Exec>& call, const Decode& decode, const DecodePlan& plan, Arena workspace) {
  [[maybe_unused]] auto* flags = workspace.allocate<RouteFlags>(plan.expansion ? 1 : 0);
  Attention sizes = decode.attention;
  sizes.tokens = plan.chunk_tokens;
  Arena absorbed_workspace = workspace;
  const Intermediates intermediates(absorbed_workspace, sizes, plan.attention);
  if constexpr (has_sm90_kernels<Exec>) {
    if (plan.may_use_sm90_projections) {
      const Decode chunk = select_chunk(decode, plan, intermediates, 0);
      if (supports_sm90_projection(chunk.absorb) && supports_sm90_projection(chunk.project) &&
          can_rotate_in_projection(chunk.new_tokens)) {
        return run_on_sm90(call, decode, plan, intermediates, workspace, flags);
      }
    }
  }
  for (int first = 0; first < decode.attention.tokens; first += plan.chunk_tokens) {
    const Decode chunk = select_chunk(decode, plan, intermediates, first);
    launch_prepare(call, chunk.new_tokens, chunk.absorb);
    run_attention(call, chunk.attention, plan.attention, intermediates.partials);
    with_projection_kernel<Exec, true>(call.device(), chunk.project, [&]<class Kernel>(const Kernel& kernel) {
      launch(call, "winnow::mla_decode::project", {kernel.get_team_count(), Kernel::scratch_bytes}, kernel);
    });
  }
}

template <class Exec>
RotaryTable validate_rotary(const TensorChecks& checks, const MlaLayer<Exec>& layer, int width) {
  if (width > 0) checks.rows("layer.freqs_cis", layer.freqs_cis, {layer.freqs_cis.extent(0), width});
  return {DynamicFloatTensor<2>::from_tensor(layer.freqs_cis), width, layer.pairing == RotaryPairing::half_split};
}

}  // namespace
}  // namespace detail

template <class Exec>
void mla_decode(Context<Exec>& ctx, Tensor<Exec, 3, const bfloat16> q, Tensor<Exec, 2, const bfloat16> kv,
                const MlaLayer<Exec>& layer, const RaggedBatch<Exec>& batch, const PagedCache<Exec>& cache,
                const SparseIndices<Exec>& keys, Tensor<Exec, 3, bfloat16> output, const DecodeOptions<Exec>& options) {
  using namespace detail;  // NOLINT(google-build-using-namespace)
  const Call call(ctx, "mla_decode", options.enable_pdl);
  Attention attention = validate_decode_attention(call, q, batch, cache, keys, options.mask);
  const int tokens = attention.tokens;
  const int heads = attention.heads;
  const int latent = cache.latent_width;
  const std::int64_t non_rotary_width = q.extent(2) - cache.rotary_width;
  const std::int64_t value_width = layer.w_uv.codes.extent(1);
  attention.scale = layer.scale.value_or(1 / std::sqrt(static_cast<float>(q.extent(2))));

  call.writable("cache.storage", cache.storage);
  call.rows("kv", kv, {tokens, latent + cache.rotary_width});
  call.rows("layer.kv_norm_gamma", layer.kv_norm_gamma, {latent});
  check_epsilon(call, layer.epsilon);
  call.finite("layer.scale", attention.scale);
  call.optional_shape("layer.attn_sink", layer.attn_sink, {heads});
  const auto sink = call.as_float(layer.attn_sink);
  const RotaryTable rotary = validate_rotary(call, layer, cache.rotary_width);
  Projection absorb = validate_projection(call, "layer.w_uk.codes", "layer.w_uk.scales", layer.w_uk,
                                          {heads, latent, non_rotary_width}, tokens, options.quantize_activations);
  Projection project = validate_projection(call, "layer.w_uv.codes", "layer.w_uv.scales", layer.w_uv,
                                           {heads, value_width, latent}, tokens, options.quantize_activations);
  call.rows("output", output, {tokens, heads, value_width});

  const DecodePlan plan = plan_routes(call, attention, q.extent(2), options);
  if (rotary.width > 0 || layer.freqs_cis) {
    attention.keys.position_limit = static_cast<int>(min<std::int64_t>(layer.freqs_cis.extent(0), int32_max));
  }
  attention.keys.follows_writer = true;
  attention.output.sink = sink;
  absorb.input = strided(q);
  project.output = strided(output);
  Decode decode{attention,
                {.keys = attention.keys,
                 .rotary = rotary,
                 .kv = strided(kv),
                 .gamma = DynamicFloatTensor<1>::from_tensor(layer.kv_norm_gamma),
                 .epsilon = layer.epsilon,
                 .q_rotary = strided(q).from_column(non_rotary_width),
                 .rotated_q = {},
                 .heads = heads,
                 .written_tokens = tokens,
                 .rotated = plan.chunk_tokens},
                absorb,
                project};
  call.in_range("tokens x heads", decode.new_tokens.get_warp_count(), 0, int32_max);
  const Arena workspace = call.workspace(plan.workspace_bytes);
  decode.attention.keys.faults = decode.new_tokens.keys.faults = call.start(options.status, tokens);
  run_decode(call, decode, plan, workspace);
}

template <class Exec>
MlaPlan plan_mla_decode(Context<Exec>& ctx, Tensor<Exec, 3, const bfloat16> q, const RaggedBatch<Exec>& batch,
                        const PagedCache<Exec>& cache, const SparseIndices<Exec>& keys,
                        const DecodeOptions<Exec>& options) {
  const detail::Call call(ctx, "plan_mla_decode", detail::PlanOnly{});
  const detail::Attention attention = detail::validate_decode_attention(call, q, batch, cache, keys, options.mask);
  const detail::DecodePlan plan = detail::plan_routes(call, attention, q.extent(2), options);
  static_cast<void>(call.allocate_input(attention.heads * sizeof(float)));  // The layer's sinks may need converting.
  return {plan.attention.path, plan.attention.split_count, call.input_bytes() + plan.workspace_bytes};
}

WINNOW_INSTANTIATE(mla_decode)
WINNOW_INSTANTIATE(plan_mla_decode)

}  // namespace winnow
