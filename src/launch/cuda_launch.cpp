#include "launch/launch.hpp"

#ifdef KOKKOS_ENABLE_CUDA
namespace winnow::detail {
namespace {

/// Raises the default limits on the shared memory and cluster size of the kernel `entry`.
void raise_limits(const Device& device, const char* label, const Grid& grid, const void* entry) {
  cudaFuncAttributes attributes{};
  check_cuda(cudaFuncGetAttributes(&attributes, entry), label);
  const auto scratch_bytes = static_cast<int>(device.max_scratch_bytes - attributes.sharedSizeBytes);
  check_cuda(cudaFuncSetAttribute(entry, cudaFuncAttributeMaxDynamicSharedMemorySize, scratch_bytes), label);
  if (grid.reserves_max_scratch) {
    check_cuda(
        cudaFuncSetAttribute(entry, cudaFuncAttributePreferredSharedMemoryCarveout, cudaSharedmemCarveoutMaxShared),
        label);
  }
  if (device.portable_cluster > 1) {
    check_cuda(cudaFuncSetAttribute(entry, cudaFuncAttributeNonPortableClusterSizeAllowed, 1), label);
  }
}

}  // namespace

void launch_entry(const Call<Kokkos::Cuda>& call, const char* label, const Grid& grid, const void* entry, int threads,
                  const void* kernel) {
  if (!call.validate_grid(grid)) return;
  check_cuda(cudaSetDevice(call.exec().cuda_device()), label);
  if (call.resources().is_first_launch(entry)) raise_limits(call.device(), label, grid, entry);

  cudaLaunchAttribute attributes[2]{};
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(grid.teams));
  config.blockDim = dim3(1, static_cast<unsigned>(threads));
  config.dynamicSmemBytes = grid.scratch_bytes;
  config.stream = call.exec().cuda_stream();
  config.attrs = attributes;
  if (grid.cluster > 1) {
    cudaLaunchAttribute& cluster = attributes[config.numAttrs++];
    cluster.id = cudaLaunchAttributeClusterDimension;
    cluster.val.clusterDim = {static_cast<unsigned>(grid.cluster), 1, 1};
  }
  if (call.dependent_launch() && grid.overlaps_primary_kernel) {
    cudaLaunchAttribute& overlap = attributes[config.numAttrs++];
    overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    overlap.val.programmaticStreamSerializationAllowed = 1;
  }

  const bool is_profiled = Kokkos::Tools::profileLibraryLoaded();
  std::uint64_t id = 0;
  if (is_profiled) Kokkos::Tools::beginParallelFor(label, Kokkos::Tools::Experimental::device_id(call.exec()), &id);
  void* arguments[] = {const_cast<void*>(kernel)};
  const cudaError_t result = cudaLaunchKernelExC(&config, entry, arguments);
  if (is_profiled) Kokkos::Tools::endParallelFor(id);
  check_cuda(result, label);
}

}  // namespace winnow::detail
#endif
