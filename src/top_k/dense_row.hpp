// A row of values at any alignment, read in aligned chunks.
#pragma once

#include <functional>

#include "primitives/async_copy.hpp"
#include "primitives/pack.hpp"
#include "top_k/radix_key.hpp"

/// Marks a loop over the values of a chunk: unrolled on a GPU, and vectorised on the host.
#ifdef __CUDA_ARCH__
#define WINNOW_LANES WINNOW_UNROLL
#else
#define WINNOW_LANES WINNOW_SIMD
#endif

namespace winnow::detail {

/// Returns the number of values in a chunk: one 16-byte load on a GPU, and several SIMD vectors on the host.
template <class T>
WINNOW_INLINE constexpr int get_chunk_width(bool is_simt) {
  return is_simt ? 16 / sizeof(T) : 32;
}

/// Replaces each value whose bit in `mask` is set with -inf.
template <int N>
WINNOW_INLINE Floats<N> mask_values(Floats<N> values, std::uint32_t mask) {
  WINNOW_LANES
  for (int j = 0; j < N; ++j) values[j] = (mask & 1U << j) != 0 ? -infinity : values[j];
  return values;
}

/// A tree reduction. `N` is a power of two.
template <int N, class Combine>
WINNOW_INLINE float reduce_values(const Floats<N>& values, Combine combine) {
  if constexpr (N == 1) {
    return values[0];
  } else {
    Floats<N / 2> halved;
    WINNOW_LANES
    for (int j = 0; j < N / 2; ++j) halved[j] = combine(values[j], values[j + N / 2]);
    return reduce_values(halved, combine);
  }
}

/// No value is NaN.
template <int N>
WINNOW_INLINE float reduce_max(const Floats<N>& values) {
  return reduce_values(values, Max{});
}

/// Returns the largest non-NaN value whose bit in `mask` is clear, or -inf or NaN if there is none.
template <class T, int N>
WINNOW_INLINE float find_max(const Pack<T, N>& pack, std::uint32_t mask = 0) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  if constexpr (sizeof(T) == 2) {
    // Packed maxima. The product moves four mask bits to four bytes' sign bits, which prmt replicates into a NaN.
    using Pair = std::conditional_t<std::is_same_v<T, bfloat16>, __nv_bfloat162, __half2>;
    Pair largest;
    WINNOW_UNROLL
    for (int i = 0; i < N / 2; ++i) {
      const std::uint32_t sign_bits = (mask >> (i / 2 * 4) & 0xF) * 0x10204080;
      std::uint32_t nans = 0;
      asm("prmt.b32 %0, %1, 0, %2;" : "=r"(nans) : "r"(sign_bits), "r"(i % 2 == 0 ? 0x9988 : 0xBBAA));
      const auto pair = bit_cast<Pair>(pack.words[i] | nans);
      largest = i == 0 ? pair : __hmax2(largest, pair);
    }
    const float2 pair = unpack_pair<T>(bit_cast<std::uint32_t>(largest));
    return fmaxf(pair.x, pair.y);
  }
#endif
  Floats<N> values = mask_values(to_floats(pack), mask);
#ifndef __CUDA_ARCH__
  // `Max` ignores a NaN in either operand on a GPU, but only in the second on the host.
  WINNOW_LANES
  for (int j = 0; j < N; ++j) values[j] = Max{}(-infinity, values[j]);
#endif
  return reduce_max(values);
}

/// A row's aligned chunks, and the remainder elements before and after them. `Transform` is non-decreasing. Derived row
/// types may mask values and add remainder elements.
template <class T, int Width, class Transform = std::identity>
struct DenseRow {
  static constexpr int width = Width;
  using Chunk = Pack<T, width>;
  using Values = Floats<width>;

  const T* aligned_data;  // Chunk 0.
  int peel_count;         // The index of chunk 0's first value.
  int chunk_count;
  int size;

  WINNOW_INLINE static DenseRow make(const T* data, int size) {
    const int peel_count = min(size, static_cast<int>((0 - reinterpret_cast<std::uintptr_t>(data)) % 16 / sizeof(T)));
    return {data + peel_count, peel_count, static_cast<int>(static_cast<unsigned>(size - peel_count) / width), size};
  }

  [[nodiscard]] WINNOW_INLINE std::uint32_t get_last_index() const { return size - 1; }
  [[nodiscard]] WINNOW_INLINE int get_chunk_start(int chunk) const { return peel_count + chunk * width; }
  [[nodiscard]] WINNOW_INLINE float load_value(int index) const {
    return Transform{}(static_cast<float>(aligned_data[index - peel_count]));
  }
  [[nodiscard]] WINNOW_INLINE Chunk load_chunk(std::ptrdiff_t chunk) const {
    return load_pack<T, width, true>(aligned_data + chunk * width);
  }

  /// Prefetches up to `max_count` chunks from chunk `first`. One thread calls it.
  WINNOW_INLINE void prefetch(int first, int max_count) const {
    if (const int count = min(max_count, chunk_count - first); count > 0)
      prefetch_bulk(aligned_data + first * width, sizeof(Chunk) * count);
  }

  [[nodiscard]] WINNOW_INLINE Values decode(const Chunk& data, int /*chunk*/) const {
    Values values = to_floats(data);
    WINNOW_LANES
    for (int j = 0; j < width; ++j) values[j] = Transform{}(values[j]);
    return values;
  }
  [[nodiscard]] WINNOW_INLINE float get_max(const Chunk& data, int /*chunk*/) const {
    return Transform{}(find_max(data));
  }

  /// Calls `visit(pair)` for each remainder element.
  template <class Team, class Visit>
  WINNOW_INLINE void for_each_remainder(const Team& team, Visit visit) const {
    for_each_strided(team, size - chunk_count * width, [&](int i) {
      const int index = i < peel_count ? i : i + chunk_count * width;
      visit(make_key_index(to_key(load_value(index)), index));
    });
  }
};

}  // namespace winnow::detail
