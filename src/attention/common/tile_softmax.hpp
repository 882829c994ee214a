// The online softmax over a warp tile of scores (gemm/warp_tile.hpp), with conditional rescaling.
#pragma once

#include <winnow/masks/tiles.hpp>

#include "attention/common/softmax.hpp"
#include "primitives/rounding.hpp"

namespace winnow::detail {

/// The unit of a kernel's scores. Leaving them unscaled saves one multiplication per score.
struct ScoreUnit {
  float log2_logits = log2_e;  // The base-2 logit of a score of 1.
  float per_bias = 1;          // The score that a bias of 1 adds.

  /// `scale` is positive.
  static ScoreUnit make_unscaled(float scale) { return {scale * log2_e, 1 / scale}; }
};

/// The largest rescale threshold. Weights stay below 2^10, well within float16's range.
inline constexpr int lazy_rescale_threshold = 10;

/// With `lazy_rescale_threshold` the running maximum seldom changes after the first tile. Later tiles then skip the
/// search for their maximum, and are recomputed with it only if a sum of weights is large. The bits are the same.
template <int Rows, int Threshold = lazy_rescale_threshold>
class TileSoftmax {
 public:
  struct Rescale {
    Floats<Rows> factors;  // Of the accumulator.
    bool is_needed;        // By any row of the warp.

    template <class Tile>
    WINNOW_INLINE void apply(Tile& accumulator) const {
      accumulator.for_each([&](int r, int /*column*/, float& value) { value *= factors[r]; });
    }
  };

  /// Fills `weights` with values of type `T`. A score that includes a masking bias counts as -inf.
  template <class T, class Team, class Scores>
  WINNOW_INLINE Rescale compute_weights(const Team& team, Scores& scores, typename Scores::Weights& weights,
                                        const ScoreUnit& unit) {
    Rescale rescale{{}, false};
    Exponents exponents;
    for_each_row([&](int r) {
      exponents.factors[r] = unit.log2_logits;
      exponents.offsets[r] = softmax_.get_max(r);
    });
    Floats<Rows> sums;
    bool updates_max = Threshold < lazy_rescale_threshold || !is_max_stable_;
    do {
      if (updates_max) rescale = update_max(team, scores, unit, exponents);
      for_each_row([&](int r) { sums[r] = -0.0F; });  // Adding to -0, unlike +0, compiles to nothing.
      scores.template map_into<T>(weights, [&](int r, float score) {
        const float weight = fast_exp2(score * exponents.factors[r] - exponents.offsets[r]);
        sums[r] += weight;
        return weight;
      });
      updates_max = !updates_max && test_any_row(team, [&](int r) { return sums[r] > (1 << Threshold) - 1; });
    } while (updates_max);
    for_each_row([&](int r) { softmax_.add_to_sum(r, sums[r]); });
    return rescale;
  }

  template <class Scores>
  [[nodiscard]] WINNOW_INLINE SoftmaxState get_state(int r) const {
    return softmax_.get_state(r, [](float value, auto combine) { return Scores::reduce_row(value, combine); });
  }

 private:
  /// A weight is 2^(score * factor - offset).
  struct Exponents {
    Floats<Rows> factors;
    Floats<Rows> offsets;
  };

  /// The error of the fused multiply-subtract grows with the maximum, so above this the scores are scaled first.
  /// `initial_max` is large too.
  WINNOW_INLINE static bool is_large(float row_max) { return fabsf(row_max) > 1024; }

  template <class Team, class Scores>
  WINNOW_INLINE Rescale update_max(const Team& team, Scores& scores, const ScoreUnit& unit, Exponents& exponents) {
    Floats<Rows> thread_max;
    for_each_row([&](int r) { thread_max[r] = -infinity; });
    scores.for_each([&](int r, int /*column*/, float score) { thread_max[r] = Max{}(thread_max[r], score); });

    Floats<Rows> factors;
    for_each_row([&](int r) {
      const float tile_max = Scores::reduce_row(thread_max[r], Max{});
      const bool is_masked = tile_max <= hiding_bias * unit.per_bias;
      const bool was_empty = softmax_.get_max(r) == initial_max;
      const float factor =
          softmax_.update_max(r, is_masked ? -infinity : multiply_rounded(tile_max, unit.log2_logits), Threshold);
      factors[r] = was_empty ? 1 : factor;
      exponents.offsets[r] = softmax_.get_max(r) == initial_max ? 0 : softmax_.get_max(r);
    });
    // Without this test, scores that increase from tile to tile would have every tile computed twice.
    const bool has_changed = test_any_row(team, [&](int r) { return factors[r] != 1; });
    is_max_stable_ = !has_changed && !test_any_row(team, [&](int r) { return is_large(softmax_.get_max(r)); });

    if (test_any_row(team, [&](int r) { return is_large(exponents.offsets[r]); })) {
      for_each_row([&](int r) { exponents.factors[r] = is_large(exponents.offsets[r]) ? 1 : unit.log2_logits; });
      scores.for_each([&](int r, int /*column*/, float& score) {
        score = multiply_rounded(score, is_large(exponents.offsets[r]) ? unit.log2_logits : 1);
      });
    }
    return {factors, has_changed};
  }

  template <class Visit>
  WINNOW_INLINE static void for_each_row(const Visit& visit) {
    WINNOW_UNROLL
    for (int r = 0; r < Rows; ++r) visit(r);
  }

  /// Returns whether `predicate` is true for any row of the warp.
  template <class Team, class Predicate>
  WINNOW_INLINE static bool test_any_row(const Team& team, const Predicate& predicate) {
    int found = 0;
    for_each_row([&](int r) { found |= predicate(r) ? 1 : 0; });
    return team.ballot(found != 0) != 0;
  }

  OnlineSoftmax<Rows> softmax_;
  bool is_max_stable_ = false;
};

}  // namespace winnow::detail
