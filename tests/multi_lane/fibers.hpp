// Emulates one cluster of CUDA thread blocks on one host thread. Each GPU thread is a fiber that yields at collectives.
//
// A lane runs until its next collective, a warp until its next team barrier, and a team until its next cluster barrier.
// The order of lanes, warps and teams changes from cluster to cluster, so a missing barrier gives a wrong result.
// Threads that wait at different collectives abort the program.
#pragma once

#include <cstddef>
#include <functional>

namespace winnow::test::fibers {

inline constexpr int warp_size = 32;

/// One lane's operand of a warp collective.
struct alignas(64) Slot {
  std::byte bytes[64];
};

enum class Collective { warp_barrier, ballot, shuffle, load_matrix, multiply, team_barrier, cluster_barrier };

/// Calls `run_thread(cluster_rank, rank)` on each of `team_count * team_size` fibers. Each team's scratch is filled
/// with NaN at the start, and again when the team exits.
void run_cluster(const char* label, int team_count, int team_size, std::size_t scratch_bytes,
                 const std::function<void(int, int)>& run_thread);

// The following functions are for use on a fiber.

int get_lane();
std::byte* get_scratch();
std::byte* get_scratch(int cluster_rank);

/// Waits for the warp, and returns the `operand` of each lane. They stay valid until this lane's next collective.
const Slot* exchange(Collective collective, const void* operand, std::size_t bytes);

/// Waits at a team or cluster barrier. A team barrier returns whether any thread passed true.
bool synchronize(Collective collective, bool condition = false);

}  // namespace winnow::test::fibers
