// Descending sorts of up to `max_sort_count` key-index pairs in a team's scratch.
#pragma once

#include "top_k/candidate_buffer.hpp"
#include "top_k/radix_select.hpp"
#include "top_k/rank_pairwise.hpp"

namespace winnow::detail {

inline constexpr int max_sort_count = 2048;

/// Ends with a barrier. Equal pairs, which only malformed input has, share one slot and leave the following unwritten.
template <class Team>
WINNOW_INLINE void sort_by_ranking(const Team& team, PairList list, KeyIndex* sorted) {
  rank_pairwise<8, Team::is_simt ? 8 : 1>(
      team, team.warp(), list.pairs, list.size,
      [=](KeyIndex pair, int i) { return i < list.size && list.pairs[i] > pair ? 1U : 0; },
      [=](int /*i*/, KeyIndex pair, std::uint32_t rank) { sorted[rank] = pair; });
}

/// The same for one warp. Its loop compares each loaded pair with two items, where `sort_by_ranking` has one per lane.
template <class Team>
WINNOW_INLINE void sort_in_warp(const Team& team, PairList list, KeyIndex* sorted) {
  WINNOW_UNROLL_BY(1)
  for (int first = 2 * team.lane(); first < list.size; first += 2 * Team::warp_size) {
    const KeyIndex item[] = {list.pairs[first], list.pairs[min(first + 1, list.size - 1)]};
    float rank[] = {0, 0};  // In float: the comparisons occupy the integer unit.
    WINNOW_UNROLL_BY(4)
    for (int i = 0; i < list.size; ++i) {
      if (list.pairs[i] > item[0]) ++rank[0];
      if (list.pairs[i] > item[1]) ++rank[1];
    }
    sorted[static_cast<int>(rank[0])] = item[0];
    sorted[static_cast<int>(rank[1])] = item[1];
  }
  team.barrier();
}

/// An in-place bitonic network. Every exchange moves the larger pair forward, so the size need not be a power of two.
template <class Team>
WINNOW_INLINE void bitonic_sort(const Team& team, PairList list) {
  const int pairs = 1 << find_highest_bit(list.size - 1);
  for (int half = 1; half < list.size; half *= 2) {
    for (int distance = half; distance > 0; distance /= 2) {
      for_each_strided(team, pairs, [&](int pair) {
        const int front = pair + (pair & -distance);
        const int back = front ^ (distance == half ? 2 * half - 1 : distance);
        if (back >= list.size) return;
        const KeyIndex a = list.pairs[front];
        const KeyIndex b = list.pairs[back];
        list.pairs[front] = max(a, b);
        list.pairs[back] = min(a, b);
      });
      team.barrier();
    }
  }
}

/// Sorts at least the `k` largest pairs to the front: it scatters the pairs into bins, and ranks each within its bin.
/// `buffer` is as large as the list. Ends with a barrier.
template <class Team>
WINNOW_INLINE void bucket_sort(RadixSelect<Team>& select, PairList list, int k, const RadixBinning& bins,
                               KeyIndex* buffer) {
  const Team& team = select.team;
  RadixHistogram& histogram = select.get_cleared_histogram();
  const std::uint32_t* ends = histogram.bins;
  constexpr int per_thread = max_sort_count / Team::size;
  struct Slot {
    int bin;
    int from_end;
  } slots[per_thread];
  const auto for_each_local = [&](auto visit) {
    WINNOW_UNROLL
    for (int n = 0; n < per_thread; ++n) {
      const int i = team.rank() + n * Team::size;
      if (i >= list.size) break;
      visit(list.pairs[i], slots[n]);
    }
  };
  bool has_large_bin = false;
  for_each_local([&](KeyIndex pair, Slot& slot) {
    slot.bin = bins.get_clamped_bin(pair);
    slot.from_end = static_cast<int>(team_fetch_add(histogram.bins[slot.bin], 1)) + 1;
    has_large_bin |= slot.from_end > max_pairwise_count;
  });
  select.clear_next_histogram();
  if (team.any(has_large_bin)) return bitonic_sort(team, list);
  histogram.scan(select, bins.get_bin_count());
  team.barrier();
  for_each_local([&](KeyIndex pair, const Slot& slot) { buffer[ends[slot.bin] - slot.from_end] = pair; });
  team.barrier();
  for_each_strided(team, list.size, [&](int i) {
    const KeyIndex item = buffer[i];
    const int bin = bins.get_clamped_bin(item);
    const int first = bin > 0 ? static_cast<int>(ends[bin - 1]) : 0;
    const int end = static_cast<int>(ends[bin]);
    if (first >= k) return;
    int slot = first;
    WINNOW_UNROLL_BY(1)
    for (int other = first; other < end; other += 2) {
      if (buffer[other] > item) ++slot;
      if (other + 1 < end && buffer[other + 1] > item) ++slot;
    }
    list.pairs[slot] = item;
  });
  team.barrier();
}

}  // namespace winnow::detail
