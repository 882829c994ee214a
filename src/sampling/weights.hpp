// Integer weights of probabilities and logits, relative to the row's maximum. A weight is non-decreasing in the value.
#pragma once

#include "primitives/fast_math.hpp"
#include "primitives/rounding.hpp"
#include "sampling/inverse_cdf.hpp"
#include "top_k/dense_row.hpp"

namespace winnow::detail {

class ProbabilityWeights {
 public:
  /// A weight is its value times a factor, rounded down.
  static constexpr bool is_proportional = true;
  static constexpr double estimate_error = 0;

  WINNOW_INLINE ProbabilityWeights(float maximum, const RowSettings& settings) : maximum_(maximum) {
    const int max_exponent = max(static_cast<int>(bit_cast<std::uint32_t>(maximum) >> 23), 1);
    const int exponent = 150 + settings.get_weight_shift() - max_exponent;
    // One float cannot hold the whole power of two. Both products are exact, unless the weight is 0 anyway.
    first_scale_ = power_of_two(exponent / 2);
    second_scale_ = power_of_two(exponent - exponent / 2);
  }

  WINNOW_INLINE std::uint64_t operator()(float probability) const {
    const float indicator = probability == infinity ? 1.0F : 0.0F;
    // The signed conversion is one instruction everywhere.
    return static_cast<std::int64_t>(maximum_ == infinity ? indicator : probability * first_scale_ * second_scale_);
  }
  /// Returns about the value whose weight is `ratio` times the largest.
  [[nodiscard]] WINNOW_INLINE float estimate_value(float ratio) const { return maximum_ * ratio; }
  [[nodiscard]] WINNOW_INLINE double get_factor() const { return static_cast<double>(first_scale_) * second_scale_; }
  [[nodiscard]] WINNOW_INLINE static bool has_min_p() { return false; }
  [[nodiscard]] WINNOW_INLINE static bool passes_min_p(float /*probability*/) { return true; }

 private:
  float maximum_;
  float first_scale_;
  float second_scale_;
};

/// Returns 2^(-units / 2^24) within 2e-7, for `units` <= 2^30. It is integer arithmetic with positive coefficients, so
/// it is the same on every back end and non-increasing in `units`.
WINNOW_INLINE float compute_negative_exp2(std::uint32_t units) {
  const std::uint32_t biased_exponent = (127U << 24) - units;
  const std::uint32_t fraction = biased_exponent << 8;
  std::uint32_t sum = multiply_high(fraction, 0x007A5E21);
  sum = multiply_high(fraction, sum + 0x024EEAEA);
  sum = multiply_high(fraction, sum + 0x0E48F027);
  sum = multiply_high(fraction, sum + 0x3D7B65E1);
  sum = multiply_high(fraction, sum + 0xB1725E23);
  return bit_cast<float>((biased_exponent >> 24 << 23) | sum >> 9);
}

class LogitWeights {
 public:
  static constexpr bool is_proportional = false;
  /// The relative error of `estimate_sum`: 2e-7 of the weights, 4e-7 of `fast_exp2`, and 3e-7 of five additions.
  static constexpr double estimate_error = 0x1p-19;

  WINNOW_INLINE LogitWeights(float maximum, const RowSettings& settings)
      : maximum_(maximum),
        units_per_logit_(settings.temperature > 0 ? min(divide_rounded(units_per_nat, settings.temperature), max_slope)
                                                  : max_slope),
        shift_(settings.get_weight_shift()),
        min_p_(settings.min_p) {}

  WINNOW_INLINE std::uint64_t operator()(float logit) const {
    const auto bits = bit_cast<std::uint32_t>(get_relative_value(logit));
    const std::uint64_t significand = (bits & 0x7FFFFF) | 0x800000;
    return significand << shift_ >> min<std::uint64_t>(127 - (bits >> 23), 63);
  }
  [[nodiscard]] WINNOW_INLINE float estimate_value(float ratio) const {
    return maximum_ + fast_log2(ratio) * 0x1p24F * fast_reciprocal(units_per_logit_);
  }
  /// Returns about the sum of the weights, divided by `get_factor()`, in a fifth of their time.
  template <int N>
  [[nodiscard]] WINNOW_INLINE float estimate_sum(Floats<N> logits) const {
    WINNOW_LANES
    for (int j = 0; j < N; ++j)
      logits[j] = fast_exp2(Max{}(-128.0F, (maximum_ - logits[j]) * units_per_logit_ * -0x1p-24F));
    return reduce_values(logits, Sum{});
  }
  [[nodiscard]] WINNOW_INLINE double get_factor() const {
    return static_cast<double>(std::uint64_t{1} << (23 + shift_));
  }
  [[nodiscard]] WINNOW_INLINE bool has_min_p() const { return min_p_ > 0; }
  [[nodiscard]] WINNOW_INLINE bool passes_min_p(float logit) const { return get_relative_value(logit) >= min_p_; }

 private:
  static constexpr float units_per_nat = 0x1.715476p24F;  // log2(e) * 2^24
  static constexpr float max_slope = std::numeric_limits<float>::max();

  /// Returns exp((logit - maximum) / temperature), but at least 2^-64, whose weight is 0. NaN gives that too.
  [[nodiscard]] WINNOW_INLINE float get_relative_value(float logit) const {
    // On the bits, since a compiler may not vectorize a select between floats. A NaN's bits exceed any bound's.
    const auto units = bit_cast<std::uint32_t>((maximum_ - logit) * units_per_logit_);
    const std::uint32_t bounded = min(units, bit_cast<std::uint32_t>(0x1p30F)) & (logit == maximum_ ? 0U : ~0U);
    return compute_negative_exp2(static_cast<std::int32_t>(bit_cast<float>(bounded)));
  }

  float maximum_;
  float units_per_logit_;
  int shift_;
  float min_p_;
};

}  // namespace winnow::detail
