// Sorted top-k of one row, for k <= 1024, by a cluster of 16-warp teams.
//
// All warps reduce tiles of the row to group maxima (group_maxima.hpp) and send them to the first team, which estimates
// a threshold. It collects the candidates from the groups above the threshold, or the whole cluster does from the row.
// It refines the threshold if they overflow, and sorts them.
#pragma once

#include <cmath>

#include "primitives/cluster_channel.hpp"
#include "top_k/group_maxima.hpp"
#include "top_k/row_slice.hpp"
#include "top_k/sort.hpp"

namespace winnow::detail {

struct SortedTopKPlan {
  int group_shift;
  int max_groups;
  bool cluster_collects;  // The cluster reads the row again; otherwise its first team reads the top groups.

  /// Scanning the maxima costs time per group, and reading k groups again costs time per value in them. Groups of about
  /// sqrt(size / k) values balance the two.
  static SortedTopKPlan make(int chunk_count, int width, int k, int cluster, bool is_simt, int max_group_count) {
    const double balanced = std::sqrt(static_cast<double>(chunk_count) / (static_cast<double>(k) * width));
    int shift = clamp(static_cast<int>(std::log2(max(balanced, 1.0))), get_min_group_shift(is_simt), max_group_shift);
    // With fewer than 2 k groups, several times k values would exceed the threshold.
    while (shift > 0 && chunk_count >> shift < 2 * k) --shift;
    while (shift < max_group_shift && chunk_count >> shift > max_group_count) ++shift;
    return {shift, chunk_count >> shift, cluster > 1 && chunk_count / cluster <= k << shift};
  }
};

/// The fixed-size part of the scratch. The rest is one float per group.
struct SortedTopKScratch {
  static constexpr int warps = max_cluster_size;  // Of a team on a GPU. One warp copies each team's candidates.
  static constexpr int max_readers = max_cluster_size * warps;

  alignas(16) float reader_maxima[max_readers];
  union {
    alignas(16) float staging[warps][tile_chunks];
    KeyIndex groups[max_sort_count];
  };
  KeyIndex candidates[max_sort_count];
  GroupMaximaEstimator estimator;
  ClusterChannel channel;
  RadixKey threshold;
  std::uint32_t group_counts[2];  // For the first attempt and the retry.
  std::uint32_t candidate_counts[2];
  std::uint32_t slice_count;
  KeyIndex sorted_pairs[max_pairwise_count];
};

template <class Team>
class SortedTopK {
  using Maxima = DenseRow<float, 4>;

 public:
  /// Moves the chunks past the last multiple of four groups to `row`'s remainder. `cluster_sync_scratch` must follow.
  template <class Row>
  WINNOW_INLINE SortedTopK(RadixSelect<Team>& select, Row& row, SortedTopKPlan plan, SortedTopKScratch& scratch,
                           float* maxima)
      : select_(select), team_(select.team), plan_(plan), scratch_(scratch), maxima_(maxima) {
    static_assert(!Team::is_simt || Team::warps == SortedTopKScratch::warps);
    row.chunk_count &= -(4 << shift_);
    if (Team::is_simt && row.chunk_count < tile_chunks) row.chunk_count = 0;
    // Tiles are assigned round-robin, the first team last. It reads none if the peers have a warp for each tile.
    const int peer_count = team_.cluster_size() - 1;
    const int teams =
        peer_count > 0 && peer_count * Team::warps * tile_chunks >= row.chunk_count ? peer_count : peer_count + 1;
    const int reverse_rank = peer_count - team_.cluster_rank();
    readers_ = {team_.warp() * teams + reverse_rank, teams * Team::warps};
    is_reader_ = reverse_rank < teams;

    if (team_.rank() == 0) scratch.channel.init();
    scratch.estimator.clear(team_);
    for_each_strided(team_, 2, [&](int i) { scratch.group_counts[i] = scratch.candidate_counts[i] = 0; });
    if (team_.rank() == 0) scratch.slice_count = 0;
    for_each_strided(team_, max_pairwise_count, [&](int i) { scratch.sorted_pairs[i] = 0; });
    for_each_strided(team_, SortedTopKScratch::max_readers, [&](int i) { scratch.reader_maxima[i] = -infinity; });
  }

  /// Prefetches each warp's first tiles into L2, which is coherent, so it may precede the wait for the primary kernel.
  template <class Row>
  WINNOW_INLINE void prefetch(const Row& row, int tile_count) const {
    if (!is_reader_ || team_.lane() != 0) return;
    WINNOW_UNROLL_BY(1)
    for (int i = 0; i < tile_count; ++i) row.prefetch((readers_.rank + i * readers_.count) * tile_chunks, tile_chunks);
  }

