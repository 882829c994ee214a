// Non-temporal loads and stores, for data that is larger than the caches.
#pragma once

#include "primitives/pack.hpp"

#if defined(__SSE2__) && !defined(__CUDA_ARCH__)
#include <immintrin.h>
#endif

namespace winnow::detail {

/// `load_pack` with the evict-first policy on a GPU.
template <class T, int N, bool Aligned>
WINNOW_INLINE Pack<T, N> load_streamed(const void* source, int count) {
#ifdef __CUDA_ARCH__
  if constexpr (Aligned && (Pack<T, N>::bytes == 8 || Pack<T, N>::bytes == 16)) {
    using Word = std::conditional_t<Pack<T, N>::bytes == 8, uint2, uint4>;
    return bit_cast<Pack<T, N>>(count > 0 ? __ldcs(static_cast<const Word*>(source)) : Word{});
  }
#endif
  return load_pack<T, N, Aligned>(source, count);
}

/// `store_pack` of whole 16-byte words. Call `finish_streaming` after the last.
template <bool Aligned, class T, int N>
WINNOW_INLINE void store_streamed(void* target, const Pack<T, N>& pack, int count) {
  static_assert(Pack<T, N>::bytes % 16 == 0);
#ifdef __CUDA_ARCH__
  if constexpr (Aligned && Pack<T, N>::bytes == 16) {
    if (count > 0) __stcs(static_cast<uint4*>(target), bit_cast<uint4>(pack));
    return;
  }
#elif defined(__SSE2__)
#ifdef __AVX__
  if (Pack<T, N>::bytes % 32 == 0 && count >= N && reinterpret_cast<std::uintptr_t>(target) % 32 == 0) {
    for (int i = 0; i < Pack<T, N>::bytes / 32; ++i) {
      _mm256_stream_si256(static_cast<__m256i*>(target) + i,
                          _mm256_loadu_si256(reinterpret_cast<const __m256i*>(&pack) + i));
    }
    return;
  }
#endif
  // A partial pack is also non-temporal: mixing both kinds of store in one cache line is very slow.
  const int bytes = min(count, N) * static_cast<int>(sizeof(T));
  if (bytes % 16 == 0 && reinterpret_cast<std::uintptr_t>(target) % 16 == 0) {
    for (int i = 0; i < bytes / 16; ++i) {
      _mm_stream_si128(static_cast<__m128i*>(target) + i, _mm_load_si128(reinterpret_cast<const __m128i*>(&pack) + i));
    }
    return;
  }
#endif
  store_pack<Aligned>(target, pack, count);
}

/// A non-temporal prefetch on the host.
WINNOW_INLINE void prefetch_for_streaming([[maybe_unused]] const void* address) {
#ifndef __CUDA_ARCH__
  __builtin_prefetch(address, 0, 0);
#endif
}

/// x86 does not order non-temporal stores before later stores, such as those of a barrier.
WINNOW_INLINE void finish_streaming() {
#if defined(__SSE2__) && !defined(__CUDA_ARCH__)
  _mm_sfence();
#endif
}

}  // namespace winnow::detail
