#include "oracle/formats.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace winnow::oracle {
namespace {

/// For the exponent of a normal double. It is several times faster than `std::ldexp`.
double power_of_two(int exponent) { return std::bit_cast<double>(static_cast<std::uint64_t>(exponent + 1023) << 52); }

std::uint32_t sign_bit(const FloatFormat& format) { return 1U << (format.exponent_bits + format.fraction_bits); }

int smallest_exponent(const FloatFormat& format) { return 2 - (1 << (format.exponent_bits - 1)); }

/// The code that too large a value gets: infinity, or else the largest number.
std::uint32_t overflow_code(const FloatFormat& format) {
  return sign_bit(format) - (format.has_infinity ? 1U << format.fraction_bits : 2U);
}

}  // namespace

double FloatFormat::decode(std::uint32_t code) const {
  const double sign = (code & sign_bit(*this)) != 0 ? -1 : 1;
  const std::uint32_t magnitude = code % sign_bit(*this);
  if (magnitude > overflow_code(*this)) return std::numeric_limits<double>::quiet_NaN();
  if (has_infinity && magnitude == overflow_code(*this)) return sign * std::numeric_limits<double>::infinity();

  const int binades = std::max(static_cast<int>(magnitude >> fraction_bits) - 1, 0);
  const double steps = magnitude - (binades << fraction_bits);
  return sign * steps * power_of_two(smallest_exponent(*this) + binades - fraction_bits);
}

std::uint32_t FloatFormat::encode(double value) const {
  if (std::isnan(value)) return sign_bit(*this) - 1;
  const std::uint32_t sign = std::signbit(value) ? sign_bit(*this) : 0;
  if (std::isinf(value)) return sign | overflow_code(*this);

  const int exponent = std::max(std::ilogb(value), smallest_exponent(*this));
  const double steps = std::nearbyint(std::abs(value) * power_of_two(fraction_bits - exponent));
  const double code = ((exponent - smallest_exponent(*this)) << fraction_bits) + steps;
  return sign | static_cast<std::uint32_t>(std::min<double>(code, overflow_code(*this)));
}

}  // namespace winnow::oracle
