// Back-end traits, explicit instantiation, and the device description.
#pragma once

#include <Kokkos_Core.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "core/arithmetic.hpp"

#ifdef KOKKOS_ENABLE_SERIAL
#define WINNOW_ON_SERIAL(apply, name) apply(name, Kokkos::Serial)
#else
#define WINNOW_ON_SERIAL(apply, name)
#endif
#ifdef KOKKOS_ENABLE_OPENMP
#define WINNOW_ON_OPENMP(apply, name) apply(name, Kokkos::OpenMP)
#else
#define WINNOW_ON_OPENMP(apply, name)
#endif
#ifdef KOKKOS_ENABLE_CUDA
#define WINNOW_ON_CUDA(apply, name) apply(name, Kokkos::Cuda)
#else
#define WINNOW_ON_CUDA(apply, name)
#endif
#ifdef WINNOW_MULTI_LANE
#define WINNOW_ON_SIMT_SPACES WINNOW_ON_EACH_SPACE
#else
#define WINNOW_ON_SIMT_SPACES WINNOW_ON_CUDA
#endif
#define WINNOW_ON_EACH_SPACE(apply, name) \
  WINNOW_ON_SERIAL(apply, name) WINNOW_ON_OPENMP(apply, name) WINNOW_ON_CUDA(apply, name)

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are templates and types.
#define WINNOW_FUNCTION_INSTANCE(name, Exec) template decltype(name<Exec>) name<Exec>;
#define WINNOW_CLASS_INSTANCE(name, Exec) template class name<Exec>;
// NOLINTEND(bugprone-macro-parentheses)

/// Compiles a function or class template into the library for every enabled execution space, or those `is_simt`.
#define WINNOW_INSTANTIATE(function) WINNOW_ON_EACH_SPACE(WINNOW_FUNCTION_INSTANCE, function)
#define WINNOW_INSTANTIATE_SIMT(function) WINNOW_ON_SIMT_SPACES(WINNOW_FUNCTION_INSTANCE, function)
#define WINNOW_INSTANTIATE_CLASS(name) WINNOW_ON_EACH_SPACE(WINNOW_CLASS_INSTANCE, name)

namespace winnow::detail {

template <class Exec>
inline constexpr bool is_cuda = !std::is_same_v<typename Exec::memory_space, Kokkos::HostSpace>;

/// Whether the teams of `Exec` have 32-lane warps.
template <class Exec>
#ifdef WINNOW_MULTI_LANE
inline constexpr bool is_simt = true;
#else
inline constexpr bool is_simt = is_cuda<Exec>;
#endif

#ifdef WINNOW_HOPPER
template <class Exec>
inline constexpr bool has_sm90_kernels = is_cuda<Exec>;
#else
template <class Exec>
inline constexpr bool has_sm90_kernels = false;
#endif

/// The device properties that planners use.
struct Device {
  int sm_count;                   // On the host, the thread count.
  std::size_t max_scratch_bytes;  // Of one team.
  int portable_cluster = 1;       // The largest cluster that every device of its kind runs.
  // By cluster size, how many clusters run at once if each team fills a multiprocessor.
  std::array<int, max_cluster_size + 1> resident_clusters{};
  bool is_gpu = false;
  bool dependent_launch = false;
  bool runs_sm90 = false;                    // The library holds sm_90a code and the device runs it.
  int compute_capability = 0;                // 90 for 9.0.
  std::size_t max_kokkos_scratch_bytes = 0;  // Of a `Kokkos::TeamPolicy` on CUDA.
  double peak_bytes_per_us = 0;              // Of a GPU's memory.

  /// Returns the largest cluster size from 1 to `max_size` for which `cluster_count` clusters are resident at once.
  [[nodiscard]] int get_max_cluster_size(int max_size, std::int64_t cluster_count) const {
    while (max_size > 1 && resident_clusters.at(max_size) < cluster_count) --max_size;
    return max_size;
  }
};

/// Throws unless the device can run code for compute capability `compiled_for`. Code that is
/// `is_architecture_specific`, such as sm_90a's, runs on no later device.
void check_architecture(const Device& device, int compiled_for, bool is_architecture_specific);

/// If set, it edits the description of each new context's device. Tests use it to plan for other GPUs.
inline void (*device_override)(Device&) = nullptr;

struct Grid {
  std::int64_t teams;
  std::size_t scratch_bytes = 0;
  int cluster = 1;                      // Divides `teams`.
  bool overlaps_primary_kernel = true;  // Where the call has dependent launch.
  /// An SM keeps its division of L1 and shared memory while a team is resident. This leaves room for the next kernel's.
  bool reserves_max_scratch = false;
};

template <class Exec>
struct Backend {
  using HostVisibleSpace = Kokkos::HostSpace;
  static Device describe(const Exec& exec) { return {exec.concurrency(), std::size_t{16} << 20}; }
  static int get_device_index(const Exec& /*exec*/) { return 0; }
  static bool capturing(const Exec& /*exec*/) { return false; }
  /// Makes the future work of `second` wait for the work queued on `first`.
  static void order_instances(const Exec& first, const Exec& /*second*/) { first.fence(); }
};

#ifdef KOKKOS_ENABLE_CUDA
template <>
struct Backend<Kokkos::Cuda> {
  using HostVisibleSpace = Kokkos::CudaHostPinnedSpace;
  static Device describe(const Kokkos::Cuda& exec);
  static int get_device_index(const Kokkos::Cuda& exec) { return exec.cuda_device(); }
  static bool capturing(const Kokkos::Cuda& exec);
  static void order_instances(const Kokkos::Cuda& first, const Kokkos::Cuda& second);
};

void check_cuda(cudaError_t result, const char* what);
#endif

template <class Exec>
Device describe_device(const Exec& exec) {
  Device device = Backend<Exec>::describe(exec);
  if (device_override != nullptr) device_override(device);
  return device;
}

}  // namespace winnow::detail
