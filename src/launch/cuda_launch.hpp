// The two launchers of CUDA kernels. `Kokkos::parallel_for` over a `TeamPolicy` is the default. The extended launcher
// adds what Kokkos lacks: clusters, programmatic dependent launch, and all of an SM's shared memory.
#pragma once

#include <Kokkos_Core.hpp>

#include <bit>
#include <mutex>

#include "core/call.hpp"
#include "launch/cuda_team.hpp"

namespace winnow::detail {

template <class Kernel>
inline constexpr int teams_per_sm = 1;
template <class Kernel>
  requires requires { Kernel::teams_per_sm; }
inline constexpr int teams_per_sm<Kernel> = Kernel::teams_per_sm;

template <class Kernel>
__global__ void __launch_bounds__(Kernel::threads, teams_per_sm<Kernel>)
    run_team(const __grid_constant__ Kernel kernel) {
#ifdef __CUDA_ARCH__
  extern __shared__ __align__(1024) std::byte team_scratch[];
  const CudaTeam<Kernel::threads> team(static_cast<int>(blockIdx.x), static_cast<int>(gridDim.x), team_scratch);
  if constexpr (!requires { Kernel::waits_for_primary_kernel; }) team.wait_for_primary_kernel();
  kernel(team);
#endif
}

/// Launches the `__global__` function `entry` on the call's stream, and reports it to Kokkos Tools.
void launch_entry(const Call<Kokkos::Cuda>& call, const char* label, const Grid& grid, const void* entry, int threads,
                  const void* kernel);

/// Kernels in sm90 directories call this directly, since they always need more scratch than Kokkos grants.
template <class Kernel>
void launch_extended(const Call<Kokkos::Cuda>& call, const char* label, const Grid& grid, const Kernel& kernel) {
  launch_entry(call, label, grid, reinterpret_cast<const void*>(&run_team<Kernel>), Kernel::threads, &kernel);
}

/// The functor of a `Kokkos::TeamPolicy`.
template <class Kernel>
struct TeamFunctor {
  // Kokkos throws if scratch permits fewer teams per SM than the launch bounds name, and rounds the largest team down
  // to a power of 2. So the register cap is expressed as one larger team.
  static constexpr unsigned max_threads = clamp(std::bit_floor<unsigned>(Kernel::threads * teams_per_sm<Kernel>),
                                                std::bit_ceil<unsigned>(Kernel::threads), 1024U);
  using Policy = Kokkos::TeamPolicy<Kokkos::Cuda, Kokkos::LaunchBounds<max_threads, 1>>;

  Kernel kernel;

  __device__ void operator()(const typename Policy::member_type& member) const {
#ifdef __CUDA_ARCH__
    // The kernel makes the only scratch allocation, so this one needs no size.
    void* scratch = member.team_scratch(0).get_shmem_aligned(0, Arena::alignment);
    __builtin_assume(__isShared(scratch));
    kernel(CudaTeam<Kernel::threads>(member.league_rank(), member.league_size(), static_cast<std::byte*>(scratch)));
#endif
  }
};

/// Kokkos caches each kernel's attributes in maps that it does not lock.
inline std::mutex kokkos_launch_mutex;

template <class Kernel>
void launch_on_cuda(const Call<Kokkos::Cuda>& call, const char* label, const Grid& grid, const Kernel& kernel) {
  using Policy = typename TeamFunctor<Kernel>::Policy;
  const std::size_t scratch_bytes = grid.scratch_bytes + Arena::alignment;
  if (grid.cluster > 1 || call.dependent_launch() || scratch_bytes > call.device().max_kokkos_scratch_bytes) {
    return launch_extended(call, label, grid, kernel);
  }
  if (!call.validate_grid(grid)) return;
  Policy policy(call.exec(), static_cast<int>(grid.teams), Kernel::threads);
  policy.set_scratch_size(0, Kokkos::PerTeam(scratch_bytes));
  const std::lock_guard lock(kokkos_launch_mutex);
  // Without the hint, some versions copy a large functor to constant memory, which graph capture does not permit.
  Kokkos::parallel_for(label,
                       Kokkos::Experimental::require(policy, Kokkos::Experimental::WorkItemProperty::HintLightWeight),
                       TeamFunctor<Kernel>{kernel});
}

}  // namespace winnow::detail
