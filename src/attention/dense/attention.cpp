// The entry points of masked attention: validation, planning and the sequence of launches.
#include <cmath>

#include "attention/common/merge.hpp"
#include "attention/common/planning.hpp"
#include "attention/common/sequence_check.hpp"
#include "attention/dense/plan.hpp"
#include "attention/dense/sm90/launch.hpp"
#include "attention/masks/masks.hpp"
#include "attention/masks/tile_classification.hpp"

namespace winnow {
namespace detail {

/// A `Batch` for `SequenceCheckKernel`. A fault's row is the sequence.
struct MaskedQueries {
  Sequences all;
  SequenceValues start_pos;

  [[nodiscard]] WINNOW_INLINE int get_count() const { return all.count; }

  [[nodiscard]] WINNOW_INLINE Interval get_queries(int sequence) const {
    Interval queries{0, all.tokens};
    int keys = all.key_lengths ? all.key_lengths(sequence) : all.key_count;
    if (all.is_ragged()) {
      queries = Sequences::get_span(all.cu_q, sequence, all.tokens);
      keys = Sequences::get_span(all.cu_k, sequence, all.key_count).count;
    }
    if (queries.count < 0 || keys < 0 || keys > all.key_count) return {0, 0};
    return {start_pos ? start_pos[sequence] : keys - queries.count, queries.count};
  }

  WINNOW_INLINE static void report(const FaultSink& faults, int sequence, Interval queries, Fault cause) {
    if (queries.count > 0) faults.report(sequence, cause);
  }
};

namespace {

/// The arguments that both forms and their plans share. `offsets` is null for dense input.
template <class Exec, int Rank>
struct MaskedInputs {
  const HeadRows<Exec, Rank>& q;
  const HeadRows<Exec, Rank>& k;
  const HeadRows<Exec, Rank>& v;
  const RaggedOffsets<Exec>* offsets;
  const Mask<Exec>& mask;
  const MaskedAttentionOptions<Exec, Rank>& options;

  [[nodiscard]] Sequences validate_sequences(const Call<Exec>& call) const {
    const std::int64_t count = offsets ? offsets->cu_q.extent(0) - 1 : q.extent(0);
    call.in_range("the number of sequences", count, 0, max_mask_extent);
    call.in_range("the number of queries", q.extent(Rank - 3), 0, max_mask_extent);
    call.in_range("the number of keys", k.extent(Rank - 3), 0, max_mask_extent);
    call.optional_shape("key_lengths", options.key_lengths, {count});
    Sequences all{static_cast<int>(count), offsets ? 1 : static_cast<int>(count), static_cast<int>(q.extent(Rank - 3)),
                  static_cast<int>(k.extent(Rank - 3)), call.as_int32(options.key_lengths)};
    if (offsets) {
      call.require(!options.key_lengths, "key_lengths was given, but ragged input has its lengths in cu_k");
      call.shape("cu_q", offsets->cu_q, {count + 1});
      call.shape("cu_k", offsets->cu_k, {count + 1});
      all.cu_q = call.template as_int32<std::uint32_t>(offsets->cu_q);
      all.cu_k = call.template as_int32<std::uint32_t>(offsets->cu_k);
    }
    return all;
  }

  /// The result has no output yet.
  [[nodiscard]] MaskedAttention validate(const Call<Exec>& call) const {
    const Sequences all = validate_sequences(call);
    const std::int64_t heads = q.extent(Rank - 2);
    const std::int64_t key_heads = k.extent(Rank - 2);
    const std::int64_t width = q.extent(Rank - 1);
    const std::int64_t value_width = v.extent(Rank - 1);
    call.in_range("the head width", width, 1, max_head_width);
    call.in_range("the value width", value_width, 1, max_head_width);
    call.in_range("the number of heads", heads, 1, max_heads);
    call.require(key_heads > 0 && heads % key_heads == 0, "k has {} heads, expected a divisor of q's {}", key_heads,
                 heads);
    auto key_shape = q.extents();
    key_shape[Rank - 3] = all.key_count;
    key_shape[Rank - 2] = key_heads;
    call.rows("q", q, q.extents());
    call.rows("k", k, key_shape);
    key_shape[Rank - 1] = value_width;
    call.rows("v", v, key_shape);
    const bool is_float16 = q.template holds<float16>();
    call.require(k.template holds<float16>() == is_float16 && v.template holds<float16>() == is_float16,
                 "q, k and v hold both bfloat16 and float16, expected one type");
    const float scale = options.scale.value_or(1 / std::sqrt(static_cast<float>(width)));
    call.finite("scale", scale);

    ScoreShape scores{all.count, heads, all.key_count};
    if (!offsets) scores.queries = all.tokens;
    if (!offsets && !options.key_lengths && !mask.stored.start_pos) scores.keys = all.key_count;
    RuntimeMask bound = bind_mask(call, mask, scores);
    const bool has_start_pos = static_cast<bool>(bound.stored.start_pos);
    const bool checks_rows = offsets != nullptr || (options.key_lengths && !has_start_pos);
    add_sequence_check(call, MaskedQueries{all, bound.stored.start_pos}, mask, bound, checks_rows);
    const auto rows = [](const auto& tensor) { return with_rank<4>(strided<const std::uint16_t>(tensor)); };
    return {rows(q),
            rows(k),
            rows(v),
            {},
            all,
            bound,
            {},
            static_cast<int>(heads),
            static_cast<int>(key_heads),
            static_cast<int>(width),
            static_cast<int>(value_width),
            scale,
            is_float16,
            has_start_pos};
  }
};

/// The tile map, the query ranges of ragged input, and the partial results.
struct MaskedWorkspace {
  using Problem = MaskedAttention;
  using Plan = MaskedPlan;
  static constexpr auto make_plan = plan_masked;

