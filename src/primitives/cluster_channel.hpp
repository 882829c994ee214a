// Messages between the teams of a cluster, by `st.async` and an mbarrier in the receiver's scratch. A message takes
// about 300 cycles, where a cluster barrier and a remote load take 550 to 1900.
#pragma once

#include <cstdint>

#include "launch/team.hpp"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
#include <cuda/ptx>
#endif

namespace winnow::detail {

/// It resides at the same address in each team's scratch. A team must not exit before it has received its messages.
class ClusterChannel {
 public:
  /// One thread calls it, and `cluster_sync_scratch` must precede the first `send`.
  WINNOW_INLINE void init() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
    cuda::ptx::mbarrier_init(&state_, 1);
#endif
  }

  /// Stores a 4-byte or 8-byte `value` at `target` in the scratch of team `receiver`. A warp's lanes should have one
  /// receiver, since each costs 20 cycles.
  template <class Team, class T>
  WINNOW_INLINE void send(const Team& team, int receiver, T* target, T value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
    cuda::ptx::st_async(team.map_to_team(target, receiver), value, team.map_to_team(&state_, receiver));
#else
    *team.map_to_team(target, receiver) = value;
#endif
  }

  /// The same for a `Pack` of whole 16-byte words.
  template <class Team, class Words>
  WINNOW_INLINE void send_words(const Team& team, int receiver, Words* target, const Words& value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
    WINNOW_UNROLL
    for (int i = 0; i < Words::bytes / 4; i += 4) {
      const std::uint32_t four[] = {value.words[i], value.words[i + 1], value.words[i + 2], value.words[i + 3]};
      cuda::ptx::st_async(team.map_to_team(target, receiver)->words + i, four, team.map_to_team(&state_, receiver));
    }
#else
    *team.map_to_team(target, receiver) = value;
#endif
  }

  /// Every thread of the cluster calls it after its sends, with the number of earlier calls as `phase`. It returns when
  /// `bytes` have arrived in this team. The next phase's sends must not start before that.
  template <class Team>
  WINNOW_INLINE void receive(const Team& team, [[maybe_unused]] int bytes, [[maybe_unused]] int phase = 0) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
    namespace ptx = cuda::ptx;
    if (team.rank() == 0) {
      ptx::mbarrier_arrive_expect_tx(ptx::sem_relaxed, ptx::scope_cta, ptx::space_shared, &state_, bytes);
    }
    while (!ptx::mbarrier_try_wait_parity(ptx::sem_relaxed, ptx::scope_cluster, &state_, phase & 1)) {
    }
    ptx::fence_sync_restrict(ptx::sem_acquire, ptx::space_cluster, ptx::scope_cluster);
#else
    team.cluster_barrier();
#endif
  }

 private:
  [[maybe_unused]] std::uint64_t state_;
};

}  // namespace winnow::detail
