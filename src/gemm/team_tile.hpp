// A team's float accumulator of `Rows` x `tile_columns`, in registers.
//
//   TeamTile(team, valid_columns)   GEMMs may skip the columns from `valid_columns` on.
//   for_each(f)                     calls f(row, column, float& value) on this thread's elements.
//   add_product<Transposed>(a, b, k_count, factor)
//                                   adds factor(row) * sum_k a(row, k) * b(column, k); if transposed, a(k, row).
//   k_splits, get_k_split()         a tile too small for its team is split along K, and the caller adds the splits.
#pragma once

#include "gemm/operand.hpp"

#ifdef WINNOW_SIMT
#include "arch/sm80/mma.hpp"
#endif

namespace winnow::detail {

struct NoFactor {
  WINNOW_INLINE float operator()(int /*row*/) const { return 1; }
};

#ifdef WINNOW_SIMT

/// Each warp holds 16 rows of some columns, and multiplies on the tensor cores.
template <class Team, int Rows>
class TeamTile {
 public:
  static constexpr int row_warps = min(Rows / 16, Team::warps);
  static constexpr int column_warps = min(tile_columns / 16, Team::warps / row_warps);
  static constexpr int k_splits = Team::warps / row_warps / column_warps;

  WINNOW_INLINE explicit TeamTile(const Team& team, int /*valid_columns*/ = tile_columns)
      : lane_(team.lane()), warp_(team.warp()) {}

  [[nodiscard]] WINNOW_INLINE int get_k_split() const { return warp_ / row_warps / column_warps; }

  template <class Visit>
  WINNOW_INLINE void for_each(const Visit& visit) {
    WINNOW_UNROLL
    for (int i = 0; i < 4 * blocks; ++i)
      visit(get_row(i), get_first_column() + i / 4 * 8 + lane_ % 4 * 2 + i % 2, values_[i / 4][i % 4]);
  }

  template <bool Transposed = false, class A, class B, class Factor = NoFactor>
  WINNOW_INLINE void add_product(const A& a, const B& b, int k_count, const Factor& factor = {}) {
    if constexpr (std::is_same_v<Factor, NoFactor>) {
      multiply<Transposed>(values_, a, b, k_count);
    } else {
      float accumulator[blocks][4] = {};
      multiply<Transposed>(accumulator, a, b, k_count);
      WINNOW_UNROLL
      for (int i = 0; i < 4 * blocks; ++i) values_[i / 4][i % 4] += factor(get_row(i)) * accumulator[i / 4][i % 4];
    }
  }

 private:
  static constexpr int blocks = tile_columns / 8 / column_warps;  // Of 8 columns.
  static_assert(Rows == 16 * row_warps);

  [[nodiscard]] WINNOW_INLINE int get_first_row() const { return warp_ % row_warps * 16; }
  [[nodiscard]] WINNOW_INLINE int get_first_column() const { return warp_ / row_warps % column_warps * blocks * 8; }
  [[nodiscard]] WINNOW_INLINE int get_row(int i) const { return get_first_row() + i / 2 % 2 * 8 + lane_ / 4; }

  template <bool Transposed, class A, class B>
  WINNOW_INLINE void multiply(float (&accumulator)[blocks][4], const A& a, const B& b, int k_count) const {
    const int low_half = lane_ / 8 % 2 * 8;
    const int high_half = lane_ / 16 * 8;
    const std::uint32_t rows = get_shared_address(Transposed ? &a(high_half + lane_ % 8, get_first_row() + low_half)
                                                             : &a(get_first_row() + lane_ % 16, high_half));
    const std::uint32_t columns = get_shared_address(&b(get_first_column() + high_half + lane_ % 8, low_half));
    WINNOW_UNROLL_BY(4)
    for (int k = k_splits > 1 ? get_k_split() * k_block_size : 0; k < k_count; k += k_splits * k_block_size) {
      const Fragment a_fragment = load_fragment<Transposed>(rows + 2 * k * (Transposed ? a.stride : 1));
      WINNOW_UNROLL
      for (int block = 0; block < blocks; block += 2) {
        const Fragment b_fragment = load_fragment(columns + 2 * (k + 8 * block * b.stride));
        multiply_add(accumulator[block], a_fragment, b_fragment.matrix[0], b_fragment.matrix[1]);
        multiply_add(accumulator[block + 1], a_fragment, b_fragment.matrix[2], b_fragment.matrix[3]);
      }
    }
  }

  float values_[blocks][4] = {};
  unsigned lane_;
  unsigned warp_;
};

#else

/// A `SerialTeam` holds the whole tile, and runs the micro-kernel on each block of it.
template <class Team, int Rows>
class TeamTile {
 public:
  static constexpr int k_splits = 1;

  WINNOW_INLINE explicit TeamTile(const Team& /*team*/, int valid_columns = tile_columns)
      : valid_columns_(valid_columns) {}

  [[nodiscard]] WINNOW_INLINE int get_k_split() const { return 0; }

  template <class Visit>
  WINNOW_INLINE void for_each(const Visit& visit) {
    for (int row = 0; row < Rows; ++row) {
      WINNOW_SIMD
      for (int column = 0; column < tile_columns; ++column) visit(row, column, values_[row][column]);
    }
  }

  template <bool Transposed = false, class A, class B, class Factor = NoFactor>
  WINNOW_INLINE void add_product(const A& a, const B& b, int k_count, const Factor& factor = {}) {
    if (vector_floats == 16 && valid_columns_ <= 16)
      return add_blocks<Transposed, vector_floats>(a, b, k_count, factor);
    add_blocks<Transposed, 2 * vector_floats>(a, b, k_count, factor);
  }

 private:
  static constexpr int block_rows = vector_floats == 16 ? 8 : 4;

  template <bool Transposed, int BlockColumns, class A, class B, class Factor>
  WINNOW_INLINE void add_blocks(const A& a, const B& b, int k_count, const Factor& factor) {
    for (int row = 0; row < Rows; row += block_rows) {
      for (int column = 0; column < valid_columns_; column += BlockColumns) {
        GemmMicroKernel<block_rows, BlockColumns> block;
        block.add(Transposed ? &a(0, row) : &a(row, 0), Transposed ? 1 : a.stride, Transposed ? a.stride : 1,
                  &b(column, 0), tile_columns, k_count);
        for (int i = 0; i < block_rows; ++i) block.add_row_to(&values_[row + i][column], i, factor(row + i));
      }
    }
  }

  int valid_columns_;
  alignas(64) float values_[Rows][tile_columns] = {};
};

#endif

}  // namespace winnow::detail
