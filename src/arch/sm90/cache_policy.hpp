#pragma once

#include <cstdint>

#include "arch/sm80/mma.hpp"

namespace winnow::detail::sm90 {

/// The L2 eviction priority of a copy. Data that is read once would evict data that is reused, and instructions.
enum class CachePolicy { normal, evict_first };

/// Returns the policy for `CachePolicy::evict_first`. Other copies pass none: a policy slows teams that read the same
/// cache lines concurrently.
WINNOW_DEVICE std::uint64_t evict_first() {
  std::uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  return policy;
}

}  // namespace winnow::detail::sm90
