// The conversions of src/arch/sm80/convert.hpp, on the library's scalar types.
#pragma once

#include <winnow/types.hpp>

#include "multi_lane/cuda_builtins.hpp"

namespace winnow::detail {

template <class T>
float2 unpack_pair(std::uint32_t bits) {
  using Bits = decltype(T::bits);
  return {static_cast<float>(T::from_bits(static_cast<Bits>(bits))),
          static_cast<float>(T::from_bits(static_cast<Bits>(bits >> 8 * sizeof(T))))};
}

template <class T>
std::uint32_t pack_pair(float low, float high) {
  return T(low).bits | std::uint32_t{T(high).bits} << 8 * sizeof(T);
}

inline std::uint32_t upcast_fp8x2(std::uint32_t codes) {
  const float2 pair = unpack_pair<float8_e4m3>(codes);
  return pack_pair<float16>(pair.x, pair.y);
}

inline void upcast_fp8x4(std::uint32_t codes, std::uint32_t& low, std::uint32_t& high) {
  low = upcast_fp8x2(codes);
  high = upcast_fp8x2(codes >> 16);
}

}  // namespace winnow::detail
