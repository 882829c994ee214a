// The online softmax, run by the PV warps before each tile's P V. A warp has 8 heads, and a lane has two of them and
// the keys that are congruent to lane / 4 modulo 8.
// Weights are float16, whose range is narrow. The exponent e of a key's largest scale is therefore added to its logits
// and removed from its scales, so that a weight measures the key's contribution to the output for any scales.
#pragma once

#include "attention/mla/sm90/shared.hpp"

namespace winnow::detail::sm90 {

template <class C>
class WarpSoftmax {
 public:
  WINNOW_DEVICE WarpSoftmax(Shared<C>& shared, int warp, int lane)
      : shared_(shared),
        warp_(warp),
        lane_(keep_in_register(lane)),
        key_row_(keep_in_register(lane / 4)),
        first_head_(keep_in_register(warp * 8 + lane % 4 * 2)),
        weight_address_(
            keep_in_register(get_shared_address(shared.buffers.weights.at(warp * 8 + lane % 8, lane / 8)))) {}

  /// Converts a tile's scores to weights. Returns whether the accumulator must be rescaled.
  WINNOW_DEVICE bool compute_weights(int stage, int phase) {
    const Scales& scales = shared_.scales[stage];
    shared_.scores_ready.arrive();
    shared_.scores_ready.wait(phase);
    bool rescaled = false;
    if (has_heads()) {
      Logits logits = load_logits(scales);
      shared_.scores_taken.arrive();
      rescaled = make_warp_uniform(exceeds_threshold(logits));
      update_max(logits, rescaled);
      store_weights(logits, scales);
    }
    return make_warp_uniform(ValueBarrier::any(rescaled));
  }

  WINNOW_DEVICE bool has_heads() const { return C::heads == 8 * value_warps || warp_ < C::heads / 8; }
  WINNOW_DEVICE int first_head() const { return first_head_; }
  WINNOW_DEVICE StatePair get_states() const {
    return {softmax_.get_state(0, AcrossRows{}), softmax_.get_state(1, AcrossRows{})};
  }

 private:
  using Scales = KeyScales<C::scale_groups>;
  static constexpr int lane_keys = tile_keys / 8;
  /// A rescale sets a head's largest weight to 2^7. It may then grow to 2^15 before the next, so that rescales are rare
  /// and small weights do not underflow float16. bfloat16 weights grow less: see `OnlineSoftmax::update_max`.
  static constexpr float rescaled_exponent = 7;
  static constexpr float max_exponent = C::fp8_latent ? 15 : 8;

  struct Logits {
    float values[lane_keys][2];

    WINNOW_DEVICE float get_max(int head) const {
      float thread_max = values[0][head];
#pragma unroll
      for (int key = 1; key < lane_keys; ++key) thread_max = fmaxf(thread_max, values[key][head]);
      return thread_max;
    }
  };

  WINNOW_DEVICE Floats<lane_keys> load_key_values(const float (&table)[8][lane_keys]) const {
    return to_floats(*reinterpret_cast<const Pack<float, lane_keys>*>(table[key_row_]));
  }

  WINNOW_DEVICE Logits load_logits(const Scales& scales) const {
    const float2 factors = *reinterpret_cast<const float2*>(&shared_.logit_factor[first_head()]);
    const Floats<lane_keys> exponents = load_key_values(scales.exponents);
    Logits logits;
#pragma unroll
    for (int key = 0; key < lane_keys; key += 2) {
      const float4 scores = shared_.buffers.scores[warp_][key / 2][lane_];
      logits.values[key][0] = fmaf(scores.x, factors.x, exponents[key]);
      logits.values[key][1] = fmaf(scores.y, factors.y, exponents[key]);
      logits.values[key + 1][0] = fmaf(scores.z, factors.x, exponents[key + 1]);
      logits.values[key + 1][1] = fmaf(scores.w, factors.y, exponents[key + 1]);
    }
    return logits;
  }

  WINNOW_DEVICE bool exceeds_threshold(const Logits& logits) const {
    return fmaxf(logits.get_max(0) - softmax_.get_max(0), logits.get_max(1) - softmax_.get_max(1)) > max_exponent;
  }

  WINNOW_DEVICE void update_max(const Logits& logits, bool needs_rescale) {
    float rescale_factors[2] = {1, 1};
    if (needs_rescale) {
#pragma unroll
      for (int head = 0; head < 2; ++head) {
        const float tile_max = AcrossRows{}(logits.get_max(head), Max{});
        rescale_factors[head] = softmax_.set_max(head, fmaxf(softmax_.get_max(head), tile_max - rescaled_exponent));
      }
    }
    if (lane_ < 4)
      *reinterpret_cast<float2*>(&shared_.rescale_factor[first_head()]) = {rescale_factors[0], rescale_factors[1]};
  }

  WINNOW_DEVICE void store_weights(const Logits& logits, const Scales& scales) {
    const Floats<lane_keys> unscale = load_key_values(scales.unscale);
#pragma unroll
    for (int first = 0; first < lane_keys; first += 4) {
      Fragment packed;
#pragma unroll
      for (int key = first; key < first + 4; ++key) {
        float weights[2];
#pragma unroll
        for (int head = 0; head < 2; ++head) {
          weights[head] = softmax_.get_weight(head, logits.values[key][head]);
          softmax_.add_to_sum(head, C::scaled ? weights[head] * unscale[key] : weights[head]);
        }
        packed.matrix[key - first] = pack_pair<typename C::Operand>(weights[0], weights[1]);
      }
      store_fragment<true>(weight_address_ ^ 16 * first, packed);
    }
    fence_proxy_async();
  }

  Shared<C>& shared_;
  int warp_;
  int lane_;
  int key_row_;
  int first_head_;
  std::uint32_t weight_address_;
  OnlineSoftmax<2> softmax_;
};

}  // namespace winnow::detail::sm90
