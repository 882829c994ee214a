// The `Team` concept, which kernels are written against, and its model for host back ends.
//
// A team has `Team::size` threads in warps of `Team::warp_size` lanes, and consecutive teams may form a cluster. Every
// thread of a warp, team or cluster must reach that group's collectives. `Team::is_simt` is true if warps have 32
// lanes.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>

#include "core/arithmetic.hpp"

namespace winnow::detail {

template <class T>
concept TeamHandle = requires(const T& team, int value, int* pointer) {
  { T::size + T::warp_size + T::warps } -> std::same_as<int>;
  { T::is_simt } -> std::convertible_to<bool>;
  { team.league_rank() + team.league_size() + team.rank() + team.warp() + team.lane() } -> std::same_as<int>;
  // The bytes that the launch requested, uninitialized and aligned to 64 or more.
  { team.scratch() } -> std::same_as<std::byte*>;
  team.barrier();
  team.warp_barrier();
  // A barrier that returns whether any thread passed true.
  { team.any(true) } -> std::same_as<bool>;
  // Bit i of the result is lane i's argument.
  { team.ballot(true) } -> std::same_as<std::uint32_t>;
  { team.shuffle(value, 0) + team.shuffle_xor(value, 1) + team.shuffle_up(value, 1) } -> std::same_as<int>;
  { team.cluster_rank() + team.cluster_size() } -> std::same_as<int>;
  // A cluster barrier that orders all memory.
  team.cluster_barrier();
  // One that orders no memory, at a quarter of the cost. It keeps a team resident while others read its scratch.
  team.cluster_sync_relaxed();
  // One that orders only each team's writes to its own scratch, at the same cost.
  team.cluster_sync_scratch();
  // The same address in the scratch of another team of the cluster, which must be resident while it is used.
  { team.map_to_team(pointer, 0) } -> std::same_as<int*>;
  // In a programmatic dependent launch: waits until the primary kernel is complete, and lets the next kernel start.
  team.wait_for_primary_kernel();
  // Its two halves. The next kernel reads no input before its own wait, which ends after this one's.
  team.wait_without_trigger();
  team.trigger_dependent_launch();
};

/// The indices and derived operations of every model. The cluster operations are those of a cluster of one team.
template <class Model, int Threads>
class TeamBase {
 public:
  static constexpr bool is_simt = Threads > 1;
  static constexpr int size = Threads;
  static constexpr int warp_size = is_simt ? 32 : 1;
  static constexpr int warps = size / warp_size;

  WINNOW_INLINE TeamBase(int league_rank, int league_size, std::byte* scratch)
      : league_rank_(league_rank), league_size_(league_size), scratch_(scratch) {}

  [[nodiscard]] WINNOW_INLINE int league_rank() const { return league_rank_; }
  [[nodiscard]] WINNOW_INLINE int league_size() const { return league_size_; }
  [[nodiscard]] WINNOW_INLINE int lane() const { return static_cast<unsigned>(model().rank()) % warp_size; }
  [[nodiscard]] WINNOW_INLINE int warp() const { return static_cast<unsigned>(model().rank()) / warp_size; }
  [[nodiscard]] WINNOW_INLINE std::byte* scratch() const { return scratch_; }

  /// A butterfly all-reduce within each aligned group of `Lanes` lanes.
  template <int Lanes = warp_size, class T, class Combine>
  [[nodiscard]] WINNOW_INLINE T warp_reduce(T value, Combine combine) const {
    WINNOW_UNROLL
    for (int mask = min(Lanes, warp_size) / 2; mask > 0; mask /= 2) {
      value = combine(value, model().shuffle_xor(value, mask));
    }
    return value;
  }

  [[nodiscard]] WINNOW_INLINE int cluster_rank() const { return 0; }
  [[nodiscard]] WINNOW_INLINE int cluster_size() const { return 1; }
  WINNOW_INLINE void cluster_barrier() const { model().barrier(); }
  WINNOW_INLINE void cluster_sync_relaxed() const { model().barrier(); }
  WINNOW_INLINE void cluster_sync_scratch() const { model().barrier(); }
  template <class T>
  [[nodiscard]] WINNOW_INLINE T* map_to_team(T* local, int /*cluster_rank*/) const {
    return local;
  }
  WINNOW_INLINE void wait_for_primary_kernel() const {
    model().wait_without_trigger();
    model().trigger_dependent_launch();
  }
  WINNOW_INLINE void wait_without_trigger() const {}
  WINNOW_INLINE void trigger_dependent_launch() const {}

 private:
  [[nodiscard]] WINNOW_INLINE const Model& model() const { return static_cast<const Model&>(*this); }

  int league_rank_;
  int league_size_;
  std::byte* scratch_;
};

/// One host thread, which is also its team's only warp.
class SerialTeam : public TeamBase<SerialTeam, 1> {
 public:
  using TeamBase::TeamBase;

  [[nodiscard]] WINNOW_INLINE int rank() const { return 0; }
  WINNOW_INLINE void barrier() const {}
  WINNOW_INLINE void warp_barrier() const {}
  [[nodiscard]] WINNOW_INLINE bool any(bool condition) const { return condition; }
  [[nodiscard]] WINNOW_INLINE std::uint32_t ballot(bool condition) const { return condition ? 1 : 0; }
  template <class T>
  [[nodiscard]] WINNOW_INLINE T shuffle(T value, int /*source_lane*/) const {
    return value;
  }
  template <class T>
  [[nodiscard]] WINNOW_INLINE T shuffle_xor(T value, int /*lane_mask*/) const {
    return value;
  }
  template <class T>
  [[nodiscard]] WINNOW_INLINE T shuffle_up(T value, int /*distance*/) const {
    return value;
  }
};
static_assert(TeamHandle<SerialTeam>);

}  // namespace winnow::detail
