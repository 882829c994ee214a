// The two consumer warpgroups of the sm90 scoring kernel. One sums its heads during the other's MMA.
#pragma once

#include "selection/sm90/query_loader.hpp"

namespace winnow::detail::sm90::scoring {

template <class Shape>
class Consumer {
 public:
  WINNOW_DEVICE Consumer(const Parameters& params, Shared<Shape>& shared, int warp, int lane)
      : params_(params),
        scoring_(params.scoring),
        shared_(shared),
        warpgroup_(warp / 4),
        lane_(lane),
        thread_key_(warp % 4 * 16 + lane / 4),
        ping_pong_(Shape::shares_tiles ? warpgroup_ : 0) {}

  /// For each block but the first, whose queries the kernel loads earlier.
  WINNOW_DEVICE void start_loading_queries(const ScoreBlock& block, int thread) const {
    const QueryLoader loader(scoring_, shared_, block, thread);
    sync_warpgroup();  // All four warps have finished with the previous block's queries.
    loader.start_copies();
  }

  WINNOW_DEVICE void compute_scores(const ScoreBlock& block) {
    const int first_key = block.first_tile * stage_keys + thread_key_;
    const int token = Shape::get_token(warpgroup_, lane_ % 4);
    float* target = scoring_.scores.at(block.row + token - scoring_.first_row) + first_key;
    int remaining[Shape::lane_tokens];
#pragma unroll
    for (int t = 0; t < Shape::lane_tokens; ++t) {
      const bool stores = token + t < block.tokens && lane_ % Shape::token_lanes == 0;
      remaining[t] = stores ? scoring_.candidates.get_count(block.position + token + t) - first_key : 0;
    }
    const unsigned end = loads_ + make_warp_uniform(block.end_tile - block.first_tile);
    wait_for_queries();

    for (; loads_ != end; ++loads_, target += stage_keys) {
      shared_.pipeline.consumer_wait(loads_);
      if (!params_.uses_tma) fence_proxy_async();  // The keys were written through the generic proxy.
#pragma unroll
      for (int i = 0; i < warpgroup_tiles; ++i) {
        const int row = (Shape::shares_tiles ? i : warpgroup_) * tile_keys;
        if constexpr (Shape::shares_tiles) ping_pong_.wait();
        issue_mma(loads_ % stages, row);
        if constexpr (Shape::shares_tiles) ping_pong_.signal();
        const float* thread_scales = &shared_.scales[loads_ % stages][row + thread_key_];
        const float scales[] = {thread_scales[0], thread_scales[8]};
        wgmma_wait<0>();
        accumulator_.fence_operands();
        if (i == warpgroup_tiles - 1) shared_.pipeline.consumer_release(loads_);
#pragma unroll
        for (int t = 0; t < Shape::lane_tokens; ++t) {
          const Floats<2> sums = sum_heads(t);
          float* scores = target + t * scoring_.scores.stride[0];
          if (row < remaining[t]) scores[row] = fmaxf(sums[0] * scales[0], params_.min_score);
          if (row + 8 < remaining[t]) scores[row + 8] = fmaxf(sums[1] * scales[1], params_.min_score);
        }
      }
#pragma unroll
      for (int& count : remaining) count -= stage_keys;
    }
  }

  WINNOW_DEVICE void finish() const {
    if constexpr (Shape::shares_tiles) ping_pong_.finish();
  }

 private:
  static constexpr int warpgroup_tiles = Shape::shares_tiles ? 2 : 1;

  WINNOW_DEVICE void sync_warpgroup() const {
    if (warpgroup_ == 0) return NamedBarrier<3, 128>::sync();
    NamedBarrier<4, 128>::sync();
  }

  WINNOW_DEVICE void wait_for_queries() {
    wait_for_copies();
    fence_proxy_async();
    sync_warpgroup();
    const float* weights = shared_.weights[warpgroup_] + lane_ % 4 * Shape::lane_heads;
    const auto loaded = to_floats(load_pack<float, Shape::lane_heads, true>(weights));
    const float factor = 1 - 0.5F * params_.relu_factor;
#pragma unroll
    for (int i = 0; i < Shape::lane_heads; ++i) weights_[i] = pin_in_register(factor * loaded[i]);
  }

  WINNOW_DEVICE void issue_mma(int stage, int row) {
    const TileDescriptor<tile_keys> keys(
        reinterpret_cast<const SwizzledTile<tile_keys>*>(shared_.keys[stage].bytes + row * key_width));
    const TileDescriptor<Shape::columns> queries(&shared_.queries[warpgroup_]);
    wgmma_fence();
    wgmma<float8_e4m3, false>(accumulator_, keys.at_k_block(0), queries.at_k_block(0));
#pragma unroll
    for (int d = 1; d < key_width / 32; ++d)
      wgmma<float8_e4m3, true>(accumulator_, keys.at_k_block(d), queries.at_k_block(d));
    wgmma_commit();
  }

  /// For this thread's two keys, and one of its tokens. x + |x| is 2 max(x, 0), but issues at twice the rate of a
  /// maximum and keeps a NaN.
  WINNOW_DEVICE Floats<2> sum_heads(int token) {
    constexpr int count = 2 * Shape::lane_heads / Shape::lane_tokens;
    float sums[4];
#pragma unroll
    for (int i = 0; i < count; ++i) {
      const float dot = accumulator_[token * count + i];
      const float rectified = fmaf(params_.relu_factor, fabsf(dot), dot);
      const float weight = weights_[token * count / 2 + i / 4 * 2 + i % 2];
      sums[i % 4] = i < 4 ? weight * rectified : fmaf(weight, rectified, sums[i % 4]);
    }
    Floats<2> both{sums[0] + sums[1], sums[2] + sums[3]};
#pragma unroll
    for (int mask = 1; mask < Shape::token_lanes; mask *= 2) {
      both[0] += __shfl_xor_sync(~0U, both[0], mask);
      both[1] += __shfl_xor_sync(~0U, both[1], mask);
    }
    asm volatile("" : "+f"(both[0]), "+f"(both[1]));  // Otherwise each sum sinks into its store's branch.
    return both;
  }

  const Parameters& params_;
  const Scoring& scoring_;
  Shared<Shape>& shared_;
  int warpgroup_;
  int lane_;
  int thread_key_;  // The first of this thread's two in a tile. The other is 8 further on.
  PingPongBarrier ping_pong_;
  unsigned loads_ = 0;
  float weights_[Shape::lane_heads];  // Halved for ReLU.
  Accumulator<Shape::columns> accumulator_;
};

}  // namespace winnow::detail::sm90::scoring
