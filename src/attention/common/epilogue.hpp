// The epilogue of a warp tile: normalizes its accumulator, and stores the output and the lse.
#pragma once

#include "attention/common/softmax.hpp"

namespace winnow::detail {

/// The indices of a query row in an `AttentionOutput`.
struct OutputIndex {
  int split;
  int token;
  int head;
  bool is_valid;  // False for a row that pads the tile.
};

/// `Scores` is the kernel's warp tile, which starts at row `first_row` of the team's. `Rows` has `get_output()` and
/// `get_output_index(row)`.
template <class Scores, class Rows>
class Epilogue {
 public:
  static constexpr int thread_rows = Scores::thread_rows;

  WINNOW_INLINE Epilogue(Rows rows, int first_row, int lane) : rows_(rows), first_row_(first_row), lane_(lane) {}

  [[nodiscard]] WINNOW_INLINE bool has_row(int warp_row) const {
    return rows_.get_output_index(first_row_ + warp_row).is_valid;
  }

  /// Stores the lse of this thread's rows, and returns their inverse sums.
  template <class Softmax>
  [[nodiscard]] WINNOW_INLINE Floats<thread_rows> finish_softmax(const Softmax& softmax) const {
    const AttentionOutput& output = rows_.get_output();
    SoftmaxState states[thread_rows];
    Floats<thread_rows> inverse_sums;
    WINNOW_UNROLL
    for (int r = 0; r < thread_rows; ++r) {
      states[r] = softmax.template get_state<Scores>(r);
      inverse_sums[r] = states[r].sum == 0 ? 0 : fast_reciprocal(states[r].sum);
    }
    if (!output.sink && !output.lse) return inverse_sums;
    WINNOW_UNROLL
    for (int r = 0; r < thread_rows; ++r) {
      const OutputIndex index = rows_.get_output_index(get_team_row(r));
      if (!index.is_valid) continue;
      inverse_sums[r] = states[r].get_inverse_sum(output.get_sink(index.head));
      if (Scores::get_column_offset(lane_) == 0) output.store_lse(states[r], index.split, index.token, index.head);
    }
    return inverse_sums;
  }

  /// Stores `accumulator` times `factors` as `T`, in the columns from `first_column` to below `width`. It stores single
  /// elements, and so needs no alignment.
  template <class T, class Tile>
  WINNOW_INLINE void store(Tile& accumulator, int first_column, int width, const Floats<thread_rows>& factors) const {
    const int start = first_column + Scores::get_column_offset(lane_);
    T* rows[thread_rows];
    int counts[thread_rows];
    WINNOW_UNROLL
    for (int r = 0; r < thread_rows; ++r) {
      const OutputIndex index = rows_.get_output_index(get_team_row(r));
      std::uint8_t* row = rows_.get_output().values.bytes.at(index.split, index.token, index.head);
      rows[r] = reinterpret_cast<T*>(index.is_valid ? row : nullptr);
      counts[r] = rows[r] != nullptr ? width - start : 0;
    }
    accumulator.for_each([&](int r, int offset, float value) {
      if (offset < counts[r]) rows[r][start + offset] = downcast<T>(value * factors[r]);
    });
  }

 protected:
  /// Returns the row of the team's tile that is this thread's row `r`.
  [[nodiscard]] WINNOW_INLINE int get_team_row(int r) const { return first_row_ + Scores::row_of(lane_, r); }

  Rows rows_;
  int first_row_;
  int lane_;
};

}  // namespace winnow::detail
