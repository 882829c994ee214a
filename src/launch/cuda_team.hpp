// The model of `TeamHandle` for a CUDA thread block. Its threads lie along y, as in a `Kokkos::TeamPolicy`.
#pragma once

#include "launch/team.hpp"

namespace winnow::detail {

template <int Threads>
class CudaTeam : public TeamBase<CudaTeam<Threads>, Threads> {
 public:
  using TeamBase<CudaTeam, Threads>::TeamBase;

  [[nodiscard]] WINNOW_DEVICE int rank() const { return static_cast<int>(threadIdx.y); }
  WINNOW_DEVICE void barrier() const { __syncthreads(); }
  WINNOW_DEVICE void warp_barrier() const { __syncwarp(); }
  [[nodiscard]] WINNOW_DEVICE bool any(bool condition) const { return __syncthreads_or(condition) != 0; }
  [[nodiscard]] WINNOW_DEVICE std::uint32_t ballot(bool condition) const { return __ballot_sync(~0U, condition); }
  template <class T>
  [[nodiscard]] WINNOW_DEVICE T shuffle(T value, int source_lane) const {
    return __shfl_sync(~0U, value, source_lane);
  }
  template <class T>
  [[nodiscard]] WINNOW_DEVICE T shuffle_xor(T value, int lane_mask) const {
    return __shfl_xor_sync(~0U, value, lane_mask);
  }
  template <class T>
  [[nodiscard]] WINNOW_DEVICE T shuffle_up(T value, int distance) const {
    return __shfl_up_sync(~0U, value, distance);
  }

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  [[nodiscard]] WINNOW_DEVICE int cluster_rank() const { return static_cast<int>(__clusterRelativeBlockRank()); }
  [[nodiscard]] WINNOW_DEVICE int cluster_size() const { return static_cast<int>(__clusterSizeInBlocks()); }
  WINNOW_DEVICE void cluster_barrier() const {
    __cluster_barrier_arrive();
    __cluster_barrier_wait();
  }
  WINNOW_DEVICE void cluster_sync_relaxed() const {
    __cluster_barrier_arrive_relaxed();
    __cluster_barrier_wait();
  }
  WINNOW_DEVICE void cluster_sync_scratch() const {
    asm volatile("fence.release.sync_restrict::shared::cta.cluster;" ::: "memory");
    cluster_sync_relaxed();
    asm volatile("fence.acquire.sync_restrict::shared::cluster.cluster;" ::: "memory");
  }
  template <class T>
  [[nodiscard]] WINNOW_DEVICE T* map_to_team(T* local, int cluster_rank) const {
    return static_cast<T*>(__cluster_map_shared_rank(local, cluster_rank));
  }
  WINNOW_DEVICE void wait_without_trigger() const { cudaGridDependencySynchronize(); }
  WINNOW_DEVICE void trigger_dependent_launch() const { cudaTriggerProgrammaticLaunchCompletion(); }
#endif
};

}  // namespace winnow::detail
