#include "attention/region/attention.hpp"

#include <bit>
#include <utility>

#include "attention/common/merge.hpp"
#include "attention/common/planning.hpp"

namespace winnow {
namespace detail {

/// Splits only the rows that do not fill a wave, until they fill one, so the device bounds the workspace. After many
/// waves, teams end at different times anyway, and nothing is split.
RegionSplits plan_region_splits(RegionAttention attention, const Device& device, const TeamShape& team,
                                int fixed_splits) {
  constexpr int max_waves = 4;
  const auto blocks = static_cast<unsigned>(ceil_div(attention.heads, region_block_heads));
  attention.team_blocks = min(static_cast<int>(std::bit_ceil(blocks)), team.max_blocks);
  const RegionSplits all_rows{max(fixed_splits, 1), attention.rows, attention.team_blocks};
  const auto sm_teams = min<std::int64_t>(device.max_scratch_bytes / team.scratch_bytes, team.max_resident);
  const std::int64_t resident_teams = device.sm_count * (device.is_gpu ? sm_teams : 1);
  const std::int64_t waves = attention.get_teams_per_split() / resident_teams;
  if (fixed_splits > 0 || attention.get_teams_per_split() == 0 || waves > max_waves) return all_rows;

  const std::int64_t row_teams = attention.get_teams_per_split() / attention.rows.count;
  const auto full_wave_rows = static_cast<int>(waves * resident_teams / row_teams);
  const Interval last_rows{attention.rows.first + full_wave_rows, attention.rows.count - full_wave_rows};
  const int split_count =
      plan_splits({.work_count = last_rows.count * row_teams,
                   .resident_teams = resident_teams,
                   .max_splits = ceil_div(attention.source.get_max_keys(), 2 * region_tile_keys * team.tiles_at_once)});
  return last_rows.count > 0 && split_count > 1 ? RegionSplits{split_count, last_rows, attention.team_blocks}
                                                : all_rows;
}

namespace {

/// Returns how many of the first rows run in groups that share regions. A group is not split, so those that would leave
/// most of a wave idle run on their own.
int plan_grouped_rows(const RegionAttention& attention, const Device& device, const TeamShape& team) {
  constexpr int min_keys = 256;
  const RegionSource& source = attention.source;
  if (!team.can_share_regions || attention.heads > region_block_heads || source.get_max_keys() < min_keys ||
      source.rows <= source.cache.sequences) {
    return 0;
  }
  const std::int64_t wave_teams = std::int64_t{device.sm_count} * team.max_resident;
  const std::int64_t teams = std::int64_t{source.rows / group_rows} * source.cache.groups;
  const bool fills_last_wave = 4 * (teams % wave_teams) >= 3 * wave_teams;
  return static_cast<int>((fills_last_wave ? teams : teams - teams % wave_teams) / source.cache.groups) * group_rows;
}

template <class Exec>
RegionAttention validate_region_inputs(const Call<Exec>& call, const Tensor<Exec, 4, const bfloat16, const float16>& q,
                                       const KvCache<Exec>& cache, const QueryRows<Exec>& rows,
                                       const IndexTensor<Exec, 3>& regions, const RegionLayout& layout) {
  const RegionSource source = validate_regions(call, cache, rows, regions, layout);
  call.shape("regions", regions, {source.rows, regions.extent(1) == 1 ? 1 : source.cache.groups, source.columns});
  call.in_range("the number of heads in a group", q.extent(2), 0, max_heads);
  call.rows("q", q, {source.rows, source.cache.groups, q.extent(2), source.cache.width});
  check_matches_cache(call, "q", q, source.cache);
  return {DynamicFloatTensor<4>::from_tensor(q), source, static_cast<int>(q.extent(2))};
}

/// The sm80 kernel copies rows in 16-byte vectors.
bool is_sm80_supported(const KvRows& cache) { return cache.width <= max_sm80_width && cache.aligned_to(16); }

struct RegionWorkspace {
  using Problem = RegionAttention;
  using Plan = RegionSplits;

  AttentionOutput partials{};
  std::uint8_t* is_pending = nullptr;

  RegionWorkspace(Arena& arena, const RegionAttention& attention, const RegionSplits& plan) {
    const KvRows& cache = attention.source.cache;
    if (plan.grouped_rows > 0) is_pending = arena.allocate<std::uint8_t>(plan.grouped_rows / group_rows * cache.groups);
    if (plan.split_count == 1) return;
    partials = allocate_partials(arena, plan.split_count, std::int64_t{plan.rows.count} * cache.groups, attention.heads,
                                 cache.width);
  }

  static AlignedCopies align_rows(Arena& arena, RegionAttention& attention, const Device& device, Path /*path*/) {
    const KvRows& cache = attention.source.cache;
    const double elements = 1.0 * attention.source.rows * cache.groups * attention.heads * cache.width;
    AlignedCopies copies;
    if (device.is_gpu && is_sm80_supported(cache) && AlignedCopies::can_hold(elements, elements)) {
      const std::array<std::int64_t, 4> shape{attention.source.rows, cache.groups, attention.heads, cache.width};
      copies.replace_input(arena, attention.q.bytes, shape, sizeof(bfloat16));
      copies.replace_output(arena, attention.output.values, shape);
    }
    return copies;
  }

