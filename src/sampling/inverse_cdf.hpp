// Top-p and min-p truncation and inverse-CDF sampling, on integer weights. A mass is a sum of weights.
#pragma once

#include <winnow/sampling.hpp>

#include "top_k/radix_key.hpp"

namespace winnow::detail {

/// One row's settings and random word.
struct RowSettings {
  int k;  // Clamped to the vocabulary.
  float top_p;
  float min_p;
  float temperature;
  std::uint32_t word;

  /// A weight is a 24-bit significand shifted left by at most this, which keeps the sum of k within 63 bits.
  [[nodiscard]] WINNOW_INLINE int get_weight_shift() const {
    return k <= max_slab_entries ? 29 : 39 - (find_highest_bit(k - 1) + 1);
  }

  /// cuRAND's uniform float if k is small, and otherwise a double: a float cannot resolve each token of a long tail.
  [[nodiscard]] WINNOW_INLINE double get_uniform() const {
    if (k <= max_slab_entries) return static_cast<float>(word) * 0x1p-32F + 0x1p-33F;
    return (word + 0.5) * 0x1p-32;
  }
};

/// Returns the smallest integer that exceeds `bound` after rounding to double, for `bound` in [0, 2^63].
WINNOW_INLINE std::uint64_t get_next_integer(double bound) {
  const auto bits = bit_cast<std::uint64_t>(bound);
  const int gap_exponent = static_cast<int>(bits >> 52) - 1075;
  // From 2^53 on, the integers from the middle of the gap round up; the middle itself only if `bound` is odd.
  const std::uint32_t increment = gap_exponent > 0 ? (1U << (gap_exponent - 1)) + (~bits & 1) : 1;
  return static_cast<std::uint64_t>(bound) + increment;
}

/// Returns the target mass: the nucleus ends at the first pair whose inclusive prefix sum is >= it.
WINNOW_INLINE std::uint64_t get_nucleus_target(std::uint64_t total, float top_p) {
  const double bound = top_p * static_cast<double>(total);
  return get_next_integer(bit_cast<double>(bit_cast<std::uint64_t>(bound) - 1));
}

/// Returns the target mass of the token: it is the first pair whose inclusive prefix sum is >= that.
WINNOW_INLINE std::uint64_t get_sample_target(const RowSettings& settings, std::uint64_t kept_mass) {
  return min(get_next_integer(settings.get_uniform() * static_cast<double>(kept_mass)), kept_mass);
}

struct SampledPair {
  KeyIndex pair;
  std::uint64_t kept_mass;
};

/// A `Cdf` covers a row's top k pairs in descending order; the first has `max_key` and a positive weight. It has
/// `get_nucleus_mass(top_p)`, `get_min_p_mass()`, and `find_pair(mass)`: the first whose prefix sum is >= `mass`.
template <class Cdf>
WINNOW_INLINE SampledPair sample_inverse_cdf(Cdf& cdf, const RowSettings& settings, RadixKey max_key) {
  const std::uint64_t nucleus = cdf.get_nucleus_mass(max_key == infinity_key ? 1.0F : settings.top_p);
  const std::uint64_t kept_mass = min(nucleus, cdf.get_min_p_mass());
  return {cdf.find_pair(get_sample_target(settings, kept_mass)), kept_mass};
}

}  // namespace winnow::detail
