// Radix select by a team: finds the key-index pair at a given rank, in descending order, without sorting. Each pass
// builds a histogram of the current range, and narrows that to the threshold bin.
//
// A source has `for_each(team, visit)`, which calls `visit(pair)` once for each of the team's pairs, NaNs
// included. Each pass reads the source again, so no buffer can overflow.
#pragma once

#include "top_k/histogram.hpp"
#include "top_k/radix_binning.hpp"

namespace winnow::detail {

using RadixHistogram = Histogram<radix_bin_count>;

/// Every thread of the team makes the same calls and gets the same results.
template <class Team>
class RadixSelect : public Collectives<Team> {
 public:
  using Collectives<Team>::team;

  /// `histograms` points to two: a pass clears one while it fills the other. A barrier must follow.
  WINNOW_INLINE RadixSelect(const Team& team, std::byte* slots, RadixHistogram* histograms)
      : Collectives<Team>(team, slots), histograms_(histograms) {
    histograms->clear(team);
  }

  /// Returns a threshold that `count` to `count + slack` of the source's pairs are >=, or `threshold` if there are
  /// fewer. `range` contains all pairs >= `threshold`; a tighter range takes fewer passes.
  template <class Source>
  WINNOW_INLINE KeyIndex refine_threshold(const Source& source, KeyIndex threshold, PairRange range,
                                          std::uint32_t last_index, int count, int slack) {
    if (range.low > range.high) return threshold;
    WINNOW_UNROLL_BY(1)
    for (;;) {
      const RadixBinning bins(range, last_index);
      RadixHistogram& histogram = get_cleared_histogram();
      source.for_each(team, [&](KeyIndex pair) {
        if (range.contains(pair)) histogram.add(bins.get_bin(pair));
      });
      team.barrier();
      histogram.scan(*this, bins.get_bin_count());
      clear_next_histogram();
      team.barrier();
      const auto get_sum = [&](int bin) { return static_cast<int>(histogram.bins[bin]); };
      const int bin = warp_search(team, bins.get_bin_count(), [&](int i) { return get_sum(i) >= count; });
      if (bin == bins.get_bin_count()) return threshold;
      range = bins.get_range(bin);
      if (get_sum(bin) <= count + slack || range.low == range.high) return range.low;
      if (bin > 0) count -= get_sum(bin - 1);
    }
  }

  /// Its user calls `clear_next_histogram` at least one barrier before the next histogram is needed.
  [[nodiscard]] WINNOW_INLINE RadixHistogram& get_cleared_histogram() const { return histograms_[current_]; }
  WINNOW_INLINE void clear_next_histogram() { histograms_[current_ ^= 1].clear(team); }

 private:
  RadixHistogram* histograms_;
  int current_ = 0;
};

}  // namespace winnow::detail
