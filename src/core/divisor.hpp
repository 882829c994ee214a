#pragma once

#include <bit>
#include <cstdint>

#include "core/arithmetic.hpp"

namespace winnow::detail {

/// Divides by a number that the host knows, with one multiplication. A GPU's division is twenty instructions.
class Divisor {
 public:
  Divisor() = default;
  /// For a positive `divisor`.
  explicit Divisor(int divisor)
      : value_(divisor),
        shift_(static_cast<int>(std::bit_width(static_cast<std::uint32_t>(divisor - 1)))),
        multiplier_(static_cast<std::uint32_t>(ceil_div(std::uint64_t{1} << (31 + shift_), divisor))) {}

  [[nodiscard]] WINNOW_INLINE int value() const { return value_; }

  /// Both are for a `dividend` that is not negative.
  [[nodiscard]] WINNOW_INLINE int quotient(int dividend) const {
    const std::uint32_t doubled = 2 * static_cast<std::uint32_t>(dividend);
    return static_cast<int>(static_cast<std::uint32_t>(std::uint64_t{doubled} * multiplier_ >> 32) >> shift_);
  }
  [[nodiscard]] WINNOW_INLINE int remainder(int dividend) const { return dividend - quotient(dividend) * value_; }

 private:
  int value_ = 1;
  int shift_ = 0;
  std::uint32_t multiplier_ = 1U << 31;
};

}  // namespace winnow::detail
