// Integer atomics. The `team_` functions are atomic only among a team's threads, so the host uses plain operations.
#pragma once

#include <cstdint>
#include <utility>

#include "core/arithmetic.hpp"

namespace winnow::detail {

#ifdef __CUDA_ARCH__
WINNOW_INLINE std::uint32_t team_fetch_add(std::uint32_t& word, std::uint32_t amount) {
  return atomicAdd(&word, amount);
}

/// Shared memory has a native 32-bit add, but needs a compare-and-swap loop for 64 bits. This propagates the carry.
WINNOW_INLINE void team_add(std::uint64_t& sum, std::uint64_t amount) {
  auto* halves = reinterpret_cast<std::uint32_t*>(&sum);
  const auto low = static_cast<std::uint32_t>(amount);
  const std::uint32_t carry = atomicAdd(halves, low) > ~low ? 1 : 0;
  const std::uint32_t high = static_cast<std::uint32_t>(amount >> 32) + carry;
  if (high != 0) atomicAdd(halves + 1, high);
}

WINNOW_INLINE std::uint32_t team_fetch_or(std::uint32_t& word, std::uint32_t bits) { return atomicOr(&word, bits); }
WINNOW_INLINE void team_max(std::uint32_t& word, std::uint32_t value) { atomicMax(&word, value); }
#else
WINNOW_INLINE std::uint32_t team_fetch_add(std::uint32_t& word, std::uint32_t amount) {
  return std::exchange(word, word + amount);
}
WINNOW_INLINE void team_add(std::uint64_t& sum, std::uint64_t amount) { sum += amount; }
WINNOW_INLINE std::uint32_t team_fetch_or(std::uint32_t& word, std::uint32_t bits) {
  return std::exchange(word, word | bits);
}
WINNOW_INLINE void team_max(std::uint32_t& word, std::uint32_t value) { word = max(word, value); }
#endif

/// Sets bit `index` of a bitmap, and returns whether it was set before.
WINNOW_INLINE bool team_test_and_set(std::uint32_t* bitmap, std::uint32_t index) {
  const std::uint32_t bit = 1U << index % 32;
  return (team_fetch_or(bitmap[index / 32], bit) & bit) != 0;
}

/// An arrival counter for one thread of each of `teams` teams. Returns true for the last, which then sees the others'
/// earlier writes, and resets `counter` to 0.
WINNOW_INLINE bool is_last_arrival(std::uint32_t* counter, int teams) {
#ifdef __CUDA_ARCH__
  const std::uint32_t earlier = __nv_atomic_fetch_add(counter, 1U, __NV_ATOMIC_ACQ_REL, __NV_THREAD_SCOPE_DEVICE);
#else
  const std::uint32_t earlier = __atomic_fetch_add(counter, 1U, __ATOMIC_ACQ_REL);
#endif
  if (static_cast<int>(earlier) + 1 != teams) return false;
  *counter = 0;
  return true;
}

}  // namespace winnow::detail
