// Kokkos is thread-safe from version 4.4. Earlier host back ends share one scratch buffer among all threads, and a
// Serial-only build of Kokkos 3 updates reference counts without atomics.
#pragma once

#include <Kokkos_Macros.hpp>

#include <mutex>

namespace winnow::detail {

/// Tags the scratch buffer of team kernels and scans.
struct HostScratch;
struct ViewReferenceCounts;

/// Locks a process-wide mutex for the state that `Tag` names, if this Kokkos does not protect it.
template <class Tag>
[[nodiscard]] std::unique_lock<std::mutex> lock_kokkos_state() {
  static std::mutex mutex;
  return KOKKOS_VERSION < 40400 ? std::unique_lock(mutex) : std::unique_lock<std::mutex>();
}

}  // namespace winnow::detail
