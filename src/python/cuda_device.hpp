// The current CUDA device, and the Kokkos instance of each stream.
#pragma once

#include <winnow/device_guard.hpp>

#ifdef KOKKOS_ENABLE_CUDA

namespace winnow::python {

int get_current_device();
int get_device_count();
bool is_capturing(cudaStream_t stream);

/// Returns the Kokkos instance of `stream`, constructing it on first use, which may be during graph capture. `device`
/// must be current. It selects among the GPUs' default streams; any other stream determines its own device.
const Kokkos::Cuda& get_cuda_instance(int device, cudaStream_t stream);

}  // namespace winnow::python

#endif
