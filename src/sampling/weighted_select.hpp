// Weighted radix select by a cluster: finds the pair at a cumulative weight of an unsorted row, in descending order.
//
// All searches start from one histogram. A bin with many pairs takes further histograms. The pairs of the last bin are
// gathered, and each team ranks them pairwise.
//
// A source has `get_pairs(range)`, which returns `TeamPairs` with at least the team's pairs in `range`.
#pragma once

#include "sampling/mass_histogram.hpp"
#include "top_k/candidate_buffer.hpp"
#include "top_k/rank_pairwise.hpp"

namespace winnow::detail {

/// A pair and its inclusive prefix sum.
struct PrefixSum {
  KeyIndex pair;
  std::uint64_t mass;
};

struct WeightedSelectScratch {
  static constexpr int max_copied = 1024;

  MassHistogram histogram;
  ScannedHistogram first;
  ScannedHistogram refined;
  PrefixMasses cluster_bins;  // Cleared after each use.
  KeyIndex team_pairs[max_copied];
  KeyIndex bin_pairs[max_pairwise_count];
  alignas(16) KeyIndex pairs[max_pairwise_count];  // The cluster's, padded with zeros.
  std::uint64_t weights[max_pairwise_count];
  std::uint32_t team_count;
  std::uint32_t bin_count;
  std::uint32_t count;
  PrefixSum result;

  /// A barrier must follow.
  template <class Team>
  WINNOW_INLINE void clear(const Team& team) {
    histogram.clear(team);
    if (team.warp() == 0) cluster_bins.clear(team);
    if (team.rank() == 0) bin_count = 0;
  }
};

/// A team's slice of a row, or a copy of some of its pairs.
template <class Slice>
struct TeamPairs {
  const Slice& slice;
  PairList copy{};
  bool is_copied = false;

  /// Calls `visit(pair)` for the pairs in `range`. It is fast if they are few.
  template <class Team, class Visit>
  WINNOW_INLINE void for_each_in(const Team& team, PairRange range, Visit visit) const {
    is_copied ? copy.for_each_in(team, range, visit) : slice.for_each_in(team, range, visit);
  }

  /// Calls `visit(pairs)` with arrays of all pairs, and of zeros.
  template <class Team, class Visit>
  WINNOW_INLINE void for_each_array(const Team& team, Visit visit) const {
    is_copied ? copy.for_each_array(team, visit) : slice.for_each_array(team, visit);
  }
};

/// Every thread of the cluster makes the same calls and gets the same results. A team may exit after `find_prefix_sum`.
template <class Team, class Source, class Weights>
class WeightedSelect {
  using Scratch = WeightedSelectScratch;

 public:
  WINNOW_INLINE WeightedSelect(Collectives<Team>& collectives, const Source& source, const Weights& weights,
                               std::uint32_t last_index, Scratch& scratch)
      : collectives_(collectives), source_(source), weights_(weights), last_index_(last_index), scratch_(scratch) {}

  /// Scans the first histogram, which the caller has filled. Returns its total.
  WINNOW_INLINE std::uint64_t scan_histogram(const RadixBinning& bins) {
    bins_ = bins;
    groups_ = &scratch_.histogram.scan(collectives_, scratch_.first);
    return groups_->sums[group_bins - 1];
  }

  /// Builds the first histogram, and returns the mass of `range`.
  WINNOW_INLINE std::uint64_t build_histogram(PairRange range) {
    synchronize_cluster(team_);  // The peers have read the previous one.
    const RadixBinning bins(range, last_index_);
    fill_histogram(source_.get_pairs(range), bins);
    return scan_histogram(bins);
  }

  /// The range of the first histogram, and its mass.
  [[nodiscard]] WINNOW_INLINE PairRange get_range() const { return bins_.get_range(); }
  [[nodiscard]] WINNOW_INLINE std::uint64_t get_mass() const {
    return groups_->sums[static_cast<unsigned>(bins_.get_bin_count() - 1) / group_bins];
  }

  /// Returns an upper bound of the weight of the pair that `find_prefix_sum(target)` returns.
  [[nodiscard]] WINNOW_INLINE std::uint64_t bound_weight(std::uint64_t target) const {
    const int bin = min(groups_->find_index(team_, target) * group_bins, bins_.get_bin_count() - 1);
    return weights_(get_value(bins_.get_range(bin).high));
  }

