// The top-k kernels. A list is the scores of one row and group, and its indices are written in ascending order. A
// sub-cluster of teams takes a list (unsorted_top_k.hpp), or a warp takes a short one (warp_top_k.hpp).
#pragma once

#include "launch/prefetch_parameters.hpp"
#include "scheduler/sub_cluster.hpp"
#include "selection/top_k.hpp"
#include "top_k/unsorted_top_k.hpp"
#include "top_k/warp_top_k.hpp"

namespace winnow::detail {

template <class T>
struct TopKLists : TopK {
  static constexpr bool waits_for_primary_kernel = true;

  /// `select(row, store)` has the contract of `UnsortedTopK::select_top_k`.
  template <class Team, class Select>
  WINNOW_INLINE void process_list(const Team& team, int list, Select select) const {
    const int score_row = groups == 1 ? list : list / groups;
    const int group = list - score_row * groups;
    const int row = first_row + score_row;
    const auto* list_scores = reinterpret_cast<const T*>(scores.at(score_row, group));
    int length = candidates.batch ? count_candidates(team, row, group) : size;
    if (lengths) {
      team.wait_for_primary_kernel();
      length = clamp(lengths(row), 0, size);
    }
    length = team.shuffle(length, 0);  // So that the compiler knows that it is uniform.

    // The selection's unrolled loops store only low words, and a later loop the rest.
    const int padding = candidates.are_regions ? max(k - length, 0) : 0;
    std::byte* low_words = pin_global_address(reinterpret_cast<std::byte*>(indices.low_words.at(row, group, padding)));
    const unsigned stride = indices.is_int64 ? 8 : 4;
    const auto get_word = [=](unsigned i) {
      return reinterpret_cast<std::int32_t*>(low_words + std::uint64_t{i} * stride);
    };
    const int count = select(RowSpan<T>{list_scores, length}, [=](int i, int index) { *get_word(i) = index; });
    if (count == k && !indices.is_int64 && !values && !counts) [[likely]] {
      return;
    }

    if (indices.is_int64 || values) team.cluster_size() > 1 ? team.cluster_barrier() : team.barrier();
    if (team.cluster_rank() > 0) return;
    for_each_strided(team, indices.is_int64 || values ? k : 0, [&](int i) {
      if (indices.is_int64 && i < count) get_word(i)[1] = 0;
      if (values) values(row, i) = i < count ? static_cast<float>(list_scores[*get_word(i)]) : not_a_number;
    });
    for_each_strided(team, k - count, [&](int i) { indices.store(-1, row, group, i < padding ? i : count + i); });
    if (counts && team.rank() == 0) counts.store(count, row);
  }

 private:
  /// Writes a token's own region, and returns its number of candidates. This overlaps the scoring kernel, which
  /// releases this one only after all earlier work is complete.
  template <class Team>
  [[nodiscard]] WINNOW_INLINE int count_candidates(const Team& team, int row, int group) const {
    const TokenPosition token = candidates.batch.locate(team, row);
    if (candidates.are_regions && team.cluster_rank() == 0 && team.rank() == 0) {
      indices.store(token ? candidates.get_required_count(token.position) : -1, row, group, k);
    }
    return candidates.get_count(token);
  }
};

template <class T, int Threads>
struct TopKKernel : TopKLists<T> {
  static constexpr int threads = Threads;
  static constexpr int teams_per_sm = 1024 / Threads;
  static constexpr int max_prefetch_bytes = 1 << 16;

  CompactionPlan plan;
  int cluster_lists;  // As in `TopKPlan`.

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    Arena arena(team.scratch());
    const UnsortedTopKScratch<T> scratch{arena, threads, plan};
    scratch.init(team);
    prefetch_parameters(*this, scratch.select->summaries.messages[0][0]);
    synchronize_cluster(team);
    SubCluster<Team> sub_cluster(team);
    int list = team.cluster_size() == 1 ? team.league_rank() : team.league_rank() / team.cluster_size() * cluster_lists;
    if (cluster_lists > 1) [[unlikely]] {
      const int lists = min(cluster_lists, this->rows * this->groups - list);
      if (this->lengths) team.wait_for_primary_kernel();
      list += sub_cluster.partition(lists, estimate_length(list + min(team.lane(), lists - 1)));
    }
    this->process_list(sub_cluster, list, [&](RowSpan<T> row, auto store) {
      if (row.size - row.get_range().first <= lane_values * threads && !sub_cluster.shrink_to_leader()) return 0;
      // A scoring kernel has not written its scores yet, and leaves them in the cache.
      const int prefetch_count = this->candidates.batch ? 0 : max_prefetch_bytes / sizeof(T);
      return UnsortedTopK(sub_cluster, scratch, row, this->k, prefetch_count).select_top_k(store);
    });
  }

 private:
  /// One thread calls it. It does not detect bad offsets, which can only cost time.
  [[nodiscard]] WINNOW_INLINE int estimate_length(int list) const {
    const int row = this->first_row + list / this->groups;
    const Candidates& keys = this->candidates;
    return clamp(this->lengths ? this->lengths(row) : keys.get_count(keys.batch.search(row)), 0, this->size);
  }
};

template <class T>
struct WarpTopKKernel : TopKLists<T> {
  static constexpr int threads = 32;
  static constexpr int teams_per_sm = 32;

  template <class Team>
  WINNOW_INLINE void operator()(const Team& team) const {
    this->process_list(team, team.league_rank(), [&](RowSpan<T> row, auto store) {
      team.wait_for_primary_kernel();
      WarpTopK<Team> select(team, minus_infinity_key);
      select.load_row(row.size, [&](int i) { return static_cast<float>(row.data[i]); });
      return select.select_top_k(this->k, [&](int i, int index, float /*value*/) { store(i, index); });
    });
  }
};

}  // namespace winnow::detail
