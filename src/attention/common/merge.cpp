#include "attention/common/merge.hpp"

#include <algorithm>
#include <bit>

#include "launch/launch.hpp"

namespace winnow {
namespace detail {

/// On a GPU, the columns of one thread, and the minimum number of lanes that share a row.
inline constexpr int merge_vector_size = 8;
inline constexpr int merge_group_lanes = 8;

/// The split-KV combine kernel. Each head of each token has 2^`row_shift` consecutive threads. A group of 8 lanes
/// merges the states of 8 splits while their values load. `LaneGroups` groups of a warp divide the splits of the same
/// columns. With `Listed` it reads `token_splits`; a run-time test for that measured up to 7% slower.
template <class T, bool Aligned, int LaneGroups = 1, bool Listed = false>
struct MergeKernel : Merge {
  static constexpr int threads = 128;
  static constexpr bool waits_for_primary_kernel = true;
  static constexpr int teams_per_sm = sizeof(T) == 2 ? 6 : 4;

  int row_shift;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    if (predicate.is_disabled(team)) return;
    constexpr int vector_size = Team::is_simt ? merge_vector_size : 128;
    const std::int64_t thread = std::int64_t{team.league_rank()} * Team::size + team.rank();
    const std::int64_t thread_row = thread >> row_shift;
    const bool is_valid = thread_row < tokens * heads;  // The others only take part in the shuffles.
    const int row = is_valid ? static_cast<int>(thread_row) : 0;
    const int token = row / heads;
    const int head = row % heads;
    if (Listed) team.wait_for_primary_kernel();
    const SplitRange splits = Listed ? token_splits[token] : SplitRange{0, split_count};
    const std::uint8_t* rows = partials.bytes.at(splits.first, token, head);
    const float* lse = partial_lse.at(splits.first, token, head);
    const int sequence = token / sequence_tokens;
    const int position = token % sequence_tokens;
    const unsigned rank_in_row = static_cast<unsigned>(thread) & ((1U << row_shift) - 1);
    const auto vector_index = static_cast<int>(rank_in_row / (LaneGroups * merge_group_lanes) * merge_group_lanes +
                                               rank_in_row % merge_group_lanes);
    const int first_column = is_valid ? vector_index * vector_size : width;
    team.wait_for_primary_kernel();

    const float sink = output.get_sink(head);
    for (int first = 0; first < width; first += (vector_size << row_shift) / LaneGroups) {
      const int column = first + first_column;
      Floats<vector_size> values{};
      const SoftmaxState state =
          accumulate_splits(team, rows + column * sizeof(T), width - column, lse, splits.end - splits.first, values);
      if (get_lane_group(team) > 0) continue;
      const float factor = state.get_inverse_sum(sink);
      WINNOW_UNROLL
      for (int i = 0; i < vector_size; ++i) values[i] *= factor;
      output.values.store_any(values, width - column, sequence, position, head, column);
      if (column == 0) output.store_lse(state, sequence, position, head);
    }
  }

 private:
  template <class Team>
  WINNOW_INLINE static int get_lane_group(const Team& team) {
    return team.lane() / merge_group_lanes % LaneGroups;
  }