  /// The whole cluster calls this. Then only its first team continues, with `select_top_k`.
  template <class Row>
  WINNOW_INLINE void read_row(const Row& row) {
    const bool has_peers = team_.cluster_size() > 1;
    const auto send = [&](float* target, float value) {
      has_peers ? scratch_.channel.send(team_, 0, target, value) : static_cast<void>(*target = value);
    };
    if (is_reader_) {
      float warp_maximum = -infinity;
      find_group_maxima(team_, row, shift_, readers_, scratch_.staging[team_.warp()], [&](int group, float maximum) {
        send(maxima_ + group, maximum);
        warp_maximum = Max{}(warp_maximum, maximum);
      });
      const float maximum = to_value(warp_all_reduce(team_, to_key(warp_maximum), Max{}));
      if (team_.lane() == 0) send(scratch_.reader_maxima + readers_.rank, maximum);
    }
    const int float_count = team_.cluster_rank() == 0 ? (row.chunk_count >> shift_) + readers_.count : 0;
    team_.barrier();
    if (has_peers) scratch_.channel.receive(team_, 4 * float_count);
    if (team_.cluster_rank() == 0 || !plan_.cluster_collects) return;
    collect_slice(row);
    team_.cluster_sync_relaxed();  // The first team has copied the list.
  }

  /// Returns up to `k` pairs with keys >= `min_key`, in descending order.
  template <class Row>
  WINNOW_INLINE PairList select_top_k(const Row& row, int k, RadixKey min_key) {
    const int group_count = row.chunk_count >> shift_;
    const Maxima maxima{maxima_, 0, group_count / 4, group_count};
    RadixKey max_key = find_max_key();
    if (row.chunk_count == 0) [[unlikely]] {
      max_key = count_remainder(row, min_key);
    }
    KeyIndex threshold = get_min_pair(estimate_threshold(maxima, max_key, k, min_key));
    if constexpr (!Team::is_simt) {
      // The host's groups are wide. With barely more than k of them, several times k values exceed their threshold.
      if (group_count >= k && 2 * group_count < 3 * k)
        threshold = get_min_pair(estimate_from_values(row, max_key, k, get_key(threshold)));
    }
    const bool by_cluster = Team::is_simt && plan_.cluster_collects;
    PairList candidates{scratch_.candidates, by_cluster ? collect_from_cluster(row, get_key(threshold)) : -1};
    if (candidates.size < 0) candidates = collect_from_groups(row, maxima, max_key, threshold, k, by_cluster);

    if (candidates.size <= max_pairwise_count) {
      sort_by_ranking(team_, candidates, scratch_.sorted_pairs);
      return {scratch_.sorted_pairs, min(k, candidates.size)};
    }
    PairRange range{threshold, get_max_pair(max(max_key, get_key(threshold)))};
    if (get_key(threshold) == min_key) range = find_key_range(select_, candidates, PairRange::starting_at(threshold));
    bucket_sort(select_, candidates, k, RadixBinning(range, row.get_last_index()), scratch_.groups);
    return {candidates.pairs, min(k, candidates.size)};
  }

  /// Returns scratch for k words that does not overlap the sorted pairs.
  [[nodiscard]] WINNOW_INLINE std::uint64_t* get_temporary() const { return scratch_.groups; }

 private:
  [[nodiscard]] WINNOW_INLINE RadixKey find_max_key() const {
    float maximum = -infinity;
    WINNOW_UNROLL_BY(1)
    for (int i = 4 * team_.lane(); i < readers_.count; i += 4 * Team::warp_size) {
      maximum = Max{}(maximum, find_max(load_pack<float, 4, true>(scratch_.reader_maxima + i)));
    }
    return warp_all_reduce(team_, to_key(maximum), Max{});
  }

  /// In a row without chunks, each value counts as a group. Returns the largest key.
  template <class Row>
  WINNOW_INLINE RadixKey count_remainder(const Row& row, RadixKey min_key) {
    const PairRange range = PairRange::starting_at(get_min_pair(min_key));
    const RadixKey max_key = get_key(find_key_range(select_, make_remainder_slice(row), range).high);
    row.for_each_remainder(team_, [&](KeyIndex pair) {
      if (range.contains(pair)) scratch_.estimator.add_key(max_key, get_key(pair));
    });
    return max_key;
  }

  /// Returns a key that slightly more than `k` group maxima are >=.
  WINNOW_INLINE RadixKey estimate_threshold(const Maxima& maxima, RadixKey max_key, int k, RadixKey min_key) {
    if (k == 1) return max(max_key, min_key);
    GroupMaximaEstimator& estimator = scratch_.estimator;
    // If the top groups are sparse, four adjacent groups can count as one.
    const bool by_fours = maxima.chunk_count >= 4 * k;
    for_each_strided(team_, maxima.chunk_count, [&](int chunk) {
      const auto four = maxima.load_chunk(chunk);
      if (by_fours) return estimator.add_key(max_key, to_key(find_max(four)));
      WINNOW_UNROLL
      for (const float maximum : to_floats(four).values) estimator.add_key(max_key, to_key(maximum));
    });
    team_.barrier();
    return estimator.estimate_threshold(team_, max_key, k, min_key);
  }

