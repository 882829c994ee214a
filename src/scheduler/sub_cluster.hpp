// Divides a cluster's teams among several jobs, in proportion to costs in device memory.
#pragma once

#include <cmath>

#include "primitives/collectives.hpp"

namespace winnow::detail {

/// A team whose cluster is a range of consecutive teams of the hardware cluster. A cluster barrier also waits for the
/// other sub-clusters, until they reach a barrier or exit.
template <class Team>
class SubCluster : public Team {
 public:
  WINNOW_INLINE explicit SubCluster(const Team& team) : Team(team), size_(team.cluster_size()) {}

  [[nodiscard]] WINNOW_INLINE int cluster_rank() const { return Team::cluster_rank() - first_; }
  [[nodiscard]] WINNOW_INLINE int cluster_size() const { return size_; }
  template <class T>
  [[nodiscard]] WINNOW_INLINE T* map_to_team(T* local, int team) const {
    return Team::map_to_team(local, first_ + team);
  }

  /// Continues with the first team alone. Returns whether this is that team.
  WINNOW_INLINE bool shrink_to_leader() {
    size_ = 1;
    return cluster_rank() == 0;
  }

  /// Divides the cluster among `job_count` <= `cluster_size()` jobs: one team each, and the rest in proportion to the
  /// `cost` that lane i passes for job i. Returns this team's job.
  WINNOW_INLINE int partition(int job_count, std::uint32_t cost) {
    const int lane = this->lane();
    cost = lane < job_count ? cost + 1 : 0;
    const std::uint32_t before = warp_inclusive_sum(*this, cost) - cost;
    const float fraction = static_cast<float>(before) / static_cast<float>(warp_all_reduce(*this, cost, Sum{}));
    const int start = min(lane, job_count) + static_cast<int>(rintf(fraction * static_cast<float>(size_ - job_count)));
    const int job = find_highest_bit(this->ballot(start <= cluster_rank()));
    first_ = this->shuffle(start, job);
    size_ = this->shuffle(start, job + 1) - first_;
    return job;
  }

 private:
  int first_ = 0;
  int size_;
};

}  // namespace winnow::detail
