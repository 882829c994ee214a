// A warp GEMM whose operands go from global memory to registers, without scratch: 16 or 32 rows of A times 32 rows of
// B, in k-blocks of 64.
#pragma once

#include <type_traits>

#include "primitives/pack.hpp"

#ifdef WINNOW_SIMT
#include "arch/sm80/mma.hpp"
#endif

namespace winnow::detail {

/// With warps, 4 lanes load 16 bytes or more each of a row, and mma.sync multiplies. A dot product is invariant under a
/// permutation of K, so the values need no shuffle. A `SerialTeam`'s lane holds the whole tile.
template <class Team, int ARows>
class WarpGemm {
 public:
  static constexpr int a_rows = ARows;
  static constexpr int b_rows = 32;
  static constexpr int k_block_width = 64;

  static constexpr int row_lanes = Team::is_simt ? 4 : 1;
  static constexpr int vector_size = k_block_width / row_lanes;
  // A lane holds a vector of this many rows of A and of B, and the outputs of its A rows with adjacent B rows.
  static constexpr int thread_a_rows = a_rows * row_lanes / Team::warp_size;
  static constexpr int thread_b_rows = b_rows * row_lanes / Team::warp_size;
  static constexpr int thread_outputs = b_rows / row_lanes;

  using Vector = std::conditional_t<Team::is_simt, Pack<bfloat16, vector_size>, Floats<vector_size>>;
  using Outputs = Floats<thread_outputs>;

  WINNOW_INLINE explicit WarpGemm(const Team& team)
      : quad_(team.lane() / row_lanes), lane_in_quad_(team.lane() % row_lanes) {}

  [[nodiscard]] WINNOW_INLINE int get_first_k() const { return lane_in_quad_ * vector_size; }
  [[nodiscard]] WINNOW_INLINE int get_first_output() const { return lane_in_quad_ * thread_outputs; }
  /// A lane's rows are evenly spaced.
  [[nodiscard]] WINNOW_INLINE int get_first_a_row() const { return quad_; }
  [[nodiscard]] WINNOW_INLINE int get_first_b_row() const { return quad_ / 2 * 8 + quad_ % 2; }
  static constexpr int a_row_stride = a_rows / thread_a_rows;
  static constexpr int b_row_stride = Team::is_simt ? 2 : 1;

  template <class T>
  WINNOW_INLINE static Vector to_operand(const Pack<T, vector_size>& pack) {
    if constexpr (!Team::is_simt) {
      return to_floats(pack);
    } else if constexpr (std::is_same_v<T, bfloat16>) {
      return pack;
    } else {
      return to_pack<bfloat16>(to_floats(pack));
    }
  }

  /// Adds `factors[i]` times the products of A row i with B rows number `index` of the warp. A rows from `valid_a_rows`
  /// on may be skipped.
  WINNOW_INLINE static void add(Outputs (&outputs)[thread_a_rows], const Vector (&a_vectors)[thread_a_rows],
                                const Vector& b_vector, int index, const Floats<thread_a_rows>& factors,
                                [[maybe_unused]] int valid_a_rows) {
#ifdef WINNOW_SIMT
    WINNOW_UNROLL
    for (int top = 0; top < thread_a_rows; top += 2) {
      const std::uint32_t* upper = a_vectors[top].words;
      const std::uint32_t* lower = a_vectors[top + 1].words;
      float accumulator[4] = {};
      WINNOW_UNROLL
      for (int k = 0; k < vector_size / 2; k += 2) {
        multiply_add(accumulator, {upper[k], lower[k], upper[k + 1], lower[k + 1]}, b_vector.words[k],
                     b_vector.words[k + 1]);
      }
      WINNOW_UNROLL
      for (int i = 0; i < 4; ++i) outputs[top + i / 2][2 * index + i % 2] += factors[top + i / 2] * accumulator[i];
    }
#else
    for (int i = 0; i < min(valid_a_rows, thread_a_rows); ++i)
      outputs[i][index] += factors[i] * dot(a_vectors[i], b_vector);
#endif
  }

 private:
  WINNOW_INLINE static float dot(const Floats<vector_size>& a, const Floats<vector_size>& b) {
    float sum = 0;
    WINNOW_SIMD_SUM(sum)
    for (int k = 0; k < vector_size; ++k) sum += a[k] * b[k];
    return sum;
  }

  int quad_;
  int lane_in_quad_;
};

}  // namespace winnow::detail
