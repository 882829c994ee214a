#include "core/backend.hpp"

#include <winnow/device_guard.hpp>
#include <winnow/error.hpp>

#include <string>

#include "core/checks.hpp"

namespace winnow::detail {

void check_architecture(const Device& device, int compiled_for, bool is_architecture_specific) {
  const int capability = device.compute_capability;
  Checks("Context").require(
      is_architecture_specific ? capability == compiled_for : capability >= compiled_for,
      "the device has compute capability {}.{}, which cannot run this library's sm_{}{} code; build Kokkos with the "
      "Kokkos_ARCH option of this GPU, and Winnow against that Kokkos",
      capability / 10, capability % 10, compiled_for, is_architecture_specific ? "a" : "");
}

#ifdef KOKKOS_ENABLE_CUDA
void check_cuda(cudaError_t result, const char* what) {
  if (result != cudaSuccess) throw Error(std::string(what) + ": " + cudaGetErrorString(result));
}

namespace {

__global__ void occupy_sm() {}

/// A cluster lies within one GPC, and the number of SMs in each GPC differs from chip to chip.
void count_resident_clusters(Device& device) {
  constexpr const char* what = "winnow: cluster occupancy";
  const auto scratch_bytes = static_cast<int>(device.max_scratch_bytes);
  check_cuda(cudaFuncSetAttribute(occupy_sm, cudaFuncAttributeMaxDynamicSharedMemorySize, scratch_bytes), what);
  check_cuda(cudaFuncSetAttribute(occupy_sm, cudaFuncAttributeNonPortableClusterSizeAllowed, 1), what);
  for (unsigned size = 2; size < device.resident_clusters.size(); ++size) {
    cudaLaunchAttribute cluster{};
    cluster.id = cudaLaunchAttributeClusterDimension;
    cluster.val.clusterDim = {size, 1, 1};
    const cudaLaunchConfig_t config{dim3(size), dim3(32), device.max_scratch_bytes, nullptr, &cluster, 1};
    if (cudaOccupancyMaxActiveClusters(&device.resident_clusters[size], occupy_sm, &config) != cudaSuccess) {
      cudaGetLastError();  // The size is past this device's limit, and the count stays 0.
    }
  }
}

}  // namespace

Device Backend<Kokkos::Cuda>::describe(const Kokkos::Cuda& exec) {
  // `exec.cuda_device_prop()` describes the device that Kokkos was initialised on, whichever `exec` runs on.
  const auto get_attribute = [&](cudaDeviceAttr attribute) {
    int value = 0;
    check_cuda(cudaDeviceGetAttribute(&value, attribute, exec.cuda_device()), "winnow: cudaDeviceGetAttribute");
    return value;
  };
  Device device{get_attribute(cudaDevAttrMultiProcessorCount),
                static_cast<std::size_t>(get_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin))};
  device.is_gpu = true;
  device.max_kokkos_scratch_bytes = Kokkos::TeamPolicy<Kokkos::Cuda>::scratch_size_max(0);
  device.compute_capability =
      10 * get_attribute(cudaDevAttrComputeCapabilityMajor) + get_attribute(cudaDevAttrComputeCapabilityMinor);
  // The clock is in kHz, with two transfers per cycle, and the width in bits.
  device.peak_bytes_per_us =
      2e-3 / 8 * get_attribute(cudaDevAttrMemoryClockRate) * get_attribute(cudaDevAttrGlobalMemoryBusWidth);
  device.resident_clusters[1] = device.sm_count;
  device.runs_sm90 = has_sm90_kernels<Kokkos::Cuda>;
  constexpr int compiled_for[] = {__CUDA_ARCH_LIST__};
  check_architecture(device, compiled_for[0] / 10, device.runs_sm90);
  // Code built for an earlier architecture has no cluster or dependency instructions, whatever device runs it.
  if (compiled_for[0] >= 900) {
    device.portable_cluster = 8;
    device.dependent_launch = true;
    const DeviceGuard guard(exec);
    check_cuda(cudaSetDevice(exec.cuda_device()), "winnow: cudaSetDevice");
    count_resident_clusters(device);
  }
  return device;
}

bool Backend<Kokkos::Cuda>::capturing(const Kokkos::Cuda& exec) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check_cuda(cudaStreamIsCapturing(exec.cuda_stream(), &status), "winnow: cudaStreamIsCapturing");
  return status != cudaStreamCaptureStatusNone;
}

void Backend<Kokkos::Cuda>::order_instances(const Kokkos::Cuda& first, const Kokkos::Cuda& second) {
  constexpr const char* label = "winnow::Context::set_exec";
  Checks("Context::set_exec")
      .require(second.cuda_device() == first.cuda_device(), "exec is on device {}, expected the context's device {}",
               second.cuda_device(), first.cuda_device());
  // An event cannot cross the boundary of a capture.
  if (second.cuda_stream() == first.cuda_stream() || capturing(first) != capturing(second)) return;
  check_cuda(cudaSetDevice(first.cuda_device()), label);
  cudaEvent_t event = nullptr;
  check_cuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), label);
  cudaError_t result = cudaEventRecord(event, first.cuda_stream());
  if (result == cudaSuccess) result = cudaStreamWaitEvent(second.cuda_stream(), event);
  cudaEventDestroy(event);
  check_cuda(result, label);
}
#endif

}  // namespace winnow::detail
