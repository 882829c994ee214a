// Approximate elementary functions, on the special function unit of a GPU.
#pragma once

#include <winnow/types.hpp>

#include <cmath>

#include "core/arithmetic.hpp"

namespace winnow::detail {

inline constexpr float log2_e = 1.4426950408889634F;
inline constexpr float ln_2 = 0.6931471805599453F;

/// 2^x within a few units in the last place, and 0 below the normal range. It vectorizes on the host.
WINNOW_INLINE float fast_exp2(float x) {
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  // Adding 1.5 * 2^23 leaves the nearest integer in the low bits; 127 more makes it a biased exponent.
  constexpr float rounding_bias = 0x1.8p23F + 127;
  x = clamp(x, -127.0F, 128.0F);
  const float shifted = x + rounding_bias;
  const float t = (x - (shifted - rounding_bias)) * ln_2;
  const float tail = 1.0F / 24 + t * (1.0F / 120 + t * (1.0F / 720));
  const float series = 1 + t * (1 + t * (0.5F + t * (1.0F / 6 + t * tail)));
  return series * bit_cast<float>(bit_cast<std::uint32_t>(shifted) << 23);
#endif
}

/// For x in [1, 2), within 2^-22.
WINNOW_INLINE float fast_log2(float x) {
#ifdef __CUDA_ARCH__
  return __log2f(x);
#else
  return log2f(x);
#endif
}

/// Within one unit in the last place.
WINNOW_INLINE float fast_reciprocal(float x) {
#ifdef __CUDA_ARCH__
  asm("rcp.approx.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return 1 / x;
#endif
}

/// floor(log2 |x|) of a normal float; -127 for zero and subnormals, and 128 if it is not finite.
WINNOW_INLINE int get_exponent(float x) { return static_cast<int>(bit_cast<std::uint32_t>(x) >> 23 & 0xFF) - 127; }

}  // namespace winnow::detail
