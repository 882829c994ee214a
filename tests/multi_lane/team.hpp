// The model of `TeamHandle` whose threads are fibers.
#pragma once

#include <cstring>

#include "launch/team.hpp"
#include "multi_lane/fibers.hpp"

namespace winnow::test {

/// Returns the `value` of `source_lane`.
template <class T>
T shuffle(T value, int source_lane) {
  const fibers::Slot* slots = fibers::exchange(fibers::Collective::shuffle, &value, sizeof(T));
  std::memcpy(&value, &slots[source_lane & (fibers::warp_size - 1)], sizeof(T));
  return value;
}

template <int Threads>
class MultiLaneTeam : public detail::TeamBase<MultiLaneTeam<Threads>, Threads> {
 public:
  MultiLaneTeam(int league_rank, int league_size, int cluster_size, int rank)
      : detail::TeamBase<MultiLaneTeam, Threads>(league_rank, league_size, fibers::get_scratch()),
        cluster_size_(cluster_size),
        rank_(rank) {}

  [[nodiscard]] int rank() const { return rank_; }
  void barrier() const { fibers::synchronize(fibers::Collective::team_barrier); }
  void warp_barrier() const { fibers::exchange(fibers::Collective::warp_barrier, nullptr, 0); }
  [[nodiscard]] bool any(bool condition) const {
    return fibers::synchronize(fibers::Collective::team_barrier, condition);
  }

  [[nodiscard]] std::uint32_t ballot(bool condition) const {
    const fibers::Slot* slots = fibers::exchange(fibers::Collective::ballot, &condition, 1);
    std::uint32_t bits = 0;
    for (int lane = 0; lane < fibers::warp_size; ++lane) bits |= static_cast<unsigned>(slots[lane].bytes[0]) << lane;
    return bits;
  }

  template <class T>
  [[nodiscard]] T shuffle(T value, int source_lane) const {
    return test::shuffle(value, source_lane);
  }
  template <class T>
  [[nodiscard]] T shuffle_xor(T value, int lane_mask) const {
    return test::shuffle(value, this->lane() ^ lane_mask);
  }
  template <class T>
  [[nodiscard]] T shuffle_up(T value, int distance) const {
    return test::shuffle(value, this->lane() - (this->lane() >= distance ? distance : 0));
  }

  [[nodiscard]] int cluster_rank() const { return this->league_rank() % cluster_size_; }
  [[nodiscard]] int cluster_size() const { return cluster_size_; }
  void cluster_barrier() const { fibers::synchronize(fibers::Collective::cluster_barrier); }
  void cluster_sync_relaxed() const { cluster_barrier(); }
  void cluster_sync_scratch() const { cluster_barrier(); }
  template <class T>
  [[nodiscard]] T* map_to_team(T* local, int target_rank) const {
    const auto offset = reinterpret_cast<const std::byte*>(local) - this->scratch();
    return reinterpret_cast<T*>(fibers::get_scratch(target_rank) + offset);
  }

 private:
  int cluster_size_;
  int rank_;
};
static_assert(detail::TeamHandle<MultiLaneTeam<32>>);

}  // namespace winnow::test
