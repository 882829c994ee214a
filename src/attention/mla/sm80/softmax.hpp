// The online softmax of the sm80 MLA kernel. A thread has two heads and two keys, and half a warp all keys of those.
#pragma once

#include "attention/mla/sm80/shared.hpp"

namespace winnow::detail::mla_sm80 {

template <class Team, bool Scaled>
class TeamSoftmax {
 public:
  WINNOW_DEVICE TeamSoftmax(const Team& team, Shared& shared, float scale)
      : team_(team),
        shared_(shared),
        quad_(static_cast<unsigned>(team.rank()) / key_pairs),
        pair_(team.lane() % key_pairs),
        scale_(scale) {}

  struct Result {
    bool needs_rescale;
    bool has_remainders;  // A scale of the tile is not a power of two.
  };

  /// Sums the K splits of the scores, and stores their weights. Bit k of `valid` is key k's.
  WINNOW_DEVICE Result compute_weights(std::uint32_t valid, TileWeights& result) {
    float2 scales[scale_groups];
    Four logits = load_scores(warps);
    std::uint32_t mantissas = 0;
    WINNOW_UNROLL
    for (int group = 0; group < scale_groups; ++group) {
      const Four first = load_scores(2 * group);
      const Four second = load_scores(2 * group + 1);
      scales[group] = Scaled ? reinterpret_cast<const float2*>(shared_.scales[group])[pair_] : float2{1, 1};
      mantissas |= bit_cast<std::uint32_t>(scales[group].x) | bit_cast<std::uint32_t>(scales[group].y);
      WINNOW_UNROLL
      for (int i = 0; i < 4; ++i) logits[i] += select_key(scales[group], i) * (first[i] + second[i]);
    }
    Four weights;
    bool needs_rescale = false;
    WINNOW_UNROLL
    for (int i = 0; i < 4; ++i) logits[i] = (valid >> 2 * pair_ >> i % 2 & 1) != 0 ? logits[i] * scale_ : -infinity;
    WINNOW_UNROLL
    for (int i = 0; i < 2; ++i) {
      const float rescale_factor =
          softmax_.update_max(i, team_.template warp_reduce<key_pairs>(fmaxf(logits[2 * i], logits[2 * i + 1]), Max{}));
      if (is_leader()) shared_.head_factors[get_head(i)] = rescale_factor;
      needs_rescale |= rescale_factor != 1;
      WINNOW_UNROLL
      for (int j = 2 * i; j < 2 * i + 2; ++j) weights[j] = softmax_.add_logit(i, logits[j]);
    }
    store<false>(result.rounded, weights, scales);
    const bool has_remainders = Scaled && team_.ballot(mantissas << 9 != 0) != 0;
    if (has_remainders) store<true>(result.remainders, weights, scales);
    return {needs_rescale, has_remainders};
  }

  WINNOW_DEVICE void clear(TileWeights& result) const {
    const float2 zeros[scale_groups] = {};
    store<false>(result.rounded, {}, zeros);
  }

  WINNOW_DEVICE int get_head(int i) const { return quad_ / 8 * 16 + 8 * i + quad_ % 8; }
  WINNOW_DEVICE bool is_leader() const { return pair_ == 0; }
  WINNOW_DEVICE SoftmaxState get_state(int i) const {
    return softmax_.get_state(i, make_lane_reduction<key_pairs>(team_));
  }

 private:
  static constexpr int key_pairs = tile_keys / 2;
  using Four = Floats<4>;  // [head][key]

  WINNOW_DEVICE static float select_key(float2 values, int i) { return i % 2 == 0 ? values.x : values.y; }
  WINNOW_DEVICE Four load_scores(int k_split) const {
    const float4 scores = shared_.scores[k_split][quad_][pair_];
    return {scores.x, scores.y, scores.z, scores.w};
  }

  /// A thread's four weights are half of a lane's fragment.
  template <bool Remainders>
  WINNOW_DEVICE void store(Weights& result, const Four& weights, const float2* scales) const {
    WINNOW_UNROLL
    for (int group = 0; group < scale_groups; ++group) {
      Four scaled;
      WINNOW_UNROLL
      for (int i = 0; i < 4; ++i) {
        scaled[i] = weights[i] * select_key(scales[group], i);
        if (Remainders) scaled[i] -= static_cast<float>(downcast<bfloat16>(scaled[i]));
      }
      Fragment& fragment = result[group][quad_ / 8][pair_ / 8][quad_ % 8 * 4 + pair_ % 4];
      store_pack<true>(fragment.matrix + pair_ / 4 % 2 * 2, to_pack<bfloat16>(scaled));
    }
  }

  const Team& team_;
  Shared& shared_;
  unsigned quad_;
  unsigned pair_;
  float scale_;
  OnlineSoftmax<2> softmax_;
};

}  // namespace winnow::detail::mla_sm80
