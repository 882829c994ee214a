// Tile schedulers for persistent kernels.
#pragma once

#include <concepts>

#include "primitives/collectives.hpp"

namespace winnow::detail {

/// Enumerates one team's work tiles: `get_next_work(work)` stores the next, or returns false after the last. A loop
/// over it has one call site, so the scheduler is inlined once.
template <class Scheduler>
concept TileScheduler = requires(Scheduler scheduler, typename Scheduler::Work work) {
  { scheduler.get_next_work(work) } -> std::same_as<bool>;
};

/// Stream-K scheduling for costs in device memory. It concatenates the iterations of all tiles, and gives each team of
/// the league an equal partition. Each warp computes its team's partition, without a barrier.
///
/// `Problem` has groups, such as sequences, from `get_first_group()` to `get_end_group()`. `get_group(i)` has
/// `tile_count` tiles of up to `tile_cost` iterations, which are taken from its two ends alternately to balance a
/// causal problem. `make_work(i, group, tile, iterations, work)` fills `work`, and returns false if it is empty.
template <class Problem>
class StreamKScheduler {
 public:
  using Work = typename Problem::Work;

  /// `start` must follow.
  WINNOW_INLINE explicit StreamKScheduler(const Problem& problem) : problem_(problem) {}

  template <class Team>
  WINNOW_INLINE StreamKScheduler(const Team& team, const Problem& problem) : problem_(problem) {
    start(team);
  }

  /// Each `partition_teams` consecutive teams get the same partition.
  template <class Team>
  WINNOW_INLINE void start(const Team& team, int partition_teams = 1) {
    group_ = problem_.get_first_group();
    const int end = problem_.get_end_group();
    std::uint64_t total = 0;
    WINNOW_UNROLL_BY(1)
    for (int i = group_ + team.lane(); i < end; i += Team::warp_size) total += get_cost(problem_.get_group(i));
    total = warp_all_reduce(team, total, Sum{});
    const std::uint64_t partition_cost = ceil_div(total, team.league_size() / partition_teams);
    offset_ = min(partition_cost * (team.league_rank() / partition_teams), total);
    remaining_ = min(partition_cost, total - offset_);

    // Skips the groups of the preceding partitions, one per lane at a time.
    for (int count = Team::warp_size; count == Team::warp_size && remaining_ > 0 && group_ + 1 < end; group_ += count) {
      const std::uint64_t cost = group_ + team.lane() < end ? get_cost(problem_.get_group(group_ + team.lane())) : 0;
      const bool is_before = warp_inclusive_sum(team, cost) <= offset_;
      count = count_bits(team.ballot(is_before));
      offset_ -= warp_all_reduce(team, is_before ? cost : 0, Sum{});
    }
  }

  WINNOW_INLINE bool get_next_work(Work& work) {
    while (remaining_ > 0) {
      const auto group = problem_.get_group(group_);
      if (offset_ >= get_cost(group)) {
        offset_ = 0;
        ++group_;
        continue;
      }
      const int order = static_cast<int>(offset_ / group.tile_cost);
      const int first = static_cast<int>(offset_ % group.tile_cost);
      const int count = static_cast<int>(min<std::uint64_t>(group.tile_cost - first, remaining_));
      offset_ += count;
      remaining_ -= count;
      const int tile = order % 2 == 0 ? order / 2 : group.tile_count - 1 - order / 2;
      if (problem_.make_work(group_, group, tile, {first, count}, work)) return true;
    }
    return false;
  }

 private:
  template <class Group>
  WINNOW_INLINE static std::uint64_t get_cost(const Group& group) {
    return std::int64_t{group.tile_count} * group.tile_cost;
  }

  Problem problem_;
  int group_ = 0;
  std::uint64_t offset_ = 0;     // Within that group's cost.
  std::uint64_t remaining_ = 0;  // Of the partition's cost.
};

}  // namespace winnow::detail
