// Vectorized loads, stores and conversions.
#pragma once

#include <winnow/types.hpp>

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "launch/team.hpp"

#ifdef WINNOW_HAS_SIMT
#include "arch/sm80/convert.hpp"
#endif
#ifndef __CUDA_ARCH__
#include "arch/cpu/vectors.hpp"
#endif

namespace winnow::detail {

template <int N>
struct Floats {
  float values[N];

  WINNOW_INLINE float& operator[](int i) { return values[i]; }
  WINNOW_INLINE float operator[](int i) const { return values[i]; }
};

/// N elements, held as words so that a GPU keeps them packed in registers.
template <class T, int N>
struct alignas(min<std::size_t>(N * sizeof(T), 16)) Pack {
  static constexpr int bytes = N * sizeof(T);
  static_assert(bytes % 4 == 0);
  std::uint32_t words[bytes / 4];
};

#ifdef __CUDA_ARCH__
/// Calls `copy` with a value of the widest type, up to 32 bits, whose size divides both `address` and `bytes`.
template <class Copy>
WINNOW_INLINE void with_widest_unit(const void* address, int bytes, Copy copy) {
  const auto both = static_cast<unsigned>(reinterpret_cast<std::uintptr_t>(address)) | bytes;
  if (both % 4 == 0) return copy(std::uint32_t{});
  both % 2 == 0 ? copy(std::uint16_t{}) : copy(std::uint8_t{});
}

// Out of line, so that the unrolled loops around the vector accesses stay short.
template <class P>
__device__ __noinline__ P load_unaligned(const std::uint8_t* source, int bytes) {
  P pack{};
  with_widest_unit(source, bytes, [&]<class Unit>(Unit /*type*/) {
    WINNOW_UNROLL
    for (int i = 0; i < P::bytes; i += sizeof(Unit)) {
      pack.words[i / 4] |= i < bytes ? std::uint32_t{*reinterpret_cast<const Unit*>(source + i)} << (i % 4 * 8) : 0;
    }
  });
  return pack;
}

template <class P>
__device__ __noinline__ void store_unaligned(std::uint8_t* target, P pack, int bytes) {
  with_widest_unit(target, bytes, [&]<class Unit>(Unit /*type*/) {
    WINNOW_UNROLL
    for (int i = 0; i < P::bytes; i += sizeof(Unit)) {
      if (i < bytes) *reinterpret_cast<Unit*>(target + i) = static_cast<Unit>(pack.words[i / 4] >> (i % 4 * 8));
    }
  });
}
#endif

/// Loads `count` elements at any address, and zero-fills the rest. With `Aligned`, the address is aligned and `count`
/// is at least N or at most 0.
template <class T, int N, bool Aligned = false>
WINNOW_INLINE Pack<T, N> load_pack(const void* source, int count = N) {
  using P = Pack<T, N>;
  if (count <= 0) return {};
#ifdef __CUDA_ARCH__
  if (Aligned || (count >= N && reinterpret_cast<std::uintptr_t>(source) % alignof(P) == 0)) {
    return *static_cast<const P*>(source);
  }
  return load_unaligned<P>(static_cast<const std::uint8_t*>(source), count * sizeof(T));
#else
  P pack;
  if (count >= N) {
    std::memcpy(&pack, source, sizeof(P));
  } else {
    pack = {};
    std::memcpy(&pack, source, count * sizeof(T));
  }
  return pack;
#endif
}

/// Stores the first `count` elements at any address.
template <bool Aligned = false, class T, int N>
WINNOW_INLINE void store_pack(void* target, const Pack<T, N>& pack, int count = N) {
  using P = Pack<T, N>;
  if (count <= 0) return;
#ifdef __CUDA_ARCH__
  if (Aligned || (count >= N && reinterpret_cast<std::uintptr_t>(target) % alignof(P) == 0)) {
    if constexpr (alignof(P) < 16) {
      *static_cast<P*>(target) = pack;
    } else {
      WINNOW_UNROLL
      for (int i = 0; i < P::bytes / 4; i += 4) {  // In PTX, since nvcc splits some assignments into words.
        asm volatile("st.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(static_cast<std::uint32_t*>(target) + i),
                     "r"(pack.words[i]), "r"(pack.words[i + 1]), "r"(pack.words[i + 2]), "r"(pack.words[i + 3])
                     : "memory");
      }
    }
  } else {
    store_unaligned(static_cast<std::uint8_t*>(target), pack, count * sizeof(T));
  }
#else
  if (count >= N) {
    std::memcpy(target, &pack, sizeof(P));
  } else {
    std::memcpy(target, &pack, count * sizeof(T));
  }
#endif
}

template <class T, int N>
WINNOW_INLINE Floats<N> to_floats(const Pack<T, N>& pack) {
  if constexpr (std::is_same_v<T, float>) {
    return bit_cast<Floats<N>>(pack);
  } else {
    Floats<N> floats;
#ifdef __CUDA_ARCH__
    WINNOW_UNROLL
    for (int i = 0; i < N; i += 2) {
      const float2 pair = unpack_pair<T>(pack.words[i * sizeof(T) / 4] >> (i * sizeof(T) % 4 * 8));
      floats[i] = pair.x;
      floats[i + 1] = pair.y;
    }
#else
    decltype(T::bits) codes[N];
    std::memcpy(codes, &pack, sizeof(codes));
    upcast_on_host<T, N>(codes, floats.values);
#endif
    return floats;
  }
}

/// Rounds as `T`'s constructor does.
template <class T, int N>
WINNOW_INLINE Pack<T, N> to_pack(const Floats<N>& floats) {
  if constexpr (std::is_same_v<T, float>) {
    return bit_cast<Pack<T, N>>(floats);
  } else {
#ifdef __CUDA_ARCH__
    Pack<T, N> pack{};
    WINNOW_UNROLL
    for (int i = 0; i < N; i += 2) {
      pack.words[i * sizeof(T) / 4] |= pack_pair<T>(floats[i], floats[i + 1]) << (i * sizeof(T) % 4 * 8);
    }
    return pack;
#else
    decltype(T::bits) codes[N];
    for (int i = 0; i < N; ++i) codes[i] = T(floats[i]).bits;
    return bit_cast<Pack<T, N>>(codes);
#endif
  }
}

/// Converts one value, and rounds as `T`'s constructor does.
template <class T>
WINNOW_INLINE T downcast(float value) {
#ifdef __CUDA_ARCH__
  if constexpr (!std::is_same_v<T, float>) return T::from_bits(pack_pair<T>(value, 0.0F));
#endif
  return T(value);
}

}  // namespace winnow::detail