  template <class Team, int N>
  WINNOW_INLINE SoftmaxState accumulate_splits(const Team& team, const std::uint8_t* source, int length,
                                               const float* lse, int split_count, Floats<N>& values) const {
    constexpr int group = min(Team::warp_size, Aligned ? merge_group_lanes : 2);
    SoftmaxState total;  // Its maximum is a natural logit.
    source += get_lane_group(team) * group * partials.bytes.stride[0];
    for (int iteration = 0; iteration < split_count;
         iteration += LaneGroups * group, source += (LaneGroups - 1) * group * partials.bytes.stride[0]) {
      const int first = iteration + get_lane_group(team) * group;
      const int split = first + team.lane() % group;
      float lane_lse = split < split_count ? lse[split * partial_lse.stride[0]] : -infinity;
      Pack<T, N> packs[group];
      WINNOW_UNROLL
      for (int i = 0; i < group; ++i, source += partials.bytes.stride[0]) {
        if (first + i < split_count) packs[i] = load_pack<T, N, Aligned>(source, length);
      }

      if (lane_lse == infinity) lane_lse = -infinity;  // FlashMLA's mark of an empty split.
      const SoftmaxState states[] = {{lane_lse, 1}};
      const auto merged = merge_states(states, make_lane_reduction<LaneGroups * group>(team), total.row_max, log2_e);
      const float rescale_factor = fast_exp2((total.row_max - merged.state.row_max) * log2_e);
      total = {merged.state.row_max, total.sum * rescale_factor + merged.state.sum};
      WINNOW_UNROLL
      for (int n = 0; n < N; ++n) values[n] *= rescale_factor;
      WINNOW_UNROLL
      for (int i = 0; i < group; ++i) {
        const float weight = team.shuffle(merged.factors[0], team.lane() / group * group + i);
        if (weight == 0) continue;  // An empty split's values are undefined.
        const Floats<N> split_values = to_floats(packs[i]);
        WINNOW_UNROLL
        for (int n = 0; n < N; ++n) values[n] += weight * split_values[n];
      }
    }
    WINNOW_UNROLL
    for (int lanes = group; lanes < LaneGroups * group; lanes *= 2) {
      WINNOW_UNROLL
      for (int n = 0; n < N; ++n) values[n] += team.shuffle_xor(values[n], lanes);
    }
    return {total.row_max * log2_e, total.sum};
  }
};

template <bool Aligned, int LaneGroups = 1, bool Listed = false, class Exec>
void launch_merge_kernel(const Call<Exec>& call, const Merge& merge) {
  constexpr int threads = is_simt<Exec> ? MergeKernel<float, Aligned>::threads : 1;
  const auto vector_count =
      static_cast<unsigned>(min(max(ceil_div(merge.width, merge_vector_size), +merge_group_lanes), +threads));
  const auto row_shift = static_cast<int>(std::bit_width(LaneGroups * vector_count - 1));
  const auto launch_type = [&]<class T>(T /*element*/) {
    launch(call, "winnow::merge_attention_states",
           {ceil_div(std::int64_t{merge.tokens} * merge.heads << row_shift, threads)},
           MergeKernel<T, Aligned, LaneGroups, Listed>{merge, row_shift});
  };
  if (merge.partials.is_float) return launch_type(float{});
  merge.partials.is_float16 ? launch_type(float16{}) : launch_type(bfloat16{});
}

template <class Exec>
void launch_merge(const Call<Exec>& call, const Merge& merge) {
  const std::int64_t rows = std::int64_t{merge.tokens} * merge.heads;
  call.in_range("tokens x heads", rows, 0, int32_max);
  if constexpr (is_simt<Exec>) {
    constexpr int groups = 32 / merge_group_lanes;
    // Most listed tokens have few splits, so more threads are profitable only within one wave.
    if (merge.token_splits && rows <= 8 * call.device().sm_count)
      return launch_merge_kernel<true, groups, true>(call, merge);
    if (merge.token_splits) return launch_merge_kernel<true, 1, true>(call, merge);
    if (merge.width % 8 == 0 && rows_aligned(merge.partials.bytes, 16)) {
      // The choice is independent of `rows`, since a fixed split must give the same bits in any batch.
      if (merge.split_count > 2 * merge_group_lanes) return launch_merge_kernel<true, groups>(call, merge);
      return launch_merge_kernel<true>(call, merge);
    }
  }
  launch_merge_kernel<false>(call, merge);
}

WINNOW_INSTANTIATE(launch_merge)

/// Returns whether `output` is exactly one split of `parts`, and overlaps no other. A thread reads its columns of every
/// split before it writes them, so such a merge works in place.
template <class Output, class Input>
bool is_one_split(const Output& output, const Input& parts) {
  const MemoryLayout all = get_layout(parts);
  const MemoryLayout target = get_layout(output);
  if (!overlaps(all, target) || overlaps_itself(all)) return false;
  MemoryLayout split{all.address, {}, {}, all.rank - 1, all.element_bytes};
  std::copy_n(all.extents + 1, split.rank, split.extents);
  std::copy_n(all.strides + 1, split.rank, split.strides);
  for (std::int64_t i = 0; i < all.extents[0]; ++i, split.address += all.strides[0]) {
    if (is_same_array(split, target)) return true;
  }
  return false;
}

}  // namespace detail

template <class Exec>
void merge_attention_states(Context<Exec>& ctx, Tensor<Exec, 4, const float, const bfloat16, const float16> parts,
                            Tensor<Exec, 3, const float> part_lse, Tensor<Exec, 3, bfloat16, float16, float> output,
                            const MergeOptions<Exec>& options) {
  const detail::Call call(ctx, "merge_attention_states", options.enable_pdl);
  const auto [count, tokens, heads, width] = parts.extents();
  call.in_range("the number of parts", count, 0, max_partitions);
  call.in_range("the number of tokens", tokens, 0, detail::int32_max);
  call.in_range("the number of heads", heads, 0, max_heads);
  call.in_range("the width of parts", width, 1, 1 << 20);
  call.rows("parts", parts, parts.extents());
  call.shape("part_lse", part_lse, {count, tokens, heads});
  detail::Merge merge{
      detail::DynamicFloatTensor<4>::from_tensor(parts),
      detail::strided(part_lse),
      detail::validate_output(call, output, options.lse, options.attn_sink, std::array{tokens, heads, width}),
      static_cast<int>(count),
      static_cast<int>(tokens),
      static_cast<int>(heads),
      static_cast<int>(width)};
  if (detail::is_one_split(output, parts)) call.arguments().allow_overlap("output", "parts");
  if (options.lse && detail::overlaps(detail::get_layout(options.lse), detail::get_layout(part_lse))) {
    // Several warps read a row's lse, and one of them writes the result.
    call.arguments().allow_overlap("lse", "part_lse");
    merge.partial_lse = call.copy_input(part_lse);
  }
  call.start();
  detail::launch_merge(call, merge);
}

WINNOW_INSTANTIATE(merge_attention_states)

}  // namespace winnow
