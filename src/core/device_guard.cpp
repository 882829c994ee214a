#include <winnow/device_guard.hpp>

#include "core/backend.hpp"

namespace winnow::detail {

#ifdef KOKKOS_ENABLE_CUDA
void DeviceGuard::save_device() { cudaGetDevice(&previous_device_); }

DeviceGuard::DeviceGuard(int device) {
  check_cuda(cudaGetDevice(&previous_device_), "winnow: cudaGetDevice");
  if (device != previous_device_) check_cuda(cudaSetDevice(device), "winnow: cudaSetDevice");
}
#endif

DeviceGuard::~DeviceGuard() {
  if (previous_device_ < 0) return;
#ifdef KOKKOS_ENABLE_CUDA
  int current_device = previous_device_;
  cudaGetDevice(&current_device);
  if (current_device != previous_device_) cudaSetDevice(previous_device_);
#endif
}

}  // namespace winnow::detail
