#pragma once

#include "core/arithmetic.hpp"

namespace winnow::detail {

/// Reads each constant cache line of a kernel's parameters, so that those misses overlap the primary kernel of a
/// dependent launch. It may write `unused`.
template <class Kernel>
WINNOW_INLINE void prefetch_parameters([[maybe_unused]] const Kernel& kernel, [[maybe_unused]] volatile int& unused) {
#ifdef __CUDA_ARCH__
  constexpr int words = sizeof(Kernel) / 4;
  int checksum = 0;
#pragma unroll
  for (int i = 0; i < words + 15; i += 16) checksum ^= reinterpret_cast<const int*>(&kernel)[min(i, words - 1)];
  if (checksum == 1) unused = 1;
#endif
}

}  // namespace winnow::detail
