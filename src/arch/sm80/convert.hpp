// Conversions of two values in one instruction. The first value is in the low bits.
#pragma once

#include <winnow/types.hpp>

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cstdint>
#include <type_traits>

#include "core/macros.hpp"

namespace winnow::detail {

/// Converts the two E4M3 values in the low half of `codes` to float16.
WINNOW_INLINE std::uint32_t upcast_fp8x2(std::uint32_t codes) {
  return bit_cast<std::uint32_t>(__nv_cvt_fp8x2_to_halfraw2(static_cast<__nv_fp8x2_storage_t>(codes), __NV_E4M3));
}

/// Converts four E4M3 values to two pairs of float16.
WINNOW_INLINE void upcast_fp8x4(std::uint32_t codes, std::uint32_t& low, std::uint32_t& high) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
  // Split inside the statement, the high half is read in place. The intrinsic would shift it down first.
  asm("{ .reg .b16 l, h; mov.b32 {l, h}, %2; cvt.rn.f16x2.e4m3x2 %0, l; cvt.rn.f16x2.e4m3x2 %1, h; }"
      : "=r"(low), "=r"(high)
      : "r"(codes));
#else
  low = upcast_fp8x2(codes);
  high = upcast_fp8x2(codes >> 16);
#endif
}

template <class T>
WINNOW_INLINE float2 unpack_pair(std::uint32_t bits) {
  if constexpr (std::is_same_v<T, bfloat16>) return {bit_cast<float>(bits << 16), bit_cast<float>(bits & 0xFFFF0000)};
  return __half22float2(bit_cast<__half2>(std::is_same_v<T, float16> ? bits : upcast_fp8x2(bits)));
}

template <class T>
WINNOW_INLINE std::uint32_t pack_pair(float low, float high) {
  if constexpr (std::is_same_v<T, bfloat16>) return bit_cast<std::uint32_t>(__floats2bfloat162_rn(low, high));
  if constexpr (std::is_same_v<T, float16>) return bit_cast<std::uint32_t>(__floats2half2_rn(low, high));
  return __nv_cvt_float2_to_fp8x2({low, high}, __NV_SATFINITE, __NV_E4M3);
}

}  // namespace winnow::detail
