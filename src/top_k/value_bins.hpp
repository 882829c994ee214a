// The binnings and the histogram of `HistogramSelect`. Bins ascend. Bin 0 has NaN and the values below the range, and
// the top bin has no upper bound.
#pragma once

#include "primitives/atomics.hpp"
#include "primitives/fast_math.hpp"
#include "primitives/pack.hpp"
#include "top_k/radix_key.hpp"

namespace winnow::detail {

inline constexpr int top_value_bin = 256;
/// A lane compares this many values at a time, and has one bit of a mask for each.
inline constexpr int lane_values = 32;
using LaneValues = Floats<lane_values>;

/// Returns the mask of the values whose exact product with `scale` exceeds `bound`, which is not -0. On the host,
/// `scale` is 1.
WINNOW_INLINE std::uint32_t get_mask_above(const LaneValues& values, float bound, [[maybe_unused]] float scale = 1) {
#ifdef __CUDA_ARCH__
  // The sign of a difference avoids two instructions on the half-rate integer unit. A NaN difference is positive.
  std::uint32_t halves[2] = {};
  WINNOW_UNROLL
  for (int i = lane_values - 1; i >= 0; --i) {
    halves[i / 16] = __funnelshift_l(__float_as_uint(fmaf(-values[i], scale, bound)), halves[i / 16], 1);
  }
  return halves[1] << 16 | halves[0];
#else
  std::uint32_t mask = 0;
  for (int i = 0; i < lane_values; ++i) mask |= static_cast<std::uint32_t>(values[i] > bound) << i;
  return mask;
#endif
}

template <class T>
WINNOW_INLINE std::uint32_t get_mask_above(const Pack<T, lane_values>& values, float bound) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(T) == 2) {
    // Two values per comparison. Rounding `bound` down changes no result.
    const auto bounds = [&] {
      if constexpr (std::is_same_v<T, bfloat16>) {
        return __bfloat162bfloat162(__float2bfloat16_rd(bound));
      } else {
        return __half2half2(__float2half_rd(bound));
      }
    }();
    std::uint32_t halves[2] = {};  // The even values' bits, and 16 bits higher the odd values'.
    WINNOW_UNROLL
    for (int i = 0; i < lane_values / 2; ++i) {
      halves[i / 8] |=
          __hgt2_mask(bit_cast<std::remove_const_t<decltype(bounds)>>(values.words[i]), bounds) & 0x20001U << i % 8 * 2;
    }
    return __byte_perm(halves[0], halves[1], 0x5410) | __byte_perm(halves[0], halves[1], 0x7632);
  }
#endif
  return get_mask_above(to_floats(values), bound);
}

/// Returns the mask of the values that are not NaN.
WINNOW_INLINE std::uint32_t get_mask_of_numbers(const LaneValues& values) {
  std::uint32_t mask = 0;
  WINNOW_UNROLL
  for (int i = 0; i < lane_values; ++i) mask |= values[i] >= -infinity ? 1U << i : 0;
  return mask;
}

/// The values whose product with `scale` is in (`low`, `high`]. A `low` of NaN includes -inf. The default is all
/// values.
struct ValueRange {
  float low = not_a_number;
  float high = infinity;
  float scale = 1;
};

class alignas(16) ValueHistogram {
 public:
  /// The search takes a group of bins, and then a bin of that group.
  static constexpr int group_bins = top_value_bin / 32;

  template <class Team>
  WINNOW_INLINE void clear(const Team& team) {
    WINNOW_UNROLL
    for (int i = 0; i < top_value_bin; i += Team::size) counts_[first + 1 + (i + team.rank()) % top_value_bin] = 0;
  }

  WINNOW_INLINE void add(std::uint32_t bin) { team_fetch_add(counts_[first + bin], 1); }
  /// It is unspecified for bin 0.
  [[nodiscard]] WINNOW_INLINE int get_count(int bin) const { return static_cast<int>(counts_[first + bin]); }

  /// Returns the sum of the `count` highest bins of the `group`-th highest group.
  [[nodiscard]] WINNOW_INLINE int sum_group(int group, int count = group_bins) const {
    const auto terms = load_group(group);
    std::uint32_t sums[2] = {};
    WINNOW_UNROLL
    for (int i = 0; i < group_bins; ++i) sums[i % 2] += i < count ? terms.words[group_bins - 1 - i] : 0;
    return static_cast<int>(sums[0] + sums[1]);
  }

