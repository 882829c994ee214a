// Warpgroup MMA: accumulator (64 x N) += A (64 x K) times B (N x K) transposed, where K is 32 bytes. B is in shared
// memory, and A is there or in registers.
#pragma once

#include <winnow/types.hpp>

#include <cstdint>
#include <type_traits>

#include "arch/sm80/accumulator.hpp"
#include "arch/sm80/convert.hpp"

namespace winnow::detail::sm90 {

/// N rows of 128 bytes with the 128-byte swizzle: four k-blocks of an operand.
template <int N>
struct alignas(1024) SwizzledTile {
  std::uint8_t bytes[N * 128];

  /// Returns the address of 16-byte chunk number `chunk` of `row`.
  WINNOW_DEVICE std::uint8_t* at(int row, int chunk) { return bytes + offset_of(row, chunk); }
  WINNOW_DEVICE static int offset_of(int row, int chunk) { return row * 128 + (chunk ^ (row & 7)) * 16; }
};

/// A lane's ldmatrix or stmatrix address, for 16 rows of consecutive swizzled tiles.
template <int Rows>
class FragmentRows {
 public:
  WINNOW_DEVICE FragmentRows(SwizzledTile<Rows>* tiles, int first_row, int lane)
      : first_(get_shared_address(tiles->at(first_row + lane % 16, lane / 16))) {}

  /// For columns 16 `k_block` to 16 `k_block` + 15.
  WINNOW_DEVICE std::uint32_t at_k_block(int k_block) const {
    return (first_ ^ k_block % 4 * 32) + k_block / 4 * sizeof(SwizzledTile<Rows>);
  }

 private:
  std::uint32_t first_;
};

/// Makes the matrix descriptors of consecutive swizzled tiles.
template <int N>
class TileDescriptor {
 public:
  WINNOW_DEVICE explicit TileDescriptor(const SwizzledTile<N>* tiles)
      : start_((get_shared_address(tiles) & 0x3FFFF) / 16) {}

  WINNOW_DEVICE std::uint64_t at_k_block(int k_block) const {
    return at_offset(k_block / 4 * N * 128 + k_block % 4 * 32);
  }
  /// For a transposed B, whose K runs over 16 rows. An N above 64 continues in the next tiles.
  WINNOW_DEVICE std::uint64_t at_rows(int tile, int first_row) const {
    constexpr std::uint32_t bytes_per_tile = N * 128;  // Its field lies 16 bits above the address's.
    return at_offset((tile * N + first_row) * 128 + (bytes_per_tile << 16));
  }

 private:
  WINNOW_DEVICE std::uint64_t at_offset(std::uint32_t bytes) const {
    constexpr std::uint64_t swizzle_128_bytes = 1ULL << 62;
    constexpr std::uint64_t bytes_per_8_rows = (1024ULL / 16) << 32;
    return swizzle_128_bytes | bytes_per_8_rows | (start_ + bytes / 16);
  }

  std::uint32_t start_;
};

/// One k-block of 64 rows of 16 values, not swizzled.
struct alignas(128) KBlockTile {
  std::uint8_t chunks[2][64][16];

