// SIMD micro-kernels for the loops that the host compiler does not vectorize well.
#pragma once

#include <winnow/types.hpp>

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "core/macros.hpp"

#if defined(__AVX2__) && defined(__F16C__)
#include <immintrin.h>
#endif

namespace winnow::detail {

#if defined(__AVX512F__)
inline constexpr int vector_floats = 16;
#elif defined(__AVX__)
inline constexpr int vector_floats = 8;
#else
inline constexpr int vector_floats = 4;
#endif

/// A GEMM micro-kernel: a `Rows` x `Columns` accumulator that fits the vector registers.
template <int Rows, int Columns>
struct GemmMicroKernel {
  using Vector = float __attribute__((vector_size(4 * vector_floats), aligned(4), may_alias));
  static constexpr int vectors = Columns / vector_floats;

  Vector accumulator[Rows][vectors] = {};

  /// Adds a[row * a_row_stride + k * a_k_stride] * b[k * b_k_stride + column], for each k below `k_count`.
  WINNOW_INLINE void add(const float* a, std::ptrdiff_t a_row_stride, std::ptrdiff_t a_k_stride, const float* b,
                         std::ptrdiff_t b_k_stride, int k_count) {
    for (int k = 0; k < k_count; ++k, a += a_k_stride, b += b_k_stride) {
      for (int v = 0; v < vectors; ++v) {
        // Volatile, since g++ would load it again for each row.
        const Vector columns = reinterpret_cast<const volatile Vector*>(b)[v];
        for (int row = 0; row < Rows; ++row) accumulator[row][v] += a[row * a_row_stride] * columns;
      }
    }
  }

  WINNOW_INLINE void add_row_to(float* target, int row, float factor) const {
    for (int v = 0; v < vectors; ++v) reinterpret_cast<Vector*>(target)[v] += factor * accumulator[row][v];
  }
};

/// Converts N values of type T, given as their bits, to float.
template <class T, int N>
WINNOW_INLINE void upcast_on_host(const decltype(T::bits)* codes, float* floats) {
#if defined(__AVX2__) && defined(__F16C__)
  if constexpr (N % 16 == 0 && !std::is_same_v<T, bfloat16>) {
    using Halves = std::uint16_t __attribute__((vector_size(32)));
    constexpr bool is_fp8 = std::is_same_v<T, float8_e4m3>;
    for (int i = 0; i < N; i += 16) {
      __m256i halves;
      if constexpr (is_fp8) {
        // An E4M3 value's fields, shifted to a float16's positions, give 1/256 of that value.
        const auto words = Halves(_mm256_cvtepi8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(codes + i))));
        halves = __m256i(((words << 7) & 0xBFFF) | Halves((words & 0x7F) == 0x7F));
      } else {
        const auto* pair = reinterpret_cast<const __m128i*>(codes + i);
        halves = _mm256_loadu2_m128i(pair + 1, pair);
      }
      constexpr float scale = is_fp8 ? 256 : 1;
      _mm256_storeu_ps(floats + i, _mm256_cvtph_ps(_mm256_castsi256_si128(halves)) * scale);
      _mm256_storeu_ps(floats + i + 8, _mm256_cvtph_ps(_mm256_extracti128_si256(halves, 1)) * scale);
    }
    return;
  }
#endif
  for (int i = 0; i < N; ++i) floats[i] = static_cast<float>(T::from_bits(codes[i]));
}

}  // namespace winnow::detail