  std::uint32_t* tiles = nullptr;
  QueryRange* query_ranges = nullptr;
  AttentionOutput partials{};

  MaskedWorkspace(Arena& arena, const MaskedAttention& attention, const MaskedPlan& plan) {
    const Sequences& all = attention.sequences;
    if (plan.builds_map) tiles = arena.allocate<std::uint32_t>(get_tile_count(attention.mask.stored));
    if (all.is_ragged()) query_ranges = arena.allocate<QueryRange>(plan.blocking.query_blocks);
    if (plan.blocking.split_count == 1) return;
    partials = allocate_partials(arena, std::int64_t{plan.blocking.split_count} * all.batch_count, all.tokens,
                                 attention.heads, attention.value_width);
  }

  static AlignedCopies align_rows(Arena& arena, MaskedAttention& attention, const Device& device, Path path) {
    const Sequences& all = attention.sequences;
    const double query_rows = 1.0 * all.batch_count * all.tokens * attention.heads;
    const bool copies_keys = !rows_aligned(attention.k, 16) || !rows_aligned(attention.v, 16);
    const double key_rows = copies_keys ? 1.0 * all.batch_count * all.key_count * attention.key_heads : 0;
    // Copying the keys is profitable only if many query rows read them. With lengths or a window, few queries may also
    // read only a fraction of them.
    const int tokens = all.tokens / (all.is_ragged() ? max(all.count, 1) : 1);
    const bool reads_all = tokens >= 64 || (!all.key_lengths && attention.mask.sliding_window_size() == 0);
    const bool rereads = reads_all && 1.0 * tokens * attention.heads / attention.key_heads > 128;
    AlignedCopies copies;
    if (!device.is_gpu || path != Path::automatic || (attention.width | attention.value_width) % 8 != 0 ||
        (copies_keys && !rereads) ||
        !AlignedCopies::can_hold((query_rows + key_rows) * attention.width + key_rows * attention.value_width,
                                 query_rows * attention.value_width)) {
      return copies;
    }
    copies.replace_input(arena, attention.q, {all.batch_count, all.tokens, attention.heads, attention.width});
    copies.replace_input(arena, attention.k, {all.batch_count, all.key_count, attention.key_heads, attention.width});
    copies.replace_input(arena, attention.v,
                         {all.batch_count, all.key_count, attention.key_heads, attention.value_width});
    copies.replace_output(arena, attention.output.values,
                          {all.batch_count, all.tokens, attention.heads, attention.value_width});
    return copies;
  }
};

template <class Exec>
void launch_masked_kernels(const Call<Exec>& call, MaskedAttention& attention, const MaskedPlan& plan,
                           const MaskedWorkspace& workspace) {
  const AttentionOutput result = attention.output;
  Blocking blocking = plan.blocking;
  if (plan.builds_map) {
    attention.mask.stored.tiles = workspace.tiles;
    launch_tile_classification(call, attention.mask.stored);
  }
  if (attention.sequences.is_ragged()) {
    blocking.query_ranges = workspace.query_ranges;
    launch_query_ranges(call, attention, blocking);
  }
  if (blocking.split_count > 1) attention.output = workspace.partials;
  // Only these masks can mask a key between unmasked ones, so that undefined bytes enter the GEMMs.
  if (attention.mask.stored || attention.mask.range_count > 1) attention.retry = &call.resources().state()->retry;
  if (plan.path == Path::portable) {
    launch_portable_masked_attention(call, attention, blocking, false);
  } else if constexpr (has_sm90_kernels<Exec>) {
    launch_sm90_masked_attention(call, attention, blocking);
  }
  if (attention.retry != nullptr) launch_portable_masked_attention(call, attention, blocking, true);
  if (blocking.split_count == 1) return;
  // The merge sees the tokens of all batch indices as one axis.
  const Sequences& all = attention.sequences;
  AttentionOutput partials = workspace.partials;
  partials.values.bytes.stride[0] *= all.batch_count;
  partials.lse.stride[0] *= all.batch_count;
  launch_merge(call, {partials.values, as_const(partials.lse), result, blocking.split_count,
                      all.batch_count * all.tokens, attention.heads, attention.value_width, all.tokens});
}

template <class Exec, int Rank>
void run_masked_attention(Context<Exec>& ctx, const MaskedInputs<Exec, Rank>& inputs,
                          const AttendedRows<Exec, Rank>& output) {
  const Call call(ctx, "masked_attention", inputs.options.enable_pdl);
  MaskedAttention attention = inputs.validate(call);
  auto output_shape = inputs.q.extents();
  output_shape[Rank - 1] = attention.value_width;
  attention.output = validate_output(call, output, inputs.options.lse, inputs.options.attn_sink, output_shape);
  const DynamicFloatTensor<4>& values = attention.output.values;
  call.require(values.is_float || values.is_float16 == attention.is_float16,
               "output holds {}, expected q's type or float", values.is_float16 ? "float16" : "bfloat16");
  const WorkspacePlan<MaskedWorkspace, Exec> planned(call, attention, inputs.options.path,
                                                     inputs.options.num_partitions);
  planned.run(inputs.options.status, attention.sequences.count,
              [&](MaskedAttention& aligned, const MaskedWorkspace& workspace, const FaultSink& faults) {
                aligned.faults = faults;
                launch_masked_kernels(call, aligned, planned.plan, workspace);
              });
}

template <class Exec, int Rank>
MaskedAttentionPlan get_public_plan(Context<Exec>& ctx, const MaskedInputs<Exec, Rank>& inputs) {
  const Call call(ctx, "plan_masked_attention", PlanOnly{});
  const WorkspacePlan<MaskedWorkspace, Exec> planned(call, inputs.validate(call), inputs.options.path,
                                                     inputs.options.num_partitions);
  call.as_float(inputs.options.attn_sink);
  return {planned.plan.path, planned.plan.blocking.split_count, planned.plan.builds_map, planned.get_bytes()};
}

}  // namespace
}  // namespace detail

template <class Exec>
void masked_attention(Context<Exec>& ctx, HeadRows<Exec, 4> q, HeadRows<Exec, 4> k, HeadRows<Exec, 4> v,
                      const Mask<Exec>& mask, AttendedRows<Exec, 4> output,
                      const MaskedAttentionOptions<Exec, 4>& options) {
  detail::run_masked_attention<Exec, 4>(ctx, {q, k, v, nullptr, mask, options}, output);
}

template <class Exec>
void masked_attention(Context<Exec>& ctx, HeadRows<Exec, 3> q, HeadRows<Exec, 3> k, HeadRows<Exec, 3> v,
                      const RaggedOffsets<Exec>& offsets, const Mask<Exec>& mask, AttendedRows<Exec, 3> output,
                      const MaskedAttentionOptions<Exec, 3>& options) {
  detail::run_masked_attention<Exec, 3>(ctx, {q, k, v, &offsets, mask, options}, output);
}

template <class Exec>
MaskedAttentionPlan plan_masked_attention(Context<Exec>& ctx, HeadRows<Exec, 4> q, HeadRows<Exec, 4> k,
                                          HeadRows<Exec, 4> v, const Mask<Exec>& mask,
                                          const MaskedAttentionOptions<Exec, 4>& options) {
  return detail::get_public_plan<Exec, 4>(ctx, {q, k, v, nullptr, mask, options});
}

template <class Exec>
MaskedAttentionPlan plan_masked_attention(Context<Exec>& ctx, HeadRows<Exec, 3> q, HeadRows<Exec, 3> k,
                                          HeadRows<Exec, 3> v, const RaggedOffsets<Exec>& offsets,
                                          const Mask<Exec>& mask, const MaskedAttentionOptions<Exec, 3>& options) {
  return detail::get_public_plan<Exec, 3>(ctx, {q, k, v, &offsets, mask, options});
}

// The overloads cannot be named as WINNOW_INSTANTIATE would. NOLINTBEGIN(bugprone-macro-parentheses)
#define WINNOW_FORM(Exec, Rank, ...)                                                                                \
  template void masked_attention(Context<Exec>&, HeadRows<Exec, Rank>, HeadRows<Exec, Rank>, HeadRows<Exec, Rank>,  \
                                 __VA_ARGS__, AttendedRows<Exec, Rank>, const MaskedAttentionOptions<Exec, Rank>&); \
  template MaskedAttentionPlan plan_masked_attention(Context<Exec>&, HeadRows<Exec, Rank>, HeadRows<Exec, Rank>,    \
                                                     HeadRows<Exec, Rank>, __VA_ARGS__,                             \
                                                     const MaskedAttentionOptions<Exec, Rank>&);
#define WINNOW_BOTH_FORMS(name, Exec) \
  WINNOW_FORM(Exec, 4, const Mask<Exec>&) WINNOW_FORM(Exec, 3, const RaggedOffsets<Exec>&, const Mask<Exec>&)
// NOLINTEND(bugprone-macro-parentheses)
WINNOW_ON_EACH_SPACE(WINNOW_BOTH_FORMS, masked_attention)

}  // namespace winnow