  WINNOW_DEVICE std::uint8_t* at(int row, int chunk) { return chunks[chunk][row]; }
  WINNOW_DEVICE std::uint64_t descriptor() const {
    constexpr std::uint64_t bytes_per_8_rows = (128ULL / 16) << 32;
    constexpr std::uint64_t bytes_per_chunk = (sizeof(chunks[0]) / 16) << 16;
    return bytes_per_8_rows | bytes_per_chunk | (get_shared_address(this) & 0x3FFFF) / 16;
  }
};

/// Required between writing a wgmma's registers and issuing it.
WINNOW_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
WINNOW_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
/// Waits until at most `Pending` committed groups are unfinished.
template <int Pending>
WINNOW_DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// WINNOW_ACC_n(0) binds n accumulator registers, which WINNOW_REGS_n names. The inputs are numbered from n on.
#define WINNOW_ACC_4(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define WINNOW_ACC_8(i) WINNOW_ACC_4(i), WINNOW_ACC_4(i + 4)
#define WINNOW_ACC_16(i) WINNOW_ACC_8(i), WINNOW_ACC_8(i + 8)
#define WINNOW_ACC_32(i) WINNOW_ACC_16(i), WINNOW_ACC_16(i + 16)
#define WINNOW_ACC_64(i) WINNOW_ACC_32(i), WINNOW_ACC_32(i + 32)
#define WINNOW_ACC_128(i) WINNOW_ACC_64(i), WINNOW_ACC_64(i + 64)
#define WINNOW_TEN(t) "%" #t "0,%" #t "1,%" #t "2,%" #t "3,%" #t "4,%" #t "5,%" #t "6,%" #t "7,%" #t "8,%" #t "9,"
#define WINNOW_THIRTY(t, u, v) WINNOW_TEN(t) WINNOW_TEN(u) WINNOW_TEN(v)
#define WINNOW_SIXTY WINNOW_THIRTY(, 1, 2) WINNOW_THIRTY(3, 4, 5)
#define WINNOW_REGS_8 "%0,%1,%2,%3,%4,%5,%6,%7"
#define WINNOW_REGS_16 WINNOW_TEN() "%10,%11,%12,%13,%14,%15"
#define WINNOW_REGS_32 WINNOW_THIRTY(, 1, 2) "%30,%31"
#define WINNOW_REGS_64 WINNOW_SIXTY "%60,%61,%62,%63"
#define WINNOW_REGS_128 \
  WINNOW_SIXTY WINNOW_THIRTY(6, 7, 8) WINNOW_THIRTY(9, 10, 11) "%120,%121,%122,%123,%124,%125,%126,%127"

// The instruction for N = `n`, if that is the accumulator's. `add` names the input that sets the predicate p.
#define WINNOW_WGMMA(n, registers, k_and_types, add, operands, ...)                                          \
  if constexpr (N == n)                                                                                      \
  asm volatile("{ .reg .pred p; setp.ne.s32 p, " add ", 0; wgmma.mma_async.sync.aligned.m64n" #n k_and_types \
               " {" WINNOW_REGS_##registers "}, " operands "; }"                                             \
               : WINNOW_ACC_##registers(0)                                                                   \
               : __VA_ARGS__)
#define WINNOW_WGMMA_16_BIT(n, registers, ...)                    \
  if constexpr (std::is_same_v<T, bfloat16>) {                    \
    WINNOW_WGMMA(n, registers, "k16.f32.bf16.bf16", __VA_ARGS__); \
  } else {                                                        \
    WINNOW_WGMMA(n, registers, "k16.f32.f16.f16", __VA_ARGS__);   \
  }

/// Issues one wgmma on values of type `T`, which adds to `d` or replaces it. A is in registers. `T` has 16 bits, or
/// is `float8_e4m3`, whose B cannot be transposed.
template <class T, bool Add = true, bool Transposed = false, int N>
WINNOW_DEVICE void wgmma(Accumulator<N>& d, const Fragment& a, std::uint64_t b, bool add = Add) {
  static_assert(N == 16 || N == 32 || N == 64 || N == 128);
#define WINNOW_IN \
  "r"(a.matrix[0]), "r"(a.matrix[1]), "r"(a.matrix[2]), "r"(a.matrix[3]), "l"(b), "r"(int{add}), "n"(int{Transposed})
  if constexpr (std::is_same_v<T, float8_e4m3>) {
    static_assert(N == 64 && !Transposed);
    WINNOW_WGMMA(64, 32, "k32.f32.e4m3.e4m3", "%37", "{%32, %33, %34, %35}, %36, p, 1, 1", WINNOW_IN);
  } else {
    WINNOW_WGMMA_16_BIT(16, 8, "%13", "{%8, %9, %10, %11}, %12, p, 1, 1, %14", WINNOW_IN)
    WINNOW_WGMMA_16_BIT(32, 16, "%21", "{%16, %17, %18, %19}, %20, p, 1, 1, %22", WINNOW_IN)
    WINNOW_WGMMA_16_BIT(64, 32, "%37", "{%32, %33, %34, %35}, %36, p, 1, 1, %38", WINNOW_IN)
    WINNOW_WGMMA_16_BIT(128, 64, "%69", "{%64, %65, %66, %67}, %68, p, 1, 1, %70", WINNOW_IN)
  }
#undef WINNOW_IN
}

/// The same with A in shared memory.
template <class T, bool Add = true, bool Transposed = false, int N>
WINNOW_DEVICE void wgmma(Accumulator<N>& d, std::uint64_t a, std::uint64_t b) {
  static_assert(N == 64 || N == 128 || (N == 256 && sizeof(T) == 1));
#define WINNOW_IN "l"(a), "l"(b), "n"(int{Add}), "n"(int{Transposed})
  if constexpr (std::is_same_v<T, float8_e4m3>) {
    static_assert(!Transposed);
    WINNOW_WGMMA(64, 32, "k32.f32.e4m3.e4m3", "%34", "%32, %33, p, 1, 1", WINNOW_IN);
    WINNOW_WGMMA(128, 64, "k32.f32.e4m3.e4m3", "%66", "%64, %65, p, 1, 1", WINNOW_IN);
    WINNOW_WGMMA(256, 128, "k32.f32.e4m3.e4m3", "%130", "%128, %129, p, 1, 1", WINNOW_IN);
  } else {
    WINNOW_WGMMA_16_BIT(64, 32, "%34", "%32, %33, p, 1, 1, 0, %35", WINNOW_IN)
    WINNOW_WGMMA_16_BIT(128, 64, "%66", "%64, %65, p, 1, 1, 0, %67", WINNOW_IN)
  }
#undef WINNOW_IN
}

/// Stores four matrices, perhaps transposing each. Lane l gives the address of stored row l % 8 of matrix l / 8.
template <bool Transposed = false>
WINNOW_DEVICE void store_fragment(std::uint32_t row, const Fragment& f) {
  if constexpr (Transposed) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row), "r"(f.matrix[0]),
                 "r"(f.matrix[1]), "r"(f.matrix[2]), "r"(f.matrix[3])
                 : "memory");
  } else {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row), "r"(f.matrix[0]),
                 "r"(f.matrix[1]), "r"(f.matrix[2]), "r"(f.matrix[3])
                 : "memory");
  }
}

}  // namespace winnow::detail::sm90
