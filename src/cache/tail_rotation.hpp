// RoPE of the last values of a row, in adjacent pairs.
#pragma once

#include <winnow/compressed.hpp>

#include "core/call.hpp"
#include "primitives/dynamic_float_tensor.hpp"

namespace winnow::detail {

struct TailRotation {
  DynamicFloatTensor<2> table;
  int first_column;    // Even.
  int position_limit;  // The table's row count.

  /// Rotates the pair at the even `column`, unless it precedes `first_column`. A `direction` of -1 gives the inverse.
  WINNOW_INLINE void rotate_pair(float& first, float& second, int position, int column, float direction = 1) const {
    if (column < first_column) return;
    const float cosine = table(position, column - first_column);
    const float sine = direction * table(position, column - first_column + 1);
    const float rotated = first * cosine - second * sine;
    second = first * sine + second * cosine;
    first = rotated;
  }
};

inline void check_epsilon(const Checks& checks, float epsilon) {
  checks.require(epsilon >= 0 && epsilon < infinity, "epsilon is {}, expected a finite number that is not negative",
                 epsilon);
}

/// For rows of `width` values. Without `freqs_cis`, nothing is rotated.
template <class Exec>
TailRotation validate_rotation(const Call<Exec>& call, const RotaryFrequencies<Exec>& freqs_cis, int width) {
  if (!freqs_cis) return {{}, width, int32_max};
  const auto [positions, rotary_width] = freqs_cis.extents();
  call.require(rotary_width <= width && rotary_width % 2 == 0 && width % 2 == 0,
               "freqs_cis has {} columns for rows of {} values, expected even numbers, and no more columns than values",
               rotary_width, width);
  call.rows("freqs_cis", freqs_cis, freqs_cis.extents());
  return {DynamicFloatTensor<2>::from_tensor(freqs_cis), width - static_cast<int>(rotary_width),
          static_cast<int>(min<std::int64_t>(positions, int32_max))};
}

}  // namespace winnow::detail
