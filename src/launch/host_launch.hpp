// Runs a kernel on a host back end, with one thread per team.
#pragma once

#include <cstddef>

#include "core/backend.hpp"
#include "core/thread_safety.hpp"
#include "launch/team.hpp"

namespace winnow::detail {

#ifndef __CUDA_ARCH__
using TeamFunction = void(const void* kernel, SerialTeam team);

template <class Kernel>
void run_serial_team(const void* kernel, SerialTeam team) {
  (*static_cast<const Kernel*>(kernel))(team);
}

/// The kernel's type is erased, so that it compiles once for all host back ends, and the policy once for all kernels.
template <class Exec>
void run_serial_teams(const Exec& exec, const char* label, const Grid& grid, TeamFunction* run, const void* kernel) {
  using Policy = Kokkos::TeamPolicy<Exec, Kokkos::Schedule<Kokkos::Dynamic>>;
  constexpr std::size_t cache_line = 64;
  Policy policy(exec, static_cast<int>(grid.teams), 1);
  policy.set_chunk_size(1).set_scratch_size(1, Kokkos::PerTeam(grid.scratch_bytes + 2 * cache_line));
  [[maybe_unused]] const auto lock = lock_kokkos_state<HostScratch>();
  Kokkos::parallel_for(label, policy, [&](const typename Policy::member_type& member) {
    void* scratch = member.team_scratch(1).get_shmem_aligned(grid.scratch_bytes, cache_line);
    run(kernel, SerialTeam(member.league_rank(), member.league_size(), static_cast<std::byte*>(scratch)));
  });
}
#endif

template <class Exec, class Kernel>
void launch_on_host(const Exec& exec, const char* label, const Grid& grid, const Kernel& kernel) {
#ifndef __CUDA_ARCH__
  run_serial_teams(exec, label, grid, run_serial_team<Kernel>, &kernel);
#endif
}

}  // namespace winnow::detail
