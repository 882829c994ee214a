// `WarpAttention` for up to 8 heads of a 16-bit cache. It computes K Q^T and V^T P^T, so the heads are the N of each
// MMA and none is padding: that takes half the MMAs and registers. Lane l holds heads 2 (l % 4) and 2 (l % 4) + 1.
#pragma once

#include "attention/region/sm80/warp.hpp"

namespace winnow::detail::region_sm80 {

inline constexpr int max_transposed_heads = 8;

template <class Shared, class Team>
class TransposedWarpAttention {
 public:
  WINNOW_DEVICE explicit TransposedWarpAttention(const Team& team) : team_(team) {}

  WINNOW_DEVICE void load_queries(const Shared& shared, float scale) {
    const std::uint32_t rows = get_shared_address(&shared.q[team_.lane() % 8][team_.lane() / 8 * 8]);
    WINNOW_UNROLL
    for (int i = 0; i < k_blocks / 2; ++i) q_[i] = load_fragment(rows + 64 * i);
    scale_ = scale;
  }

  WINNOW_DEVICE void attend(const StagedTile<Shared>& tile, int value_offset) {
    const std::uint32_t rows = get_lane_address(tile, team_.lane());
    float scores[2][4] = {};  // Of the even and the odd k-blocks, which halves the chain of dependent MMAs.
    WINNOW_UNROLL
    for (int i = 0; i < k_blocks; ++i) {
      const std::uint32_t* q = q_[i / 2].matrix + i % 2 * 2;
      multiply_add<Operand>(scores[i % 2], load_fragment(rows + 32 * i), q[0], q[1]);
    }
    float logits[tile_n_blocks][2];
    WINNOW_UNROLL
    for (int i = 0; i < 4; ++i) {
      logits[i / 2][i % 2] =
          tile.is_valid(i / 2, team_.lane() / 4) ? (scores[0][i] + scores[1][i]) * scale_ : -infinity;
    }
    update_maxima({fmaxf(logits[0][0], logits[1][0]), fmaxf(logits[0][1], logits[1][1])});
    std::uint32_t weights[tile_n_blocks];
    WINNOW_UNROLL
    for (int i = 0; i < tile_n_blocks; ++i) {
      weights[i] = transpose_matrix(
          pack_pair<Operand>(softmax_.add_logit(0, logits[i][0]), softmax_.add_logit(1, logits[i][1])));
    }
    WINNOW_UNROLL
    for (int i = 0; i < k_blocks; ++i) {
      const auto [matrix] = load_fragment<true>(rows + value_offset + 32 * i);
      multiply_add<Operand>(accumulator_[i], {matrix[0], matrix[2], matrix[1], matrix[3]}, weights[0], weights[1]);
    }
  }

  WINNOW_DEVICE void store_partials(Shared& shared) const {
    WINNOW_UNROLL
    for (int r = 0; r < 2; ++r) {
      const int head = team_.lane() % 4 * 2 + r;
      const SoftmaxState state =
          softmax_.get_state(r, [&](float value, auto combine) { return reduce_keys(value, combine); });
      if (team_.lane() < 4) {
        shared.row_maxima[team_.warp()][head] = state.row_max;
        shared.row_sums[team_.warp()][head] = state.sum;
      }
      float* row = shared.warp_buffers[team_.warp()].sums[head] + team_.lane() / 4;
      WINNOW_UNROLL
      for (int i = 0; i < 2 * k_blocks; ++i) row[8 * i] = accumulator_[i / 2][i % 2 * 2 + r];
    }
  }

 private:
  using Operand = typename Shared::Operand;
  static constexpr int k_blocks = Shared::width / 16;
  static_assert(!Shared::is_fp8);

  /// Combines `value` over the 8 lanes that have the same heads.
  template <class Combine>
  [[nodiscard]] WINNOW_DEVICE float reduce_keys(float value, Combine combine) const {
    WINNOW_UNROLL
    for (int mask = 4; mask < Team::warp_size; mask *= 2) value = combine(value, team_.shuffle_xor(value, mask));
    return value;
  }

  WINNOW_DEVICE void update_maxima(const Floats<2>& thread_maxima) {
    if (!raises_maximum(team_, softmax_, thread_maxima)) return;
    WINNOW_UNROLL
    for (int r = 0; r < 2; ++r) {
      const float rescale_factor = softmax_.update_max(r, reduce_keys(thread_maxima[r], Max{}), rescale_threshold);
      WINNOW_UNROLL
      for (int i = 0; i < 2 * k_blocks; ++i) accumulator_[i / 2][i % 2 * 2 + r] *= rescale_factor;
    }
  }

  const Team& team_;
  Fragment q_[k_blocks / 2];
  float scale_;
  OnlineSoftmax<2> softmax_;
  float accumulator_[k_blocks][4] = {};
};

}  // namespace winnow::detail::region_sm80