  /// A warp collective. Returns the bin of the `rank`-th largest value, or 0 if there are fewer.
  template <class Team>
  [[nodiscard]] WINNOW_INLINE int find_bin_of_rank(const Team& team, int rank) const {
    if constexpr (Team::is_simt) {
      auto sums = load_group(team.lane());
      WINNOW_UNROLL
      for (int i = group_bins - 2; i >= 0; --i) sums.words[i] += sums.words[i + 1];
      const std::uint32_t offset = warp_inclusive_sum(team, sums.words[0]) - (sums.words[0] + rank);
      std::uint32_t higher_bins[2] = {};  // Whose inclusive sum is less than `rank`.
      WINNOW_UNROLL
      for (int i = 0; i < group_bins; ++i) higher_bins[i % 2] += (offset + sums.words[i]) >> 31;
      return top_value_bin - static_cast<int>(warp_all_reduce(team, higher_bins[0] + higher_bins[1], Sum{}));
    } else {
      int bin = top_value_bin;
      while (bin > 0 && (rank -= get_count(bin)) > 0) --bin;
      return bin;
    }
  }

 private:
  static constexpr int first = 3;  // Aligns bin 1.

  [[nodiscard]] WINNOW_INLINE Pack<std::uint32_t, group_bins> load_group(int group) const {
    return load_pack<std::uint32_t, group_bins, true>(counts_ + first + 1 + top_value_bin - (group + 1) * group_bins);
  }

  std::uint32_t counts_[first + 1 + top_value_bin];
};

/// Bins of equal width. A value's bin is ceil(256 (value * scale - offset)), clamped, without a rounding error.
class LinearBins {
 public:
  LinearBins() = default;

  /// The bins start just below `low`, and cover at least about `span`.
  WINNOW_INLINE LinearBins(float low, float span, bool is_valid)
      : low_(low),
        scale_(fast_reciprocal(fminf(fmaxf(span, fmaf(fabsf(low), 0x1p-14F, 0x1p-100F)), 0x1p120F))),
        is_valid_(is_valid && fabsf(low) < infinity) {
    // Each edge is an odd multiple of 2^-9 below 2^15, so it is a float, and not zero.
    offset_ = (floorf(low * scale_ * top_value_bin) - 0.5F) * bin_width;
  }

  [[nodiscard]] WINNOW_INLINE bool is_valid() const { return is_valid_; }
  [[nodiscard]] WINNOW_INLINE float get_low() const { return low_; }

  [[nodiscard]] WINNOW_INLINE std::uint32_t get_bin(float value) const {
#ifdef __CUDA_ARCH__
    // Two instructions. The bits of a subnormal product are its integer multiple of the smallest float.
    float fraction;
    asm("fma.rp.sat.f32 %0, %1, %2, %3;" : "=f"(fraction) : "f"(value), "f"(scale_), "f"(-offset_));
    return __float_as_uint(__fmul_ru(fraction, __uint_as_float(top_value_bin)));
#else
    const double fraction = static_cast<double>(value) * scale_ - offset_;
    return static_cast<std::int32_t>(std::ceil(min(max(0.0, fraction), 1.0) * top_value_bin));
#endif
  }

  [[nodiscard]] WINNOW_INLINE ValueRange get_range(int bin) const {
    const float high = offset_ + static_cast<float>(bin) * bin_width;
    const ValueRange range{bin == 0 ? not_a_number : high - bin_width, bin == top_value_bin ? infinity : high, scale_};
#ifdef __CUDA_ARCH__
    return range;
#else
    return {divide_down(range.low), divide_down(range.high)};
#endif
  }

 private:
  static constexpr float bin_width = 1.0F / top_value_bin;

  /// Returns the largest float that is at most `edge / scale_`.
  [[nodiscard]] float divide_down(float edge) const {
    const float quotient = edge / scale_;
    return static_cast<double>(quotient) * scale_ > edge ? std::nextafter(quotient, -infinity) : quotient;
  }

  float low_ = 0;
  float scale_ = 0;
  float offset_ = 0;
  bool is_valid_ = false;
};

/// Bins of radix keys, which narrow any range of them to one key in five passes.
class KeyBins {
 public:
  WINNOW_INLINE explicit KeyBins(RadixKeyRange keys)
      : low_(keys.low), shift_(max(find_highest_bit(keys.high - keys.low) - 6, 0)) {}

  [[nodiscard]] WINNOW_INLINE std::uint32_t get_bin(float value) const {
    const std::uint32_t bin = min<std::uint32_t>(((to_key(value) - low_) >> shift_) + 1, top_value_bin);
    return value >= to_value(low_) ? bin : 0;
  }

  /// The bin is from 1 to that of `keys.high`.
  [[nodiscard]] WINNOW_INLINE ValueRange get_range(int bin) const {
    const RadixKey below = low_ - 1 + (static_cast<std::uint32_t>(bin - 1) << shift_);
    return {to_value(below), to_value(below + min(1U << shift_, infinity_key - below))};
  }

 private:
  RadixKey low_;
  int shift_;
};

}  // namespace winnow::detail
