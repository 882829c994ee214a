// Runs a team kernel on a call's execution space.
//
// A kernel is a trivially copyable struct with `static constexpr int threads`, its team size on a GPU, and
// `template <class Team> void operator()(const Team&) const`. It may also declare these constants:
//   int teams_per_sm                 caps its registers so that this many teams fit in an SM;
//   bool waits_for_primary_kernel    it calls `team.wait_for_primary_kernel()` itself, after a prologue.
//
// nvcc compiles each file once for the host and once for the device. Each pass instantiates a kernel only with its own
// team type, so a kernel may use types that exist in one pass only.
#pragma once

#include "core/call.hpp"
#include "launch/host_launch.hpp"

#ifdef KOKKOS_ENABLE_CUDA
#include "launch/cuda_launch.hpp"
#endif

namespace winnow::detail {

/// Calls `visit` with a `std::bool_constant` that is true if the kernel may skip the alignment check of each vector
/// access. The checks cost a `SerialTeam` nothing, so only the checking kernel is compiled for it.
template <class Exec, class Visit>
void with_alignment(bool is_aligned, const Visit& visit) {
  if constexpr (is_simt<Exec>) {
    if (is_aligned) return visit(std::true_type{});
  }
  visit(std::false_type{});
}

/// `label` names the kernel to Kokkos Tools, and starts with "winnow::" and the op.
template <class Exec, class Kernel>
void launch(const Call<Exec>& call, const char* label, const Grid& grid, const Kernel& kernel) {
  if constexpr (is_cuda<Exec>) {
    launch_on_cuda(call, label, grid, kernel);
  } else if (call.validate_grid(grid)) {
    launch_on_host(call.exec(), label, grid, kernel);
  }
}

}  // namespace winnow::detail
