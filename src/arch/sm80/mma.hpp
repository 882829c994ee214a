// ldmatrix and mma.sync on 8 x 8 matrices of 16-bit values. In a matrix's register, lane l holds elements 2 (l % 4) and
// 2 (l % 4) + 1 of row l / 4.
#pragma once

#include <winnow/types.hpp>

#include <cstdint>
#include <type_traits>

#include "core/macros.hpp"

namespace winnow::detail {

/// Four matrices. As a 16 x 16 A operand they are top left, bottom left, top right and bottom right.
struct alignas(16) Fragment {
  std::uint32_t matrix[4];
};

WINNOW_DEVICE std::uint32_t get_shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

/// Lane l gives the shared address of row l % 8 of matrix l / 8.
template <bool Transposed = false>
WINNOW_DEVICE Fragment load_fragment(std::uint32_t row) {
  Fragment f;
  if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(f.matrix[0]), "=r"(f.matrix[1]), "=r"(f.matrix[2]), "=r"(f.matrix[3])
                 : "r"(row)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(f.matrix[0]), "=r"(f.matrix[1]), "=r"(f.matrix[2]), "=r"(f.matrix[3])
                 : "r"(row)
                 : "memory");
  }
  return f;
}

#define WINNOW_MMA(type)                                                                       \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                                   \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                   \
      : "+f"(accumulator[0]), "+f"(accumulator[1]), "+f"(accumulator[2]), "+f"(accumulator[3]) \
      : "r"(a.matrix[0]), "r"(a.matrix[1]), "r"(a.matrix[2]), "r"(a.matrix[3]), "r"(b_low), "r"(b_high))

/// accumulator (16 x 8) += a (16 x 16) times b (8 x 16) transposed. `b_low` has k below 8, and `b_high` the rest.
template <class T = bfloat16>
WINNOW_DEVICE void multiply_add(float (&accumulator)[4], const Fragment& a, std::uint32_t b_low, std::uint32_t b_high) {
  if constexpr (std::is_same_v<T, bfloat16>) {
    WINNOW_MMA("bf16");
  } else {
    WINNOW_MMA("f16");
  }
}

#undef WINNOW_MMA

WINNOW_DEVICE std::uint32_t transpose_matrix(std::uint32_t matrix) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(matrix));
  return matrix;
}

}  // namespace winnow::detail
