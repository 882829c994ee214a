// A weight-stationary batched GEMM: a team keeps one head's weights in shared memory, and streams tiles of 128 tokens.
// Thread mapping: two consumer warpgroups, one producer warp, and three warps that rotate queries.
#pragma once

#include "attention/mla/projection/sm90/consumer.hpp"
#include "attention/mla/projection/sm90/rotation.hpp"

namespace winnow::detail::sm90::projection {

struct Kernel : Params {
  static constexpr int threads = 32 * (consumer_warps + 1 + rotation_warps);
  static constexpr bool waits_for_primary_kernel = true;

  /// The kernel is never a call's first, so it may load the weights before the primary kernel ends.
  template <class Team>
  WINNOW_DEVICE void operator()(const Team& team) const {
    if (work.predicate.is_disabled(team)) return;
    auto& shared = *reinterpret_cast<Shared*>(team.scratch());
    const int warp = make_warp_uniform(team.warp());
    const WorkTile tile = get_work_tile(team.league_rank());
    if (team.rank() == 0) {
      shared.pipeline.init(consumer_warps);
      fence_proxy_async();
    }
    team.barrier();
    if (warp < consumer_warps) return Consumer(*this, shared, tile, warp, team.lane()).run();

    team.wait_for_primary_kernel();
    if (warp == consumer_warps) return load_inputs(shared, tile);
    for (int token = (warp - consumer_warps - 1) * team.league_size() + team.league_rank();
         token < work.rotation.rotated; token += rotation_warps * team.league_size()) {
      rotate_token(team, work.rotation, token);
    }
  }

 private:
  WINNOW_DEVICE WorkTile get_work_tile(int rank) const {
    const int heads = work.projections[0].heads;
    const int index = rank / heads % work.projection_count;
    const std::int64_t split = rank / heads / work.projection_count;
    const Projection& projection = work.projections[index];
    const int tokens =
        work.token_count != nullptr ? make_warp_uniform(static_cast<int>(*work.token_count)) : projection.tokens;
    const int tiles = ceil_div(tokens, tile_tokens);
    return {index,
            rank % heads,
            static_cast<int>(tiles * split / token_splits),
            static_cast<int>(tiles * (split + 1) / token_splits),
            projection.get_input_width() / block_width,
            projection.get_output_width() / block_width};
  }

  WINNOW_DEVICE void load_inputs(Shared& shared, const WorkTile& tile) const {
    PipelineState<Shared::stages> state;
    for (int token = tile.first_tile * tile_tokens; token < tile.end_tile * tile_tokens; token += tile_tokens) {
      for (int column = 0; column < tile.input_blocks * block_width; column += 64, ++state) {
        Mbarrier& full_barrier = shared.pipeline.producer_acquire(state);
        if (!elect_one()) continue;
        full_barrier.arrive_expect_bytes(sizeof(shared.inputs[0]));
        inputs[tile.projection].copy(&shared.inputs[state.stage], {0, token, tile.head, column}, full_barrier);
      }
    }
  }
};

}  // namespace winnow::detail::sm90::projection
