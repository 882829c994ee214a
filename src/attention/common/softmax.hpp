// The softmax arithmetic of every attention kernel: the online update, the merge of split-KV states and the final
// normalization. Logits are in base 2.
#pragma once

#include <cmath>

#include "core/strided.hpp"
#include "primitives/dynamic_float_tensor.hpp"
#include "primitives/fast_math.hpp"

namespace winnow::detail {

/// The running maximum before the first key. It is finite, so that a masked logit's weight is 0 and not NaN.
inline constexpr float initial_max = std::numeric_limits<float>::lowest();

/// The softmax denominator of one row, `sum` * 2^`row_max`.
struct SoftmaxState {
  float row_max = initial_max;
  float sum = 0;

  [[nodiscard]] WINNOW_INLINE float get_lse() const {
    if (sum == 0) return -infinity;
    // Adding the exponent of `sum` to `row_max` first keeps an lse near 0 accurate.
    const int exponent = clamp(get_exponent(sum), -126, 126);
    return (row_max + static_cast<float>(exponent) + fast_log2(sum * power_of_two(-exponent))) * ln_2;
  }

  /// Returns the accumulator's final factor, or 0 for a row without keys. `sink` is a natural logit, or -inf.
  [[nodiscard]] WINNOW_INLINE float get_inverse_sum(float sink) const {
    return sum == 0 ? 0 : fast_reciprocal(sum + fast_exp2(sink * log2_e - row_max));
  }
};

/// The online softmax of a thread's `Rows` rows. Threads that share a row have the same maximum, and each sums the
/// weights of its own keys.
template <int Rows>
class OnlineSoftmax {
 public:
  WINNOW_INLINE OnlineSoftmax() {
    WINNOW_UNROLL
    for (int row = 0; row < Rows; ++row) max_[row] = initial_max;
  }

  [[nodiscard]] WINNOW_INLINE float get_max(int row) const { return max_[row]; }

  /// Replaces the running maximum, and returns the accumulator's rescale factor.
  WINNOW_INLINE float set_max(int row, float new_max) {
    const float rescale_factor = fast_exp2(max_[row] - new_max);
    max_[row] = new_max;
    sum_[row] *= rescale_factor;
    return rescale_factor;
  }

  /// The same if `tile_max` exceeds the running maximum by more than `threshold`; otherwise the factor is 1. A larger
  /// threshold saves rescales, but a dominant key's weight is then not exactly 1, and is rounded to 16 bits.
  WINNOW_INLINE float update_max(int row, float tile_max, float threshold = 1) {
    return set_max(row, tile_max - max_[row] > threshold ? tile_max : max_[row]);
  }

  [[nodiscard]] WINNOW_INLINE float get_weight(int row, float logit) const { return fast_exp2(logit - max_[row]); }
  WINNOW_INLINE void add_to_sum(int row, float weight) { sum_[row] += weight; }

  /// Returns the weight of `logit`, and adds it to the sum.
  WINNOW_INLINE float add_logit(int row, float logit) {
    const float weight = get_weight(row, logit);
    add_to_sum(row, weight);
    return weight;
  }

  /// `reduce(value, combine)` combines `value` over the threads that share the row.
  template <class Reduce>
  [[nodiscard]] WINNOW_INLINE SoftmaxState get_state(int row, const Reduce& reduce) const {
    return {max_[row], reduce(sum_[row], Sum{})};
  }

 private:
  Floats<Rows> max_;
  Floats<Rows> sum_{};
};

/// Returns a `reduce` over each aligned group of `Lanes` lanes.
template <int Lanes, class Team>
WINNOW_INLINE auto make_lane_reduction(const Team& team) {
  return [&team](float value, auto combine) { return team.template warp_reduce<Lanes>(value, combine); };
}

template <int N>
struct MergedStates {
  SoftmaxState state;
  Floats<N> factors;  // Multiplies each split's accumulator.
};

/// Merges the states of disjoint splits: `N` in each of the threads that `reduce` combines. The result's maximum is at
/// least `min_max`. The maxima are multiplied by `log2_unit` to give base-2 logits.
template <int N, class Reduce>
WINNOW_INLINE MergedStates<N> merge_states(const SoftmaxState (&states)[N], const Reduce& reduce,
                                           float min_max = initial_max, float log2_unit = 1) {
  MergedStates<N> merged{{states[0].row_max, -0.0F}, {}};  // Adding to -0, unlike +0, compiles to nothing.
  auto& [row_max, sum] = merged.state;
  WINNOW_UNROLL
  for (int i = 1; i < N; ++i) row_max = Max{}(row_max, states[i].row_max);
  row_max = max(min_max, reduce(row_max, Max{}));
  WINNOW_UNROLL
  for (int i = 0; i < N; ++i) {
    merged.factors[i] = fast_exp2((states[i].row_max - row_max) * log2_unit);
    sum += states[i].sum * merged.factors[i];
  }
  sum = reduce(sum, Sum{});
  return merged;
}

/// The caller's output, which has one split, or the partial results that the merge kernel reads.
struct AttentionOutput {
  DynamicFloatTensor<4> values;  // [split, token, head, column]
  Strided<float, 3> lse;         // Optional.
  Strided<const float, 1> sink;  // Optional.

  /// Calls `visit` with a value of the element type of `values`.
  template <class Visit>
  WINNOW_INLINE void with_element(const Visit& visit) const {
    values.is_float ? visit(float{}) : (values.is_float16 ? visit(float16{}) : visit(bfloat16{}));
  }
  [[nodiscard]] WINNOW_INLINE float get_sink(int head) const { return sink ? sink(head) : -infinity; }
  WINNOW_INLINE void store_lse(const SoftmaxState& state, int split, int token, int head) const {
    if (lse) lse(split, token, head) = state.get_lse();
  }
};

}  // namespace winnow::detail
