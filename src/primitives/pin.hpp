#pragma once

#include <cstdint>
#include <type_traits>

#include "core/macros.hpp"

namespace winnow::detail {

/// Returns `value`, computed here. The compiler would otherwise compute it at each use, possibly after a wait that
/// could have hidden its latency.
template <class T>
WINNOW_INLINE T pin_in_register(T value) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_pointer_v<T>) {
    asm volatile("" : "+l"(value));
  } else if constexpr (std::is_same_v<T, float>) {
    asm volatile("" : "+f"(value));
  } else {
    asm volatile("" : "+r"(value));
  }
#endif
  return value;
}

/// `pin_in_register` for an address in global memory.
template <class T>
WINNOW_INLINE T* pin_global_address(T* address) {
  address = pin_in_register(address);
#ifdef __CUDA_ARCH__
  __builtin_assume(__isGlobal(address));
#endif
  return address;
}

}  // namespace winnow::detail
