// Top-k of one row for any k, in index order, by a team or by a cluster whose teams take equal slices of the row.
//
// A sample gives bins around the k-th value (sample_estimator.hpp). A slice that exceeds the team's registers is
// compacted to candidates (compaction.hpp). A histogram select then takes the slice or those (histogram_select.hpp).
#pragma once

#include "top_k/compaction.hpp"
#include "top_k/histogram_select.hpp"
#include "top_k/sample_estimator.hpp"

namespace winnow::detail {

struct CompactionPlan {
  int stages = 0;    // 1 or 2, or 0 to compact no slice.
  int capacity = 0;  // Of the candidates.
};

template <class T>
struct UnsortedTopKScratch {
  Arena& arena;
  int threads;  // Of a GPU team.
  CompactionPlan plan;
  HistogramSelectScratch* select = arena.allocate<HistogramSelectScratch>(1);
  SampleHistograms* sample = arena.allocate<SampleHistograms>(1);
  /// The compaction's tiles, and then the select's staging.
  std::byte* tiles = arena.allocate<std::byte>(max<std::size_t>(
      sizeof(T) * get_padded_index<T>(lane_values * threads) * plan.stages, sizeof(float) * lane_values * threads));
  CandidateList<T> candidates{arena, plan.capacity};

  /// `cluster_sync_scratch` must follow.
  template <class Team>
  WINNOW_INLINE void init(const Team& team) const {
    select->init(team);
    sample->clear(team);
  }
};

template <class T, class Team>
class UnsortedTopK {
  using Tile = RowTile<T, Team>;
  static constexpr int register_values = lane_values * Team::size;

 public:
  /// Each team prefetches up to `prefetch_count` values. With more than 256 threads, the row must fit in registers.
  WINNOW_INLINE UnsortedTopK(const Team& team, const UnsortedTopKScratch<T>& scratch, RowSpan<T> row, int k,
                             int prefetch_count)
      : team_(team),
        scratch_(scratch),
        ranks_(team),
        row_(row),
        k_(k),
        source_{row, row.get_range().template divide<Tile::size>(ranks_.team, team.cluster_size()),
                scratch.candidates.indices, false} {
    if (Team::is_simt && team.rank() == 0) row.prefetch(source_.range, prefetch_count);
  }

  /// Waits for the primary kernel, calls `store(i, index)` for each of the top k, and returns their number.
  template <class Store>
  WINNOW_INLINE int select_top_k(Store store) {
    HistogramSelect<T, Team> select(team_, ranks_, *scratch_.select, scratch_.tiles, k_);
    const int span = row_.size - row_.get_range().first;
    bool is_resident = Team::size > 256 || (Team::is_simt && span <= register_values * team_.cluster_size());
    if (row_.size > max(k_, max_pairwise_count) && k_ > 0) [[likely]] {
      SampleEstimator estimator(team_, ranks_.warp, row_, k_);
      if (is_resident) [[likely]] {
        team_.wait_for_primary_kernel();
        estimator.start_loading(0);
        load_slice();
        bins_ = estimator.estimate_bins(*scratch_.sample, true);
      } else {
        is_resident = compact_slice(estimator);
      }
      if (is_resident && bins_.is_valid() && select.try_resident(source_, tile_.get_values(), bins_, store))
          [[likely]] {
        return k_;
      }
    } else {
      team_.wait_for_primary_kernel();
      if (k_ == 0) return 0;
      if (is_resident && row_.size <= k_ && team_.cluster_size() == 1) {
        load_slice();
        return select.select_all(source_, tile_.get_values(), store);
      }
    }
    return select.select_top_k(source_, bins_, store);
  }

 private:
  WINNOW_INLINE void load_slice() {
    const int first = source_.range.first + ranks_.warp * Tile::size;
    if (first < source_.range.end) tile_.load(team_, row_, first);
  }

  /// Waits for the primary kernel, estimates the bins, and makes the slice's candidates the source if they suffice.
  /// Returns whether it has loaded those into registers.
  WINNOW_INLINE bool compact_slice(SampleEstimator<T, Team>& estimator) {
    const ThresholdSample sample(row_.size, k_);
    const CandidateList<T>& list = scratch_.candidates;
    const bool compacts = scratch_.plan.stages > 0 && sample.is_selective();
    CompactionPass<T, Team> pass(team_, row_, source_.range, reinterpret_cast<T*>(scratch_.tiles),
                                 scratch_.plan.stages);
    team_.wait_for_primary_kernel();
    estimator.start_loading(compacts ? sample.size : 0);
    if (compacts) pass.start_loading();
    bins_ = estimator.estimate_bins(*scratch_.sample, false);
    if (!compacts || !bins_.is_valid()) {
      wait_for_copies();
      team_.barrier();
      return false;
    }
    const RadixKey threshold = estimator.estimate_threshold(bins_, sample, *scratch_.sample);
    const int count = team_.shuffle(pass.collect_candidates(threshold, k_, list), 0);
    // The candidates contain the top k if the cluster has that many. A team whose list overflowed keeps its slice.
    int total = count < 0 ? list.capacity : count;
    if (team_.cluster_size() > 1) {
      scratch_.select->candidate_counts.exchange(team_, ranks_, total, 0);
      total = sum_over_warp(team_, scratch_.select->candidate_counts.get_lane_word(team_, 0));
    }
    if (count < 0 || total < k_) return false;
    const int size = (count + Tile::size - 1) & -Tile::size;
    source_ = {{list.values, size}, {0, size}, list.indices, true};
    if (!Team::is_simt || size > register_values) return false;
    if (ranks_.warp * Tile::size < size) tile_.load(team_, list.values + ranks_.warp * Tile::size);
    return true;
  }

  const Team& team_;
  const UnsortedTopKScratch<T>& scratch_;
  TeamRanks ranks_;
  RowSpan<T> row_;
  int k_;
  SelectSource<T> source_;
  LinearBins bins_;
  Tile tile_;
};

}  // namespace winnow::detail
