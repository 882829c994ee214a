#include "selection/top_k.hpp"

#include <winnow/top_k.hpp>

#include "launch/launch.hpp"
#include "selection/sort_by_value.hpp"
#include "selection/top_k_kernels.hpp"

namespace winnow {
namespace detail {
namespace {

constexpr int team_threads = 256;
/// The values that such a team holds in registers, or in one stage of its compaction.
constexpr int stage_size = lane_values * team_threads;

std::size_t get_scratch_bytes(const TopK& top_k, CompactionPlan plan, int threads = team_threads) {
  return top_k.score_bytes == 4 ? get_layout_bytes<UnsortedTopKScratch<float>>(threads, plan)
                                : get_layout_bytes<UnsortedTopKScratch<bfloat16>>(threads, plan);
}

/// Returns a capacity for the values above the estimated threshold, with a margin for its variance as far as the
/// scratch permits, or 0 if even a team's expected share does not fit.
int plan_candidate_capacity(const Device& device, const TopK& top_k, int stages, int cluster) {
  const ThresholdSample sample(top_k.size, top_k.k);
  const std::size_t unused = device.max_scratch_bytes - get_scratch_bytes(top_k, {stages, 1});
  const auto limit = static_cast<float>(unused / (top_k.score_bytes + 4));
  if (!sample.is_selective() || sample.spacing * sample.rank > limit * static_cast<float>(cluster)) return 0;
  return static_cast<int>(min(sample.spacing * get_safe_rank(1.05F * sample.rank), limit));
}

int plan_cluster(const Device& device, int size, std::int64_t lists) {
  const int stages = ceil_div(size, stage_size);
  if (stages <= 1) return 1;
  // Half a stage per team saves time only up to 8 teams, since the exchanges grow with the cluster.
  const int cluster = device.get_max_cluster_size(clamp(max(stages, min(2 * stages, 8)), 1, max_cluster_size), lists);
  // Two teams on each SM are faster than one that compacts its slice.
  const bool fits_twice =
      stages <= max_cluster_size && device.get_max_cluster_size(stages, ceil_div(lists, 2)) == stages;
  return fits_twice ? max(cluster, stages) : cluster;
}

}  // namespace

TopKPlan plan_top_k(const Device& device, const TopK& top_k, bool is_simt) {
  const std::int64_t lists = std::int64_t{top_k.rows} * top_k.groups;
  if (is_simt && top_k.size <= max_warp_row && lists > device.sm_count) return {{lists}, 32};
  const int padded_size = top_k.size + (rows_aligned(top_k.scores, 16) ? 0 : 8);
  TopKPlan plan{{0, 0, plan_cluster(device, padded_size, lists)}, team_threads};
  int min_teams = plan.grid.cluster;
  // If one list may be far longer than the others, the largest clusters let it take teams from adjacent lists.
  const int resident = device.resident_clusters[max_cluster_size];
  const bool may_be_long = (top_k.lengths || top_k.candidates.batch) && top_k.size >= 2 * max_cluster_size * stage_size;
  if (may_be_long && lists > resident && lists <= max_cluster_size / 2 * resident) {
    plan.grid.cluster = max_cluster_size;
    plan.cluster_lists = ceil_div(static_cast<int>(lists), resident);
    min_teams = 1;
  }
  plan.grid.teams = ceil_div(lists, plan.cluster_lists) * plan.grid.cluster;

  const int slice_stages = ceil_div(padded_size, min_teams * stage_size);
  if (is_simt && slice_stages == 2 && top_k.score_bytes == 4 && plan.grid.teams <= device.sm_count) {
    plan.threads = 2 * team_threads;
  } else if (!is_simt || slice_stages > 1) {
    // A second stage of floats would leave room for fewer teams per SM.
    const bool has_many_teams = plan.grid.teams > 2 * device.sm_count && top_k.score_bytes == 4;
    const bool has_scratch = is_simt && 4 * get_scratch_bytes(top_k, {2, 0}) < 3 * device.max_scratch_bytes;
    const int stages = has_scratch && !has_many_teams ? 2 : 1;
    plan.capacity = plan_candidate_capacity(device, top_k, stages, min_teams);
    plan.stages = plan.capacity > 0 ? stages : 0;
  }
  plan.grid.scratch_bytes = get_scratch_bytes(top_k, {plan.stages, plan.capacity}, plan.threads);
  return plan;
}

template <class T, class Exec>
void launch_top_k(const Call<Exec>& call, const TopK& top_k) {
  const TopKPlan plan = plan_top_k(call.device(), top_k, is_simt<Exec>);
  constexpr const char* label = "winnow::top_k_indices";
  if constexpr (is_simt<Exec>) {
    if (plan.threads == 32) return launch(call, label, plan.grid, WarpTopKKernel<T>{{top_k}});
    if constexpr (sizeof(T) == 4) {
      if (plan.threads > team_threads)
        return launch(call, label, plan.grid, TopKKernel<T, 2 * team_threads>{{top_k}, {}, 1});
    }
  }
  launch(call, label, plan.grid,
         TopKKernel<T, team_threads>{{top_k}, {plan.stages, plan.capacity}, plan.cluster_lists});
}

#define WINNOW_TOP_K_INSTANCE(T, Exec) template void launch_top_k<T>(const Call<Exec>&, const TopK&);
WINNOW_ON_EACH_SPACE(WINNOW_TOP_K_INSTANCE, float)

}  // namespace detail

template <class Exec>
void top_k_indices(Context<Exec>& ctx, FloatTensor<Exec, 2> scores, IndexOutput<Exec, 2> indices,
                   const TopKOptions<Exec>& options) {
  using namespace detail;
  const Call call(ctx, "top_k_indices", options.enable_pdl);
  const auto [rows, size] = scores.extents();
  const std::int64_t k = indices.extent(1);
  call.in_range("the number of rows", rows, 0, int32_max);
  call.in_range("the length of a row", size, 0, max_top_k_row);
  call.in_range("k", k, 0, max_top_k_row);
  call.rows("scores", scores, {rows, size});
  call.rows("indices", indices, {rows, k});
  call.optional_shape("lengths", options.lengths, {rows});
  call.optional_shape("values", options.values, {rows, k});
  call.optional_shape("counts", options.counts, {rows});
  if (options.sort_by_value) call.in_range("k with sort_by_value", k, 0, max_sorted_top_k);
  const TopK top_k{.scores = as_one_group(as_const(strided_bytes(scores))),
                   .score_bytes = static_cast<int>(scores.element_bytes()),
                   .rows = static_cast<int>(rows),
                   .size = static_cast<int>(size),
                   .k = static_cast<int>(k),
                   .indices = as_one_group(make_index_output(indices)),
                   .values = strided(options.values),
                   .counts = make_index_output(options.counts),
                   .lengths = call.as_int32(options.lengths, {.fault = Fault::index_out_of_range})};
  call.start(options.status, rows);
  with_float_type(scores, [&]<class T>(T /*element*/) {
    launch_top_k<T>(call, top_k);
    if (!options.sort_by_value || k <= 1) return;
    launch(call, "winnow::top_k_indices::sort", {rows, sizeof(KeyIndex) * k}, SortByValueKernel<T>{top_k});
  });
}

WINNOW_INSTANTIATE(top_k_indices)

}  // namespace winnow
