#include "attention/mla/expanded/sm90/launch.hpp"

#include "attention/dense/sm90/launch.hpp"
#include "attention/mla/expanded/inputs.hpp"
#include "attention/mla/projection/sm90/launch.hpp"
#include "launch/launch.hpp"

namespace winnow::detail {
namespace {

/// The arguments of the two launches for one group of heads.
struct HeadGroup {
  ProjectionLaunch up_projection;
  MaskedAttention attention;

  HeadGroup(const Decode& decode, const ExpansionPlan& plan, const ExpansionBuffers& buffers, int first_head)
      : decode_(decode),
        buffers_(buffers),
        first_head_(first_head),
        heads_(min(plan.group_heads, decode.attention.heads - first_head)),
        key_capacity_(plan.key_capacity) {
    describe_up_projection();
    describe_attention();
  }

 private:
  /// The gathered rows lack the cache's scale, which would round them. It multiplies the logits and the values instead.
  [[nodiscard]] float get_cache_scale() const { return decode_.attention.keys.cache.layout.cache_scale; }

  [[nodiscard]] Projection make_projection(const Projection& weights, const Strided<bfloat16, 3>& output) const {
    Projection projection = weights.select_heads(first_head_, heads_);
    projection.input = {buffers_.rows.data, {buffers_.rows.stride[0], 0, 1}};
    projection.output = output;
    projection.tokens = key_capacity_;
    return projection;
  }

  void describe_up_projection() {
    up_projection = {.projections = {make_projection(decode_.absorb, buffers_.keys),
                                     make_projection(decode_.project, buffers_.values)},
                     .projection_count = 2,
                     .rotation = decode_.new_tokens,
                     .token_count = buffers_.key_offsets + decode_.attention.keys.batch.sequences};
    up_projection.projections[0].is_transposed = true;
    up_projection.projections[1].factor = get_cache_scale();
    NewTokens& rotation = up_projection.rotation;
    rotation.q_rotary.data = rotation.q_rotary.at(0, first_head_);
    rotation.rotated_q = buffers_.rotated_q;
    rotation.heads = heads_;
    rotation.rotated = decode_.attention.tokens;
  }

  void describe_attention() {
    const auto get_rows = [](const auto& rows) { return bit_cast<MaskedAttention::Rows>(with_leading_axis(rows)); };
    const Attention& absorbed = decode_.attention;
    auto q = decode_.absorb.input;
    q.data = q.at(0, first_head_);
    auto output = decode_.project.output;
    output.data = output.at(0, first_head_);
    auto sink = absorbed.output.sink;
    if (sink) sink.data = sink.at(first_head_);
    attention = {.q = get_rows(q),
                 .k = get_rows(buffers_.keys),
                 .v = get_rows(buffers_.values),
                 .output = {{with_leading_axis(as_bytes(output)), false}, {}, sink},
                 .sequences = {absorbed.keys.batch.sequences,
                               1,
                               absorbed.tokens,
                               key_capacity_,
                               {},
                               {buffers_.query_offsets, {1}},
                               {buffers_.key_offsets, {1}}},
                 .mask = absorbed.keys.mask,
                 .faults = absorbed.keys.faults,
                 .heads = heads_,
                 .key_heads = heads_,
                 .width = expanded_key_width,
                 .value_width = expanded_value_width,
                 .scale = absorbed.scale * get_cache_scale(),
                 .is_float16 = false,
                 .has_start_pos = false,
                 .query_tail = get_rows(buffers_.rotated_q),
                 .key_tail = get_rows(up_projection.projections[0].input.from_column(specialized_latent)),
                 .key_bits = buffers_.key_bits};
  }

  const Decode& decode_;
  const ExpansionBuffers& buffers_;
  int first_head_;
  int heads_;
  int key_capacity_;
};

template <class Exec>
void launch_input_kernels(const Call<Exec>& call, const ExpansionParams& params) {
  // More teams than are resident would only delay a call that takes the absorbed route.
  const auto count_teams = [&](int items, int threads) {
    return min(ceil_div(items, threads / 32), 4 * call.device().sm_count);
  };
  launch(call, "winnow::mla_decode::choose_route", {1}, RouteKernel{params});
  launch(call, "winnow::mla_decode::gather_rows", {count_teams(params.plan.key_capacity, RowGatherKernel::threads)},
         RowGatherKernel{params});
  if (const KeyBits& bits = params.buffers.key_bits) {
    const std::size_t scratch_bytes = sizeof(std::uint32_t) * bits.row_words * KeyBitsKernel::threads / 32;
    launch(call, "winnow::mla_decode::key_bits",
           {count_teams(params.keys.batch.rows, KeyBitsKernel::threads), scratch_bytes}, KeyBitsKernel{params});
  }
}

}  // namespace

bool supports_expansion(const Decode& decode, const ExpansionPlan& plan, const ExpansionBuffers& buffers) {
  const HeadGroup group(decode, plan, buffers, 0);
  return decode.project.outputs == expanded_value_width &&
         supports_sm90_projection(group.up_projection.projections[0]) &&
         supports_sm90_projection(group.up_projection.projections[1]) &&
         get_sm90_unsupported_reason(group.attention) == nullptr;
}

template <class Exec>
void run_expanded_route(const Call<Exec>& call, const Decode& decode, const ExpansionPlan& plan,
                        const ExpansionBuffers& buffers, RouteFlags* flags) {
  launch_input_kernels(call, {decode.attention.keys, plan, buffers, flags});
  for (int first_head = 0; first_head < decode.attention.heads; first_head += plan.group_heads) {
    HeadGroup group(decode, plan, buffers, first_head);
    group.up_projection.predicate = group.attention.predicate = {&flags->is_expanded};
    // A weight of 0 does not cancel a NaN in a row that a query did not select.
    group.attention.retry = &flags->absorbed;
    Blocking blocking = plan_blocking(call, call.device(), group.attention, true, 1);
    blocking.query_ranges = buffers.query_ranges;
    if (first_head == 0) launch_query_ranges(call, group.attention, blocking);
    launch_sm90_projections(call, "winnow::mla_decode::expand", group.up_projection);
    launch_sm90_masked_attention(call, group.attention, blocking);
  }
}

WINNOW_FUNCTION_INSTANCE(run_expanded_route, Kokkos::Cuda)

}  // namespace winnow::detail
