// Masked attention on sm90: FlashAttention-3, persistent, with warp specialization and ping-pong scheduling.
// Parameters: element type `T`, the key and value widths of `Scratch`, blocks of 128 query rows, and tiles of 128 keys,
// or of 64 for values wider than 128.
// Thread mapping: two consumer warpgroups, one scheduler warp, and three producer warps for Q and K, V, and the bias.
#pragma once

#include "attention/dense/sm90/consumer.hpp"
#include "attention/dense/sm90/producer.hpp"
#include "attention/dense/sm90/scheduler.hpp"

namespace winnow::detail::sm90::masked {

template <class T, class Scratch>
struct Kernel : Params {
  static constexpr int threads = 32 * (consumer_warps + producer_warps + 1);
  static constexpr bool waits_for_primary_kernel = true;
  static constexpr int scheduler_warp = consumer_warps;
  static constexpr int launch_registers = 168;

  template <class Team>
  WINNOW_DEVICE void operator()(const Team& team) const {
    auto& shared = *reinterpret_cast<Scratch*>(team.scratch());
    const int warp = make_warp_uniform(team.warp());
    if (team.rank() == 0) shared.init_barriers(cluster);
    if (team.rank() == 32) {
      queries.prefetch_descriptor();
      keys.prefetch_descriptor();
      values.prefetch_descriptor();
    }
    team.barrier();
    if (cluster > 1) team.cluster_barrier();

    if (warp < consumer_warps) {
      set_registers<224, launch_registers>();
      team.wait_without_trigger();
      Consumer<T, Scratch, Team>(team, *this, shared, warp).run();
    } else {
      set_registers<56, launch_registers>();
      // The first block's work items may depend on the parameters only.
      if (warp != scheduler_warp || scheduler_reads_memory) team.wait_without_trigger();
      Producer<Scratch, Team> producer(team, *this, shared);
      if (warp == scheduler_warp) {
        SchedulerWarp<Scratch, Team>(team, *this, shared).run();
        team.wait_for_primary_kernel();  // Releases the next kernel only now: a pending launch slows this one by 2 us.
      }
      if (warp == scheduler_warp + 1) producer.load_queries_and_keys();
      if (warp == scheduler_warp + 2) producer.load_values();
      if (warp == scheduler_warp + 3) producer.load_bias();
    }
    if (cluster > 1) team.cluster_sync_relaxed();  // The other team may still arrive at these barriers.
  }
};

}  // namespace winnow::detail::sm90::masked
