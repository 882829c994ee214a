// Runs a kernel with its GPU team size, one cluster at a time.
#pragma once

#include "core/backend.hpp"
#include "core/thread_safety.hpp"
#include "multi_lane/team.hpp"

namespace winnow::detail {

template <class Exec, class Kernel>
void launch_on_host(const Exec& exec, const char* label, const Grid& grid, const Kernel& kernel) {
  exec.fence();
  const auto league_size = static_cast<int>(grid.teams);
  for (int first = 0; first < league_size; first += grid.cluster) {
    test::fibers::run_cluster(label, grid.cluster, Kernel::threads, grid.scratch_bytes, [&](int team, int rank) {
      kernel(test::MultiLaneTeam<Kernel::threads>(first + team, league_size, grid.cluster, rank));
    });
  }
}

}  // namespace winnow::detail
