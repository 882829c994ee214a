// Chooses a sampling call's kernel, grid and scratch.
#pragma once

#include "sampling/resident_kernel.hpp"
#include "sampling/slab_kernel.hpp"
#include "sampling/streaming_kernel.hpp"
#include "sampling/warp_kernel.hpp"

namespace winnow::detail {

struct SamplingShape {
  int batch;
  int row_size;  // 0 for gathered slabs.
  int chunk_width;
  int k_limit;
  bool is_simt = true;
  bool is_filtered = false;
  bool writes_slab = false;
  std::size_t row_bytes = 0;  // Of scratch, for the filter or the cached pairs.
};

enum class SamplingKernel { warp_sort, warp_search, slab, slab_two_per_sm, resident, streaming };

struct SamplingPlan {
  SamplingKernel kernel;
  Grid grid;
  SortedTopKPlan top_k{};  // For the slab kernels.
  int capacity = 0;        // The values of a resident slice, or the streaming kernel's candidates.
};

inline SamplingPlan plan_sampling(const Device& device, const SamplingShape& shape) {
  using enum SamplingKernel;
  // One warp takes as long as a few waves of large teams, and longer if it loads a filter.
  const int waves = shape.is_filtered ? 4 : 2;
  if (shape.is_simt && shape.row_size > 0 && shape.row_size <= max_warp_row && shape.batch > waves * device.sm_count) {
    if (shape.k_limit <= max_pairwise_count) {
      return {warp_sort, {shape.batch, get_layout_bytes<WarpSortScratch>(shape.is_filtered ? shape.row_size : 0)}};
    }
    if (!shape.writes_slab) return {warp_search, {shape.batch, sizeof(WarpSearchScratch)}};
  }
  // Every team of a cluster gets an SM, and at least four tiles.
  const int chunk_count = shape.row_size / shape.chunk_width;
  const int cluster =
      device.get_max_cluster_size(clamp(chunk_count / (4 * tile_chunks), 1, max_cluster_size), shape.batch);
  const std::int64_t teams = std::int64_t{shape.batch} * cluster;
  const bool sorts = shape.k_limit <= max_slab_entries;
  const bool is_greedy =
      shape.k_limit == 1 && shape.row_size > 0 && !shape.writes_slab && shape.batch <= device.sm_count;
  if (shape.is_simt && (!sorts || is_greedy)) {
    const int slice_size = round_up(ceil_div(shape.row_size, cluster), 8);
    const std::size_t bytes = get_layout_bytes<ResidentScratch>(ResidentScratch::get_lane_vectors(slice_size));
    // Searching a long slice takes more time than compacting it, unless that needs a filter's bitmap.
    const bool is_faster = slice_size <= 1 << 15 || shape.is_filtered || is_greedy;
    if (is_faster && bytes <= device.max_scratch_bytes) return {resident, {teams, bytes, cluster}, {}, slice_size};
  }
  if (!sorts) {
    // The candidates take the remaining scratch, up to a size that leaves some of the SM's memory as L1 cache.
    const std::size_t unused = device.max_scratch_bytes - get_layout_bytes<StreamingScratch>(shape.row_bytes, 0);
    const int capacity = min(static_cast<int>(min(unused, std::size_t{88} << 10) / sizeof(KeyIndex)), shape.row_size);
    return {streaming, {teams, get_layout_bytes<StreamingScratch>(shape.row_bytes, capacity), cluster}, {}, capacity};
  }
  const auto plan_slab = [&](SamplingKernel kernel, int groups) -> SamplingPlan {
    const auto top_k =
        SortedTopKPlan::make(chunk_count, shape.chunk_width, shape.k_limit, cluster, shape.is_simt, groups);
    return {kernel, {teams, get_layout_bytes<SlabScratch>(shape.row_bytes, top_k.max_groups), cluster}, top_k};
  };
  const SamplingPlan coarse = plan_slab(slab, 8192);
  if (shape.is_simt && shape.batch > device.sm_count && 2 * coarse.grid.scratch_bytes < device.max_scratch_bytes) {
    return {slab_two_per_sm, coarse.grid, coarse.top_k};
  }
  // If one team reads the top groups again, smaller groups are worth their scratch.
  const SamplingPlan fine = plan_slab(slab, 16384);
  return !coarse.top_k.cluster_collects && fine.grid.scratch_bytes <= device.max_scratch_bytes ? fine : coarse;
}

}  // namespace winnow::detail
