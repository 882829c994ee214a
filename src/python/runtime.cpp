#include "runtime.hpp"

#include <winnow/error.hpp>

#include <Kokkos_Core.hpp>

#include <iostream>
#include <map>
#include <vector>

#include "cuda_call.hpp"
#include "cuda_device.hpp"

namespace winnow::python {
namespace {

/// Guarded by the GIL.
struct Runtime {
  std::shared_ptr<const void> kokkos;
  std::map<int, std::vector<std::shared_ptr<const void>>> deferred_objects;  // By device.
  bool is_released = false;
};

Runtime& get_runtime() {
  static auto& runtime = *new Runtime;  // Never destroyed, since CUDA may be gone by then.
  return runtime;
}

std::shared_ptr<const void> initialize_kokkos([[maybe_unused]] int device) {
#ifdef KOKKOS_ENABLE_CUDA
  if (device == host_device) device = get_current_device();
  const detail::DeviceGuard guard(device);
  return std::make_shared<Kokkos::ScopeGuard>(Kokkos::InitializationSettings().set_device_id(device));
#else
  return std::make_shared<Kokkos::ScopeGuard>();
#endif
}

}  // namespace

std::shared_ptr<const void> acquire_kokkos(int device) {
  Runtime& runtime = get_runtime();
  if (runtime.is_released) throw Error("winnow: Python is shutting down");
  if (!runtime.kokkos) runtime.kokkos = initialize_kokkos(device);
  return runtime.kokkos;
}

void release_kokkos() {
  Runtime& runtime = get_runtime();
  runtime.is_released = true;
  for (const auto& entry : runtime.deferred_objects) destroy_on_device(entry.first, nullptr);
  runtime.kokkos.reset();
}

void destroy_on_device([[maybe_unused]] int device, std::shared_ptr<const void> object) noexcept {
#ifdef KOKKOS_ENABLE_CUDA
  if (device != host_device) {
    try {
      auto& objects = get_runtime().deferred_objects[device];
      objects.push_back(std::move(object));
      const detail::DeviceGuard guard(device);
      if (!CudaCall::is_framework_capturing(device)) objects.clear();
    } catch (const std::exception& error) {
      std::cerr << error.what() << '\n';
    }
  }
#endif
  object.reset();
}

}  // namespace winnow::python
