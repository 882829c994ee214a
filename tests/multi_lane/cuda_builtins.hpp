// The CUDA types and functions that the sm80 kernels use directly.
#pragma once

#include <cstdint>

#include "multi_lane/team.hpp"

#define __device__

struct alignas(8) float2 {
  float x, y;
};
struct alignas(16) float4 {
  float x, y, z, w;
};
struct alignas(16) uint4 {
  std::uint32_t x, y, z, w;
};

template <class T>
T __ldca(const T* address) {
  return *address;
}

template <class T>
T __shfl_xor_sync(unsigned /*mask*/, T value, int lane_mask) {
  return winnow::test::shuffle(value, winnow::test::fibers::get_lane() ^ lane_mask);
}

inline std::uint32_t __byte_perm(std::uint32_t low, std::uint32_t high, unsigned selector) {
  std::uint32_t result = 0;
  for (int i = 0; i < 4; ++i) {
    result |= ((std::uint64_t{high} << 32 | low) >> (selector >> 4 * i & 7) * 8 & 0xFF) << 8 * i;
  }
  return result;
}

inline void* __cvta_shared_to_generic(std::uint32_t address) { return winnow::test::fibers::get_scratch() + address; }
