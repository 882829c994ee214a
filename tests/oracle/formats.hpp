// Narrow floating-point formats, worked out from their definitions in double arithmetic.
#pragma once

#include <cstdint>

namespace winnow::oracle {

/// A sign bit, then `exponent_bits`, then `fraction_bits`.
struct FloatFormat {
  int exponent_bits;
  int fraction_bits;
  bool has_infinity;  ///< Without one, only the all-ones code is NaN and encoding saturates.

  double decode(std::uint32_t code) const;
  /// Rounds to nearest even. NaN gives the all-ones code with the sign bit clear.
  std::uint32_t encode(double value) const;
  double round(double value) const { return decode(encode(value)); }
};

inline constexpr FloatFormat e4m3{4, 3, false};
inline constexpr FloatFormat bf16{8, 7, true};
inline constexpr FloatFormat f16{5, 10, true};

}  // namespace winnow::oracle
