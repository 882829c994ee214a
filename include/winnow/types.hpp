// One- and two-byte floating-point storage types, bit-compatible with CUDA's and PyTorch's.
#pragma once

#include <Kokkos_Macros.hpp>

#include <cstdint>
#include <cstring>

namespace winnow {
namespace detail {

template <class To, class From>
KOKKOS_FORCEINLINE_FUNCTION To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof(To));
  return to;
}

KOKKOS_FORCEINLINE_FUNCTION float power_of_two(int exponent) {
  return bit_cast<float>(static_cast<std::uint32_t>(exponent + 127) << 23);
}

/// Drops the low `count` bits, rounding to nearest even.
KOKKOS_FORCEINLINE_FUNCTION std::uint32_t round_off(std::uint32_t bits, int count) {
  return (bits + (1U << (count - 1)) - 1 + ((bits >> count) & 1)) >> count;
}

/// Exponent and fraction fields of a narrower format, from those of a float that is not NaN. Does not saturate.
template <int FractionBits, int Bias>
KOKKOS_FORCEINLINE_FUNCTION std::uint32_t narrow_magnitude(std::uint32_t magnitude) {
  if (magnitude >= (128U - Bias) << 23) return round_off(magnitude - ((127U - Bias) << 23), 23 - FractionBits);
  // Adding a float whose last place is the format's smallest subnormal rounds the value into the low bits.
  const float anchor = power_of_two(24 - Bias - FractionBits);
  return bit_cast<std::uint32_t>(bit_cast<float>(magnitude) + anchor) - bit_cast<std::uint32_t>(anchor);
}

/// The inverse, for finite values. It forms no subnormal float, so flush-to-zero modes do not change it.
template <int FractionBits, int Bias>
KOKKOS_FORCEINLINE_FUNCTION std::uint32_t widen_magnitude(std::uint32_t fields) {
  const std::uint32_t normal = (fields << (23 - FractionBits)) + ((127U - Bias) << 23);
  const float subnormal = static_cast<float>(static_cast<int>(fields)) * power_of_two(1 - Bias - FractionBits);
  return fields >> FractionBits != 0 ? normal : bit_cast<std::uint32_t>(subnormal);
}

inline constexpr std::uint32_t magnitude_mask = 0x7FFFFFFF;
inline constexpr std::uint32_t infinity_bits = 0x7F800000;

}  // namespace detail

/// E4M3FN: bias 7, largest value 448, no infinity, and NaN at 0x7F and 0xFF. Encoding rounds to nearest even and
/// saturates; every NaN becomes 0x7F.
struct float8_e4m3 {
  std::uint8_t bits;

  float8_e4m3() = default;
  KOKKOS_INLINE_FUNCTION explicit float8_e4m3(float value) : bits(0x7F) {
    const auto word = detail::bit_cast<std::uint32_t>(value);
    if ((word & detail::magnitude_mask) > detail::infinity_bits) return;
    const std::uint32_t fields = detail::narrow_magnitude<3, 7>(word & detail::magnitude_mask);
    bits = static_cast<std::uint8_t>(((word >> 24) & 0x80) | (fields < 0x7E ? fields : 0x7E));
  }
  KOKKOS_INLINE_FUNCTION static float8_e4m3 from_bits(std::uint8_t code) { return detail::bit_cast<float8_e4m3>(code); }
  KOKKOS_INLINE_FUNCTION explicit operator float() const {
    const std::uint32_t fields = bits & 0x7FU;
    const std::uint32_t nan = fields == 0x7F ? detail::magnitude_mask : 0;
    return detail::bit_cast<float>((bits & 0x80U) << 24 | detail::widen_magnitude<3, 7>(fields) | nan);
  }
};

/// The upper half of a float. Encoding rounds to nearest even.
struct bfloat16 {
  std::uint16_t bits;

  bfloat16() = default;
  KOKKOS_INLINE_FUNCTION explicit bfloat16(float value) : bits(0x7FFF) {
    const auto word = detail::bit_cast<std::uint32_t>(value);
    if ((word & detail::magnitude_mask) > detail::infinity_bits) return;
    bits = static_cast<std::uint16_t>(detail::round_off(word, 16));
  }
  KOKKOS_INLINE_FUNCTION static bfloat16 from_bits(std::uint16_t code) { return detail::bit_cast<bfloat16>(code); }
  KOKKOS_INLINE_FUNCTION explicit operator float() const { return detail::bit_cast<float>(std::uint32_t{bits} << 16); }
};

/// IEEE binary16. Encoding rounds to nearest even and overflows to infinity.
struct float16 {
  std::uint16_t bits;

  float16() = default;
  KOKKOS_INLINE_FUNCTION explicit float16(float value) : bits(0x7FFF) {
    const auto word = detail::bit_cast<std::uint32_t>(value);
    if ((word & detail::magnitude_mask) > detail::infinity_bits) return;
    const std::uint32_t fields = detail::narrow_magnitude<10, 15>(word & detail::magnitude_mask);
    bits = static_cast<std::uint16_t>(((word >> 16) & 0x8000) | (fields < 0x7C00 ? fields : 0x7C00));
  }
  KOKKOS_INLINE_FUNCTION static float16 from_bits(std::uint16_t code) { return detail::bit_cast<float16>(code); }
  KOKKOS_INLINE_FUNCTION explicit operator float() const {
    const std::uint32_t fields = bits & 0x7FFFU;
    const std::uint32_t not_finite = fields >= 0x7C00 ? detail::infinity_bits : 0;
    return detail::bit_cast<float>((bits & 0x8000U) << 16 | detail::widen_magnitude<10, 15>(fields) | not_finite);
  }
};

}  // namespace winnow
