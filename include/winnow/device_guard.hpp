#pragma once

#include <Kokkos_Core.hpp>

#include <type_traits>

namespace winnow::detail {

/// Restores the thread's current CUDA device at the end of a scope. Kokkos selects an instance's device for each
/// operation, and does not restore the previous one. For a host execution space the guard does nothing.
class DeviceGuard {
 public:
  template <class Exec>
  explicit DeviceGuard(const Exec& /*exec*/) {
    if constexpr (!std::is_same_v<typename Exec::memory_space, Kokkos::HostSpace>) save_device();
  }
#ifdef KOKKOS_ENABLE_CUDA
  /// Also makes `device` current.
  explicit DeviceGuard(int device);
#endif
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;
  ~DeviceGuard();

 private:
  void save_device();

  int previous_device_ = -1;
};

}  // namespace winnow::detail
