// The accumulator layout that mma.sync and wgmma share.
#pragma once

#include "arch/sm80/mma.hpp"

namespace winnow::detail {

/// A thread's fragment of a 64 x N result. Warp w holds rows 16 w to 16 w + 15. In lane l, value i is in row l / 4 + 8
/// (i / 2 % 2) of those, and in column 8 (i / 4) + 2 (l % 4) + i % 2.
template <int N>
struct Accumulator {
  static constexpr int size = N / 2;
  float values[size];

  WINNOW_DEVICE float& operator[](int i) { return values[i]; }

  /// Keeps the compiler from moving uses of the values across a wait.
  WINNOW_DEVICE void fence_operands() {
#ifdef __CUDA_ARCH__
    WINNOW_UNROLL
    for (int i = 0; i < size; ++i) asm volatile("" : "+f"(values[i])::"memory");
#endif
  }
};

/// Combines the values of the 8 lanes that hold the same columns of an accumulator.
struct AcrossRows {
  template <class Combine>
  WINNOW_DEVICE float operator()(float value, Combine combine) const {
    WINNOW_UNROLL
    for (int mask = 4; mask < 32; mask *= 2) value = combine(value, __shfl_xor_sync(~0U, value, mask));
    return value;
  }
};

/// Combines the values of the 4 lanes that hold the same rows.
template <class Combine>
WINNOW_DEVICE float reduce_across_columns(float value, Combine combine) {
  value = combine(value, __shfl_xor_sync(~0U, value, 1));
  return combine(value, __shfl_xor_sync(~0U, value, 2));
}

}  // namespace winnow::detail
