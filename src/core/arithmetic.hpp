// Small arithmetic that host planning and kernels share.
#pragma once

#include <bit>
#include <cstdint>
#include <limits>

#include "core/macros.hpp"

namespace winnow::detail {

inline constexpr float infinity = std::numeric_limits<float>::infinity();
inline constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();
inline constexpr std::int32_t int32_max = std::numeric_limits<std::int32_t>::max();
/// The most teams in a cluster, on any GPU.
inline constexpr int max_cluster_size = 16;

/// A range of integers.
struct alignas(8) Interval {
  int first;
  int count;
};

template <class T>
WINNOW_INLINE constexpr T min(T a, T b) {
  return b < a ? b : a;
}

template <class T>
WINNOW_INLINE constexpr T max(T a, T b) {
  return a < b ? b : a;
}

template <class T>
WINNOW_INLINE constexpr T clamp(T value, T low, T high) {
  return min(max(value, low), high);
}

/// For a count that is not negative. It cannot overflow.
template <class T, class U>
WINNOW_INLINE constexpr T ceil_div(T count, U divisor) {
  return count == 0 ? 0 : (count - 1) / static_cast<T>(divisor) + 1;
}

template <class T, class U>
WINNOW_INLINE constexpr T round_up(T count, U multiple) {
  return ceil_div(count, multiple) * static_cast<T>(multiple);
}

/// Removes and returns the lowest digit of a mixed-radix `number`.
WINNOW_INLINE int pop_digit(unsigned& number, unsigned radix) {
  const unsigned digit = number % radix;
  number /= radix;
  return static_cast<int>(digit);
}

/// A binary search. Returns the first i below `count` for which the monotonic `predicate` is true, or `count`.
template <class Predicate>
WINNOW_INLINE int find_partition_point(int count, Predicate predicate) {
  int first = 0;
  while (first < count) {
    const int middle = first + (count - first) / 2;
    if (predicate(middle)) {
      count = middle;
    } else {
      first = middle + 1;
    }
  }
  return first;
}

/// Returns the index of the highest set bit, or -1 if there is none.
WINNOW_INLINE int find_highest_bit(std::uint32_t bits) {
#ifdef __CUDA_ARCH__
  return 31 - __clz(static_cast<int>(bits));
#else
  return 31 - std::countl_zero(bits);
#endif
}

WINNOW_INLINE int count_bits(std::uint32_t bits) {
#ifdef __CUDA_ARCH__
  return __popc(bits);
#else
  return std::popcount(bits);
#endif
}

struct Sum {
  template <class T>
  WINNOW_INLINE T operator()(T a, T b) const {
    return a + b;
  }
};

struct Max {
  template <class T>
  WINNOW_INLINE T operator()(T a, T b) const {
    return max(a, b);
  }
#ifdef __CUDA_ARCH__
  WINNOW_INLINE float operator()(float a, float b) const { return fmaxf(a, b); }
#endif
};

}  // namespace winnow::detail
