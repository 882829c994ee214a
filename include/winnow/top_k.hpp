#pragma once

#include <winnow/context.hpp>
#include <winnow/tensor.hpp>
#include <winnow/types.hpp>

namespace winnow {

/// The maximum length of a row.
inline constexpr int max_top_k_row = 1 << 24;
/// The maximum k with `sort_by_value`.
inline constexpr int max_sorted_top_k = 8192;

template <class Exec = Kokkos::DefaultExecutionSpace>
struct TopKOptions {
  IndexTensor<Exec, 1> lengths{};   ///< [rows]: the scores in use, clamped to 0..N.
  Tensor<Exec, 2, float> values{};  ///< [rows, k] output: the chosen scores, then NaN.
  IndexOutput<Exec, 1> counts{};    ///< [rows] output: how many were chosen.
  bool enable_pdl = true;
  Status<Exec> status{};  ///< [rows]
  /// Orders each row's outputs by descending score, and equal scores by index.
  bool sort_by_value = false;
};

/// Writes to `indices [rows, k]` the indices of the k largest of each row of `scores [rows, N]`, ascending, and then -1
/// if there are fewer. Ties go to the lower index, -0 equals +0, and NaN is never chosen.
/// An int64 length outside int32 is the fault `index_out_of_range`, and gives only -1.
template <class Exec>
void top_k_indices(Context<Exec>& ctx, FloatTensor<Exec, 2> scores, IndexOutput<Exec, 2> indices,
                   const TopKOptions<Exec>& options = defaults);

}  // namespace winnow
