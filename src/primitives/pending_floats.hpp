#pragma once

#include "primitives/pack.hpp"

namespace winnow::detail {

/// `N` floats or bfloat16 values, loaded without a branch or a conversion, so that many such loads can be in flight.
template <int N, bool Aligned>
class PendingFloats {
 public:
  PendingFloats() = default;
  /// Loads `count` values from element `offset` of `row` on, as `load_pack` does. With `Aligned` it always loads `N`,
  /// since ptxas waits for each conditional load.
  WINNOW_INLINE PendingFloats(const void* row, int offset, int count, bool is_float) : is_float_(is_float) {
    const int shift = is_float ? 1 : 0;
    const bfloat16* source = static_cast<const bfloat16*>(row) + (offset << shift);
    halves_.first = load_pack<bfloat16, N, Aligned>(source, Aligned ? N : count * (1 + shift));
    halves_.second = load_pack<bfloat16, N, Aligned>(source + N * shift, Aligned ? N : (2 * count - N) * shift);
  }

  [[nodiscard]] WINNOW_INLINE Floats<N> get_values() const {
    return is_float_ ? bit_cast<Floats<N>>(halves_) : to_floats(halves_.first);
  }

 private:
  struct Halves {
    Pack<bfloat16, N> first;
    Pack<bfloat16, N> second;
  } halves_;
  bool is_float_;
};

}  // namespace winnow::detail
