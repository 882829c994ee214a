// The histogram of a weighted radix select. Each team of a cluster has the masses of its own values, and a search adds
// the teams' prefix sums at two levels: 32 groups, and then the 32 bins of one group.
#pragma once

#include "primitives/atomics.hpp"
#include "primitives/pack.hpp"
#include "top_k/radix_binning.hpp"

namespace winnow::detail {

inline constexpr int group_bins = 32;
static_assert(group_bins * group_bins == radix_bin_count);

/// The inclusive prefix sums of 32 groups or bins.
struct PrefixMasses {
  std::uint64_t sums[group_bins];

  template <class Team>
  WINNOW_INLINE void clear(const Team& team) {
    for_each_lane(team, [&](int i) { sums[i] = 0; });
  }

  /// A warp collective. Returns the index of the first sum that is at least `target`, or 32.
  template <class Team>
  [[nodiscard]] WINNOW_INLINE int find_index(const Team& team, std::uint64_t target) const {
    int index = 0;
    for_each_lane(team, [&](int i) { index += count_bits(team.ballot(sums[i] < target)); });
    return index;
  }

  /// Returns the sums over the cluster, using the cleared `result`. It may be a barrier.
  template <class Team>
  WINNOW_INLINE const PrefixMasses& sum_over_cluster(const Team& team, PrefixMasses& result) const {
    if (team.cluster_size() == 1) return *this;
    std::uint64_t sum = 0;
    WINNOW_UNROLL
    for (int first = 0; first < max_cluster_size; first += Team::warps) {
      const int peer = (first + team.warp()) ^ team.cluster_rank();  // So that all teams serve loads at once.
      const bool exists = peer < team.cluster_size();
      sum += team.map_to_team(this, exists ? peer : team.cluster_rank())->sums[team.lane()] &
             (exists ? ~std::uint64_t{0} : 0);
    }
    team_add(result.sums[team.lane()], sum);
    team.barrier();
    return result;
  }

 private:
  template <class Team, class Visit>
  WINNOW_INLINE static void for_each_lane(const Team& team, Visit visit) {
    WINNOW_UNROLL
    for (int first = 0; first < group_bins; first += Team::warp_size) visit(first + team.lane());
  }
};

/// A team's scanned histogram.
struct ScannedHistogram {
  PrefixMasses bins[group_bins];
  PrefixMasses groups;
  PrefixMasses cluster_groups;
};

template <int N>
WINNOW_INLINE bool are_all_equal(const std::uint32_t (&values)[N]) {
  std::uint32_t differences = 0;
  WINNOW_UNROLL
  for (const std::uint32_t value : values) differences |= value ^ values[0];
  return differences == 0;
}

template <int N>
WINNOW_INLINE std::uint64_t sum_masses(const std::uint64_t (&masses)[N]) {
  std::uint64_t sum = 0;
  WINNOW_UNROLL
  for (const std::uint64_t mass : masses) sum += mass;
  return sum;
}

/// A team's histogram while it is filled. A mass is two words, since shared memory has no 64-bit atomic add. The 32
/// bins past the last are ignored: an atomic on one of them is cheaper than a divergent branch.
class MassHistogram {
 public:
  template <class Team>
  WINNOW_INLINE void clear(const Team& team) {
    for_each_strided(team, radix_bin_count, [&](int bin) { low_[bin] = high_[bin] = 0; });
  }

  WINNOW_INLINE void add_mass(std::uint32_t bin, std::uint64_t mass) {
    const std::uint64_t sum = mass + team_fetch_add(low_[bin], static_cast<std::uint32_t>(mass));
    team_fetch_add(high_[bin], static_cast<std::uint32_t>(sum >> 32));
  }

  /// The lanes' atomics on one bin are serial, as in a row of ties, so masses that `have_one_bin` are added first.
  template <int N>
  WINNOW_INLINE void add(const std::uint32_t (&bins)[N], const std::uint64_t (&masses)[N], bool have_one_bin) {
    if (have_one_bin) return add_mass(bins[0], sum_masses(masses));
    // The low words go first, so that their latencies overlap.
    std::uint64_t sums[N];
    WINNOW_UNROLL
    for (int j = 0; j < N; ++j)
      sums[j] = masses[j] + team_fetch_add(low_[bins[j]], static_cast<std::uint32_t>(masses[j]));
    WINNOW_UNROLL
    for (int j = 0; j < N; ++j) team_fetch_add(high_[bins[j]], static_cast<std::uint32_t>(sums[j] >> 32));
  }

  /// `add` as a warp collective, which also adds the lanes' masses first if they have one bin.
  template <class Team, int N>
  WINNOW_INLINE void add(const Team& team, const std::uint32_t (&bins)[N], const std::uint64_t (&masses)[N]) {
    const bool have_one_bin = team.ballot(!are_all_equal(bins)) == 0;
    if (!have_one_bin || team.ballot(bins[0] != team.shuffle(bins[0], 0)) != 0) return add(bins, masses, have_one_bin);
    const std::uint64_t sum = warp_all_reduce(team, sum_masses(masses), Sum{});
    if (team.lane() == 0) add_mass(bins[0], sum);
  }

  /// Moves the prefix sums to `result`, and returns those of the cluster's groups. It is a cluster barrier.
  template <class Team>
  WINNOW_INLINE const PrefixMasses& scan(Collectives<Team>& collectives, ScannedHistogram& result) {
    const Team& team = collectives.team;
    constexpr int thread_bins = radix_bin_count / Team::size;
    const unsigned first = team.rank() * thread_bins;
    team.barrier();
    std::uint64_t sums[thread_bins];
    std::uint64_t total = 0;
    WINNOW_UNROLL
    for (int i = 0; i < thread_bins; ++i) {
      sums[i] = total += std::uint64_t{high_[first + i]} << 32 | low_[first + i];
      low_[first + i] = high_[first + i] = 0;
    }
    if (team.warp() == 0) result.cluster_groups.clear(team);
    const std::uint64_t before = collectives.compute_exclusive_sum(total);
    WINNOW_UNROLL
    for (int i = 0; i < thread_bins; ++i) {
      const unsigned bin = first + i;
      result.bins[bin / group_bins].sums[bin % group_bins] = before + sums[i];
      if (bin % group_bins == group_bins - 1) result.groups.sums[bin / group_bins] = before + sums[i];
    }
    synchronize_cluster(team);
    return result.groups.sum_over_cluster(team, result.cluster_groups);
  }

 private:
  alignas(16) std::uint32_t low_[radix_bin_count + 32];
  alignas(16) std::uint32_t high_[radix_bin_count + 32];
};

}  // namespace winnow::detail
