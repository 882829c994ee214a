// Sparse MLA on sm90: warp-specialized split-KV FlashAttention with swapped operands. Keys are the M dimension of Q K^T
// and the A operand of both GEMMs, in registers, so FP8 rows are upcast between shared memory and the tensor cores.
// Parameters: `C` has the cache format, the row width and the 16, 32 or 64 heads of a team. A tile has 64 keys.
// Thread mapping: two PV warpgroups, which also run the softmax, one QK warpgroup and one producer warpgroup.
#pragma once

#include "attention/mla/sm90/epilogue.hpp"
#include "attention/mla/sm90/producer.hpp"
#include "attention/mla/sm90/queries.hpp"
#include "attention/mla/sm90/scores.hpp"
#include "attention/mla/sm90/values.hpp"
#include "attention/mla/sm90/whole_row_queries.hpp"
#include "launch/prefetch_parameters.hpp"

namespace winnow::detail::sm90 {

template <class Team, class C, class Tiles>
WINNOW_DEVICE void run_warp_role(const Team& team, Shared<C>& shared, const Tiles& tiles, int warp) {
  // The accumulator of 64 heads needs more than a quarter of the register file per warpgroup.
  constexpr int min_load_registers = C::has_rotary || C::has_float_scales ? 24 : 32;
  constexpr int load_registers = C::heads == 64 ? min_load_registers : launch_registers;
  constexpr int value_registers = C::heads == 64 ? 176 : launch_registers;
  constexpr bool is_grouped = Tiles::template are_groups<C::heads>;
  const auto& params = tiles.params;
  const int lane = team.lane();
  if (warp >= compute_warps) {
    RowProducer<C> producer(shared, params.row_cache_policy, params.multicasts ? team.cluster_rank() : -1,
                            warp - compute_warps, lane);
    set_registers<load_registers, launch_registers>();
    const auto load_rotations = [&](const WorkTile& /*work*/, [[maybe_unused]] const SlotRange& range,
                                    [[maybe_unused]] int iteration) {
      if constexpr (!C::has_rotary) {
        if (params.is_compressed() && iteration > 0 && warp == compute_warps)
          shared.get_rotations(iteration)[lane] = params.load_rotation(range.count > 0, range.position, lane);
      }
    };
    load_work_tiles(tiles, producer, warp - compute_warps, load_rotations);
    if (!C::fp8_latent || C::has_block_scales) wait_for_copies();
    return;
  }

  const WorkTile first = tiles.get_work(0);
  prefetch_parameters(params, shared.unused);
  team.wait_for_primary_kernel();
  load_queries<compute_warps, ComputeBarrier>(team, shared, params, first, 0, {}, warp);
  Progress<C::stages> progress;
  if (warp >= value_warps) {
    set_registers<4 * launch_registers - load_registers - 2 * value_registers, launch_registers>();
    for (int iteration = 0; iteration < tiles.get_count(); ++iteration) {
      if (iteration > 0) {
        load_queries<score_warps, ScoreBarrier>(team, shared, params, tiles.get_work(iteration), iteration,
                                                progress.rows, warp - value_warps);
      }
      const std::uint8_t* masks =
          is_grouped ? params.attention.groups.get_masks(tiles.get_work(iteration).token) : nullptr;
      QkConsumer<C>(shared, warp - value_warps, lane).template run<is_grouped>(progress, masks);
    }
  } else {
    set_registers<value_registers, launch_registers>();
    for (int iteration = 0; iteration < tiles.get_count(); ++iteration) {
      WarpSoftmax<C> softmax(shared, warp, lane);
      PvConsumer<C> pv_consumer(shared, warp, lane);
      pv_consumer.run(progress, softmax);
      if (params.is_compressed() && warp == value_warps - 1) pv_consumer.rotate_back(shared.get_rotations(iteration));
      const WorkTile work = tiles.get_work(iteration);
      if constexpr (is_grouped) tiles.check_finite(work, pv_consumer.get_accumulators());
      MlaEpilogue<C, Team>(team, shared, params, work, tiles.get_cluster_splits()).run(softmax, pv_consumer);
    }
  }
}

}  // namespace winnow::detail::sm90