  /// Returns the first pair whose prefix sum is at least `target`, which is at most `get_mass()`. Without `needs_pair`,
  /// the result may have another pair of the same key.
  WINNOW_INLINE PrefixSum find_prefix_sum(std::uint64_t target, bool needs_pair) {
    constexpr int max_ranked = Team::is_simt ? max_pairwise_count : 64;
    std::uint64_t remaining = target;  // Without the mass above the range.
    Bin bin = find_bin(bins_, scratch_.first, *groups_, remaining);
    auto pairs = source_.get_pairs(bin.range);
    WINNOW_UNROLL_BY(1)
    while ((bin.mass > max_ranked * bin.min_weight && bin.range.low != bin.range.high) ||
           (!needs_pair && bin.range.has_one_key())) [[unlikely]] {
      synchronize_cluster(team_);  // The peers have read the previous histogram.
      if (team_.warp() == 0) scratch_.cluster_bins.clear(team_);
      if (pairs.copy.pairs != scratch_.team_pairs && (needs_pair || !bin.range.has_one_key()) &&
          bin.mass <= Scratch::max_copied * bin.min_weight) {
        pairs.copy = copy_range(pairs, bin.range);
        pairs.is_copied = true;
      }
      const PairRange range =
          bin.range.has_one_key() ? bin.range : find_key_range<Scope::cluster>(collectives_, pairs, bin.range);
      if (range.has_one_key() && !needs_pair) {
        synchronize_cluster(team_);
        return {range.high, target - remaining + round_up(remaining, weights_(get_value(range.high)))};
      }
      const RadixBinning bins(range, last_index_);
      fill_histogram(pairs, bins);
      bin = find_bin(bins, scratch_.refined, scratch_.histogram.scan(collectives_, scratch_.refined), remaining);
    }
    const PrefixSum found = rank_pairs(gather_range(pairs, bin.range), remaining);
    return {found.pair, target - remaining + found.mass};
  }

 private:
  struct Bin {
    PairRange range;
    std::uint64_t mass;
    std::uint64_t min_weight;
  };

  /// Returns the bin that contains `target`, and subtracts the mass above it from `target`.
  WINNOW_INLINE Bin find_bin(const RadixBinning& bins, const ScannedHistogram& histogram, const PrefixMasses& groups,
                             std::uint64_t& target) const {
    const int group = groups.find_index(team_, target);
    const std::uint64_t above_group = group > 0 ? groups.sums[group - 1] : 0;
    const PrefixMasses& sums = histogram.bins[group].sum_over_cluster(team_, scratch_.cluster_bins);
    const int bin = sums.find_index(team_, target);
    const std::uint64_t above = bin > 0 ? sums.sums[bin - 1] : above_group;
    target -= above;
    const PairRange range = bins.get_range(group * group_bins + bin);
    return {range, sums.sums[bin] - above, weights_(get_value(range.low))};
  }

  template <class Slice>
  WINNOW_INLINE void fill_histogram(const TeamPairs<Slice>& source, const RadixBinning& bins) {
    const PairRange range = bins.get_range();
    if constexpr (Team::is_simt) {
      source.for_each_array(team_, [&]<int N>(const KeyIndex(&pairs)[N]) {
        std::uint32_t indices[N];
        std::uint64_t masses[N];
        WINNOW_UNROLL
        for (int j = 0; j < N; ++j) {
          indices[j] = range.contains(pairs[j]) ? bins.get_bin(pairs[j]) : radix_bin_count + team_.lane();
          masses[j] = weights_(get_value(pairs[j]));
        }
        scratch_.histogram.add(indices, masses, are_all_equal(indices));
      });
    } else {
      // Adjacent values of a smooth row share a bin, whose mass then stays in a register.
      int pending_bin = 0;
      std::uint64_t pending_mass = 0;
      const std::uint64_t tied_weight = range.has_one_key() ? weights_(get_value(range.high)) : 0;
      const auto add_pair = [&, bins, range](KeyIndex pair) {
        if (!range.contains(pair)) return;
        if (const int bin = bins.get_bin(pair); bin != pending_bin)
          scratch_.histogram.add_mass(std::exchange(pending_bin, bin), std::exchange(pending_mass, 0));
        pending_mass += tied_weight != 0 ? tied_weight : weights_(get_value(pair));
      };
      source.is_copied ? source.copy.for_each(team_, add_pair) : source.slice.for_each(team_, add_pair);
      scratch_.histogram.add_mass(pending_bin, pending_mass);
    }
  }

