// The all-gathers of `HistogramSelect`: short messages of counts, from every team of a cluster to every team.
#pragma once

#include "primitives/cluster_channel.hpp"
#include "primitives/collectives.hpp"
#include "primitives/pack.hpp"

namespace winnow::detail {

template <class Team>
WINNOW_INLINE int sum_over_warp(const Team& team, int term) {
  return static_cast<int>(warp_all_reduce(team, static_cast<std::uint32_t>(term), Sum{}));
}

/// A team's ranks, in registers. The compiler would otherwise read them from special registers at each use, and could
/// not tell that they are equal in all lanes.
struct TeamRanks {
  int warp;
  int team;  // In the cluster.

  template <class Team>
  WINNOW_INLINE explicit TeamRanks(const Team& team)
      : warp(team.shuffle(team.warp(), 0)), team(team.shuffle(team.cluster_rank(), 0)) {}
};

/// Calls `send(receiver)` for this warp's part of the cluster's teams.
template <class Team, class Send>
WINNOW_INLINE void for_each_receiver(const Team& team, TeamRanks ranks, Send send) {
  WINNOW_UNROLL
  for (int first = 0; first < max_cluster_size; first += Team::warps) {
    if (first + ranks.warp < team.cluster_size()) send(first + ranks.warp);
  }
}

/// In each team's scratch. Between two uses, every team must pass a team barrier and then another all-gather.
template <int Words>
struct AllGather {
  alignas(16) int messages[max_cluster_size][Words];  // By sender, and 0 past the cluster.
  ClusterChannel channel;

  template <class Team>
  WINNOW_INLINE void init(const Team& team) {
    constexpr int pack_count = sizeof(messages) / 16;
    static_assert(pack_count <= Team::size || !Team::is_simt);
    if (team.rank() < pack_count) reinterpret_cast<Pack<int, 4>*>(messages)[team.rank()] = {};
    if (team.rank() == Team::size - 1) channel.init();
  }

  /// In every warp, lane i passes word i of the team's message. `phase` is the number of earlier calls.
  template <class Team>
  WINNOW_INLINE void exchange(const Team& team, TeamRanks ranks, int word, int phase) {
    if (team.lane() < Words) {
      for_each_receiver(team, ranks,
                        [&](int receiver) { channel.send(team, receiver, &messages[ranks.team][team.lane()], word); });
    }
    channel.receive(team, team.cluster_size() * Words * 4, phase);
  }

  /// Returns the sum of the teams' words `index`.
  [[nodiscard]] WINNOW_INLINE int sum_words(int index) const {
    int sums[2] = {};
    WINNOW_UNROLL
    for (int sender = 0; sender < max_cluster_size; ++sender) sums[sender % 2] += messages[sender][index];
    return sums[0] + sums[1];
  }

  /// Returns word `index` of the team whose rank is this lane, or 0 if there is none.
  template <class Team>
  [[nodiscard]] WINNOW_INLINE int get_lane_word(const Team& team, int index) const {
    return team.lane() < max_cluster_size ? messages[team.lane()][index] : 0;
  }
};

}  // namespace winnow::detail
