// The launch of any sm90 MLA kernel.
#pragma once

#include "attention/mla/sm90/scheduler.hpp"
#include "launch/launch.hpp"

namespace winnow::detail::sm90 {

/// Returns the most work tiles per team that do not lengthen the last wave. Lengths that may differ need many waves, so
/// that the hardware's block scheduler can balance them.
inline int get_iteration_count(const Attention& attention, std::int64_t work_count, int wave_size) {
  const auto waves = static_cast<int>(ceil_div(work_count, wave_size));
  const int min_waves = !attention.groups && (attention.keys.dense || attention.keys.lengths) ? 16 : 1;
  int iteration_count = clamp(waves / min_waves, 1, attention.filter ? 32 : int32_max);
  while (round_up(waves, iteration_count) > waves + waves / 64) --iteration_count;
  return iteration_count;
}

template <class Scratch, Schedule Kind, class Params = SchedulerParams>
void launch_kernel(const Call<Kokkos::Cuda>& call, const Attention& attention, const AttentionPlan& plan) {
  static_assert(sizeof(Scratch) <= 227 * 1024);
  const int head_blocks = ceil_div(attention.heads, plan.block_heads);
  const int cluster_splits = plan.in_cluster ? plan.split_count : 1;
  const bool multicasts = Scratch::may_multicast && !plan.in_cluster && head_blocks % 2 == 0;
  const int cluster = multicasts ? 2 : cluster_splits;
  const int resident = call.device().resident_clusters[cluster] * cluster;
  const std::int64_t work_count = std::int64_t{plan.is_stream_k ? 1 : attention.tokens} * plan.split_count;
  const int iteration_count =
      plan.in_cluster ? 1 : get_iteration_count(attention, work_count, max(resident / head_blocks, 1));
  const std::int64_t teams = ceil_div(work_count, iteration_count) * head_blocks;
  const auto prefetch_bytes =
      static_cast<int>(attention.read_next.size() / clamp<std::int64_t>(teams, 1, resident) / 16 * 16);
  const Batch& batch = attention.keys.batch;
  const auto row_cache_policy = batch && batch.rows <= batch.sequences ? CachePolicy::evict_first : CachePolicy::normal;
  const SchedulerParams params{attention,
                               plan.block_heads,
                               Divisor(head_blocks),
                               Divisor(cluster_splits),
                               Divisor(plan.split_count / cluster_splits),
                               static_cast<int>(work_count),
                               multicasts,
                               iteration_count,
                               resident,
                               prefetch_bytes,
                               row_cache_policy};
  const char* label =
      attention.compressed ? "winnow::compute_compressed_attention::hopper" : "winnow::sparse_mla_attention::hopper";
  launch_extended(call, label, {teams, sizeof(Scratch), cluster},
                  AttentionKernel<Scratch, Kind, Params>{Params(params)});
}

/// Calls `visit` with `block_heads` as a `std::integral_constant`.
template <int Heads = sm90_max_block_heads, class Visit>
void with_block_heads(int block_heads, const Visit& visit) {
  if constexpr (Heads > sm90_min_block_heads) {
    if (block_heads < Heads) return with_block_heads<Heads / 2>(block_heads, visit);
  }
  visit(std::integral_constant<int, Heads>{});
}

}  // namespace winnow::detail::sm90