  /// Copies the team's pairs in `range` to `team_pairs`.
  template <class Slice>
  WINNOW_INLINE PairList copy_range(const TeamPairs<Slice>& source, PairRange range) {
    if (team_.rank() == 0) scratch_.team_count = 0;
    team_.barrier();
    source.for_each_in(team_, range,
                       [&](KeyIndex pair) { scratch_.team_pairs[team_fetch_add(scratch_.team_count, 1)] = pair; });
    team_.barrier();
    return {scratch_.team_pairs, static_cast<int>(scratch_.team_count)};
  }

  /// Copies the cluster's pairs in `range` and their weights to each team, and returns their number.
  template <class Slice>
  WINNOW_INLINE int gather_range(const TeamPairs<Slice>& source, PairRange range) {
    constexpr std::uint32_t capacity = max_pairwise_count;  // Only equal pairs, which are malformed input, exceed it.
    constexpr int peer_threads = max(Team::size / max_cluster_size, 1);
    if (team_.rank() == 0) scratch_.count = 0;
    for_each_strided(team_, capacity, [&](int i) { scratch_.pairs[i] = 0; });
    source.for_each_in(team_, range, [&](KeyIndex pair) {
      scratch_.bin_pairs[team_fetch_add(scratch_.bin_count, 1) % capacity] = pair;
    });
    synchronize_cluster(team_);
    if (const int rank = static_cast<unsigned>(team_.rank()) / peer_threads; rank < team_.cluster_size()) {
      const Scratch& peer = *team_.map_to_team(&scratch_, rank);
      std::uint32_t i = static_cast<unsigned>(team_.rank()) % peer_threads;
      KeyIndex pair = peer.bin_pairs[i];
      const std::uint32_t count = min(peer.bin_count, capacity);
      WINNOW_UNROLL_BY(1)
      while (i < count) {
        const std::uint32_t slot = team_fetch_add(scratch_.count, 1) % capacity;
        scratch_.pairs[slot] = pair;
        scratch_.weights[slot] = weights_(get_value(pair));
        i += peer_threads;
        if (i < count) pair = peer.bin_pairs[i];
      }
    }
    if (team_.warp() == Team::warps - 1) scratch_.cluster_bins.clear(team_);
    if (team_.rank() == Team::size - 1) scratch_.result.pair = 0;
    synchronize_cluster(team_);  // The peers have read this team's pairs.
    if (team_.rank() == Team::size - 1) scratch_.bin_count = 0;
    return static_cast<int>(min(scratch_.count, capacity));
  }

  /// `find_prefix_sum` among the gathered pairs.
  WINNOW_INLINE PrefixSum rank_pairs(int count, std::uint64_t target) {
    const KeyIndex any_pair = scratch_.pairs[0];
    const auto get_weight_if_larger = [&](KeyIndex pair, int i) {
      const std::uint64_t weight = scratch_.weights[i];
      return scratch_.pairs[i] > pair ? weight : 0;
    };
    rank_pairwise<4, 4>(team_, team_.warp(), scratch_.pairs, count, get_weight_if_larger,
                        [&](int i, KeyIndex pair, std::uint64_t above) {
                          const std::uint64_t inclusive = above + scratch_.weights[i];
                          if (above < target && target <= inclusive) scratch_.result = {pair, inclusive};
                        });
    return scratch_.result.pair != 0 ? scratch_.result : PrefixSum{any_pair, target};  // Equal pairs leave a gap.
  }

  Collectives<Team>& collectives_;
  const Team& team_ = collectives_.team;
  const Source& source_;
  const Weights& weights_;
  std::uint32_t last_index_;
  Scratch& scratch_;
  RadixBinning bins_{};  // Of the first histogram.
  const PrefixMasses* groups_ = nullptr;
};

}  // namespace winnow::detail
