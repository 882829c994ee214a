// The warp roles of the sm90 MLA kernels whose QK warpgroup holds the queries in registers and runs the softmax.
#pragma once

#include "attention/mla/sm90/tiles.hpp"

namespace winnow::detail::sm90 {

/// `ScoreRegisters` are those of a QK thread. The PV warpgroups get all that remain.
template <class Producer, class QkConsumer, class PvConsumer, int ScoreRegisters, class Team, class Shared, class Tiles>
WINNOW_DEVICE void run_fused_softmax_role(const Team& team, Shared& shared, const Tiles& tiles, int warp) {
  constexpr int load_registers = 24;
  constexpr bool is_grouped = Tiles::template are_groups<sm90_max_block_heads>;
  const Attention& attention = tiles.params.attention;
  const AttentionOutput& output = attention.output;
  const float& cache_scale = attention.keys.cache.layout.cache_scale;
  const int lane = team.lane();
  team.wait_for_primary_kernel();
  Progress<std::extent_v<decltype(Shared::headers)>> progress;
  if (warp >= compute_warps) {
    set_registers<load_registers, launch_registers>();
    Producer producer(shared, warp - compute_warps, lane);
    load_work_tiles(tiles, producer, warp - compute_warps,
                    [&](const WorkTile& work, const SlotRange& /*range*/, int /*iteration*/) {
                      producer.load_queries(attention, work);
                    });
    wait_for_copies();
  } else if (warp >= value_warps) {
    set_registers<ScoreRegisters, launch_registers>();
    for (int iteration = 0; iteration < tiles.get_count(); ++iteration) {
      const std::uint8_t* masks = is_grouped ? attention.groups.get_masks(tiles.get_work(iteration).token) : nullptr;
      QkConsumer(shared, progress, warp - value_warps, lane, cache_scale * attention.scale * log2_e)
          .template run<is_grouped>(team, masks, [&](const SoftmaxState& state, int head) {
            return finish_head(attention, tiles.get_work(iteration), state, head, lane);
          });
    }
  } else {
    set_registers<(4 * launch_registers - load_registers - ScoreRegisters) / 2, launch_registers>();
    for (int iteration = 0; iteration < tiles.get_count(); ++iteration) {
      PvConsumer pv_consumer(team, shared, warp);
      pv_consumer.run(progress);
      const WorkTile work = tiles.get_work(iteration);
      if constexpr (is_grouped) tiles.check_finite(work, pv_consumer.get_accumulators());
      output.values.is_float ? pv_consumer.template store<float>(output, work)
                             : pv_consumer.template store<bfloat16>(output, work);
    }
  }
}

}  // namespace winnow::detail::sm90