  template <class Exec>
  static Plan make_plan(const Call<Exec>& call, const Device& device, const RegionAttention& attention, Path /*path*/,
                        int fixed_splits) {
    call.in_range("num_partitions", fixed_splits, 0, max_partitions);
    const KvRows& cache = attention.source.cache;
    TeamShape team = get_portable_team_shape(cache, device);
    bool on_tensor_cores = false;
    if constexpr (is_simt<Exec>) {
      on_tensor_cores = is_sm80_supported(cache) && rows_aligned(attention.q.bytes, 16) &&
                        rows_aligned(attention.output.values.bytes, 16) &&
                        get_sm80_team_shape(attention.source, device).scratch_bytes <= device.max_scratch_bytes;
      if (on_tensor_cores) team = get_sm80_team_shape(attention.source, device);
    }
    call.require(team.scratch_bytes <= device.max_scratch_bytes,
                 "heads of {} values need {} bytes of shared memory, and this device has {}", cache.width,
                 team.scratch_bytes, device.max_scratch_bytes);
    call.in_range("rows x groups x heads", attention.get_total_heads(), 0, int32_max);
    const int grouped_rows = fixed_splits == 0 ? plan_grouped_rows(attention, device, team) : 0;
    RegionAttention other_rows = attention;
    other_rows.rows = {grouped_rows, attention.rows.count - grouped_rows};
    RegionSplits splits = plan_region_splits(other_rows, device, team, fixed_splits);
    splits.grouped_rows = grouped_rows;
    const std::int64_t split_heads = std::int64_t{splits.rows.count} * cache.groups * attention.heads;
    call.in_range("rows x groups x heads x splits", split_heads * splits.split_count, 0, int32_max);
    splits.on_tensor_cores = on_tensor_cores;
    return splits;
  }
};

template <class Exec>
void launch_region_kernels(const Call<Exec>& call, RegionAttention& attention, const RegionSplits& plan,
                           const RegionWorkspace& workspace) {
  const AttentionOutput& partials = workspace.partials;
  const auto launch_rows = [&](Interval rows) {
    attention.rows = rows;
    if (!plan.on_tensor_cores) {
      launch_portable_region_attention(call, attention);
    } else if constexpr (is_simt<Exec>) {
      launch_sm80_region_attention(call, attention);
    }
  };
  if (plan.grouped_rows > 0) {
    attention.is_pending = workspace.is_pending;
    attention.shares_regions = true;
    attention.team_blocks = group_rows;
    launch_rows({0, plan.grouped_rows});
    attention.shares_regions = false;
    attention.team_blocks = plan.team_blocks;
    launch_rows({0, plan.grouped_rows});
    attention.is_pending = nullptr;
  }
  attention.team_blocks = plan.team_blocks;
  if (plan.split_count == 1) return launch_rows(plan.rows);
  launch_rows({plan.grouped_rows, plan.rows.first - plan.grouped_rows});
  AttentionOutput result = std::exchange(attention.output, partials);
  attention.split_count = plan.split_count;
  launch_rows(plan.rows);

  const KvRows& cache = attention.source.cache;
  result.values.bytes.data = result.values.bytes.at(plan.rows.first);
  if (result.lse) result.lse.data = result.lse.at(plan.rows.first);
  launch_merge(call, {.partials = partials.values,
                      .partial_lse = as_const(partials.lse),
                      .output = result,
                      .split_count = plan.split_count,
                      .tokens = plan.rows.count * cache.groups,
                      .heads = attention.heads,
                      .width = cache.width,
                      .sequence_tokens = cache.groups});
}

}  // namespace
}  // namespace detail

template <class Exec>
void region_attention(Context<Exec>& ctx, Tensor<Exec, 4, const bfloat16, const float16> q, const KvCache<Exec>& cache,
                      const QueryRows<Exec>& rows, IndexTensor<Exec, 3> regions, float scale,
                      Tensor<Exec, 4, bfloat16, float16, float> output, const RegionOptions<Exec>& options) {
  const detail::Call call(ctx, "region_attention", options.enable_pdl);
  detail::RegionAttention attention = detail::validate_region_inputs(call, q, cache, rows, regions, options.layout);
  call.finite("scale", scale);
  attention.output = detail::validate_output(call, output, options.lse, {}, q.extents());
  attention.scale = scale;
  const detail::WorkspacePlan<detail::RegionWorkspace, Exec> planned(call, attention, Path::automatic,
                                                                     options.num_partitions);
  planned.run(options.status, attention.source.rows, [&](auto& aligned, const auto& workspace, const auto& faults) {
    aligned.source.faults = faults;
    if (aligned.get_total_heads() > 0) detail::launch_region_kernels(call, aligned, planned.plan, workspace);
  });
}

template <class Exec>
RegionPlan plan_region_attention(Context<Exec>& ctx, Tensor<Exec, 4, const bfloat16, const float16> q,
                                 const KvCache<Exec>& cache, const QueryRows<Exec>& rows, IndexTensor<Exec, 3> regions,
                                 const RegionOptions<Exec>& options) {
  const detail::Call call(ctx, "plan_region_attention", detail::PlanOnly{});
  const detail::WorkspacePlan<detail::RegionWorkspace, Exec> planned(
      call, detail::validate_region_inputs(call, q, cache, rows, regions, options.layout), Path::automatic,
      options.num_partitions);
  return {planned.plan.on_tensor_cores, planned.plan.split_count, planned.get_bytes()};
}

WINNOW_INSTANTIATE(region_attention)
WINNOW_INSTANTIATE(plan_region_attention)

}  // namespace winnow
