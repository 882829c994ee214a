// Accesses to scattered elements that are not reused. On a GPU they bypass L1.
#pragma once

#include <winnow/types.hpp>

#include <cstdint>
#include <type_traits>

#include "core/arithmetic.hpp"

namespace winnow::detail {

template <class T>
using WordOf = std::conditional_t<sizeof(T) == 2, std::uint16_t, std::uint32_t>;

template <class T>
WINNOW_INLINE T load_uncached(const T& element) {
#ifdef __CUDA_ARCH__
  return bit_cast<T>(__ldcg(reinterpret_cast<const WordOf<T>*>(&element)));
#else
  return element;
#endif
}

template <class T>
WINNOW_INLINE void store_uncached(T& element, T value) {
#ifdef __CUDA_ARCH__
  __stcg(reinterpret_cast<WordOf<T>*>(&element), bit_cast<WordOf<T>>(value));
#else
  element = value;
#endif
}

}  // namespace winnow::detail
