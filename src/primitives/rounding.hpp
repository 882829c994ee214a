// Operations that round identically on every back end. Those on floats round once, to nearest, and are never contracted
// or approximated. On the host the library's -ffp-contract=off ensures that.
#pragma once

#include <cstdint>

#include "core/arithmetic.hpp"

namespace winnow::detail {

#ifdef __CUDA_ARCH__
WINNOW_INLINE float multiply_rounded(float a, float b) { return __fmul_rn(a, b); }
WINNOW_INLINE float divide_rounded(float a, float b) { return __fdiv_rn(a, b); }
#else
WINNOW_INLINE float multiply_rounded(float a, float b) { return a * b; }
WINNOW_INLINE float divide_rounded(float a, float b) { return a / b; }
#endif

/// Returns the high 32 bits of the product.
WINNOW_INLINE std::uint32_t multiply_high(std::uint32_t a, std::uint32_t b) {
#ifdef __CUDA_ARCH__
  return __umulhi(a, b);
#else
  return static_cast<std::uint32_t>(std::uint64_t{a} * b >> 32);
#endif
}

}  // namespace winnow::detail
