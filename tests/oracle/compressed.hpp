// The steps of compressed attention, for one row or one head at a time.
#pragma once

#include "oracle/attention.hpp"

namespace winnow::oracle {

/// An RMSNorm without a gamma.
Vector normalize(Span x, double epsilon);

/// Rotates the last `cos_sin.size()` values in adjacent pairs, or with a `direction` of -1, back.
Vector rotate_tail(Span x, Span cos_sin, double direction = 1);

/// Rotates the first or the last `cos_sin.size()` values, in adjacent pairs or in pairs half that size apart.
Vector rotate_values(Span x, Span cos_sin, bool rotates_first_values, bool half_split);

/// Multiplies by the Sylvester Hadamard matrix over the square root of its size.
Vector apply_hadamard(Span x);

struct TokenPooling {
  int ratio = 4;
  bool overlap = false;
  Vector position_bias{};  ///< [ratio, m D], or empty.

  /// Returns the pooled values of `row`, from all of a sequence's values and gates.
  Vector pool_row(const Rows& values, const Rows& gates, int row) const;
};

/// `q` is normalized already, and the result is rotated back.
AttentionState attend_rotated(Span q, Span cos_sin, const Rows& rows, double scale, double sink);

}  // namespace winnow::oracle