  /// The same from the values >= `threshold`, for a team of one thread.
  template <class Row>
  WINNOW_INLINE RadixKey estimate_from_values(const Row& row, RadixKey max_key, int k, RadixKey threshold) {
    GroupMaximaEstimator& estimator = scratch_.estimator;
    estimator.clear(team_);
    const float min_value = to_value(threshold);
    for (int chunk = 0; chunk < row.chunk_count; ++chunk) {
      const auto values = row.decode(row.load_chunk(chunk), chunk);
      std::uint32_t passed = 0;
      for (int j = 0; j < Row::width; ++j) passed |= values[j] >= min_value ? 1U << j : 0;
      for (; passed != 0; passed &= passed - 1)
        estimator.add_key(max_key, to_key(values[find_highest_bit(passed & -passed)]));
    }
    return estimator.estimate_threshold(team_, max_key, k, threshold);
  }

  /// Collects this team's candidates for the first team's threshold, and makes them visible to the cluster.
  template <class Row>
  WINNOW_INLINE void collect_slice(const Row& row) {
    team_.cluster_sync_scratch();
    const KeyIndex threshold = get_min_pair(*team_.map_to_team(&scratch_.threshold, 0));
    make_team_slice(team_, row).collect_candidates(team_, threshold, get_slice_buffer());
    team_.cluster_sync_scratch();
  }

  [[nodiscard]] WINNOW_INLINE CandidateBuffer get_slice_buffer() const {
    return {scratch_.groups, max_sort_count, &scratch_.slice_count};
  }

  /// Concatenates the teams' candidates. Returns their number, or -1 if they overflow.
  template <class Row>
  WINNOW_INLINE int collect_from_cluster(const Row& row, RadixKey threshold) {
    if (team_.rank() == 0) scratch_.threshold = threshold;
    collect_slice(row);
    const int total = gather_cluster_candidates(team_, get_slice_buffer(),
                                                [&](int i, KeyIndex pair) { scratch_.candidates[i] = pair; });
    team_.barrier();
    team_.cluster_sync_relaxed();
    return total;
  }

  /// Collects the groups >= `threshold`, and then their values. It raises `threshold` if either overflows, or if the
  /// values are already known to (`has_overflowed`).
  template <class Row>
  WINNOW_INLINE PairList collect_from_groups(const Row& row, const Maxima& maxima, RadixKey max_key,
                                             KeyIndex& threshold, int k, bool has_overflowed) {
    const int capacity = clamp(3 * k, max_pairwise_count, max_sort_count);  // More are cheaper to refine than sort.
    const auto identity = [](int chunk) { return chunk; };
    const KeyIndex initial_threshold = threshold;
    const auto all_groups = make_row_slice(maxima, maxima.chunk_count, identity, false);
    const PairList groups =
        collect_with_retry(all_groups, threshold, {scratch_.groups, capacity, scratch_.group_counts}, false, [&] {
          const PairRange key_range = find_key_range(select_, all_groups, PairRange::starting_at(threshold));
          return select_.refine_threshold(all_groups, threshold, key_range, maxima.get_last_index(), k, k / 4 + 16);
        });

    // A threshold between tied groups becomes, for the values, the last index of its group.
    if (get_index(threshold) < static_cast<std::uint32_t>(maxima.size)) {
      threshold = make_key_index(get_key(threshold),
                                 row.get_chunk_start(static_cast<int>(get_index(threshold) + 1) << shift_) - 1);
    }
    const auto get_chunk = [&](int i) {
      return static_cast<int>(get_index(groups.pairs[i >> shift_]) << shift_) | (i & ((1 << shift_) - 1));
    };
    const auto values = make_row_slice(row, groups.size << shift_, get_chunk, true);
    const CandidateBuffer buffer{scratch_.candidates, capacity, scratch_.candidate_counts};
    return collect_with_retry(values, threshold, buffer, has_overflowed && threshold == initial_threshold, [&] {
      const PairRange remainder = find_key_range(select_, make_remainder_slice(row), PairRange::starting_at(threshold));
      const PairRange key_range{threshold, max(remainder.high, get_max_pair(max_key))};
      return select_.refine_threshold(values, threshold, key_range, row.get_last_index(), k, (capacity - k) / 2);
    });
  }

  /// Collects the pairs >= `threshold`. On overflow, or if `needs_refinement`, it uses `refine()` as the threshold, and
  /// the buffer's second counter after an overflow.
  template <class Slice, class Refine>
  WINNOW_INLINE PairList collect_with_retry(const Slice& slice, KeyIndex& threshold, CandidateBuffer buffer,
                                            bool needs_refinement, Refine refine) {
    WINNOW_UNROLL_BY(1)
    for (;; needs_refinement = true, ++buffer.append_count) {
      if (needs_refinement) threshold = refine();
      slice.collect_candidates(team_, threshold, buffer);
      team_.barrier();
      if (!buffer.has_overflowed()) [[likely]] {
        return buffer.get_list();
      }
      if (needs_refinement) return {buffer.pairs, 0};  // Only with many equal pairs: malformed input.
    }
  }

  RadixSelect<Team>& select_;
  const Team& team_;
  SortedTopKPlan plan_;
  int shift_ = plan_.group_shift;
  SortedTopKScratch& scratch_;
  float* maxima_;
  ReaderRank readers_;
  bool is_reader_;
};

}  // namespace winnow::detail
