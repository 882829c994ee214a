// Histograms in a team's scratch.
#pragma once

#include <winnow/types.hpp>

#include "primitives/atomics.hpp"
#include "primitives/collectives.hpp"

namespace winnow::detail {

template <int BinCount, class Counter = std::uint32_t>
struct Histogram {
  static constexpr int bin_count = BinCount;

  Counter bins[BinCount];

  template <class Team>
  WINNOW_INLINE void clear(const Team& team) {
    WINNOW_UNROLL
    for (int first = 0; first < BinCount; first += Team::size) {
      if (BinCount % Team::size == 0 || first + team.rank() < BinCount) bins[first + team.rank()] = 0;
    }
  }

  WINNOW_INLINE void add(std::uint32_t bin, Counter weight = 1) {
    if constexpr (sizeof(Counter) == sizeof(std::uint64_t)) {
      team_add(bins[bin], weight);
    } else {
      team_fetch_add(bins[bin], weight);
    }
  }

  /// Replaces the first `count` bins with their inclusive prefix sums. Other warps see them after a further barrier.
  template <class Team>
  WINNOW_INLINE void scan(Collectives<Team>& collectives, int count) {
    collectives.template scan<BinCount>(count, bins, [&](int bin) { return bins[bin]; });
  }

  /// Searches the 32 unscanned bins from `first`, as a warp collective. Returns the offset of the first whose inclusive
  /// prefix sum is >= `rank`, or 32, and subtracts the preceding bins' total from `rank`.
  template <class Team>
  WINNOW_INLINE int find_threshold_bin(const Team& team, int& rank, int first = 0) const {
    int offset = 0;
    if constexpr (Team::is_simt) {
      const Counter count = bins[first + team.lane()];
      const bool is_before = static_cast<int>(warp_inclusive_sum(team, count)) < rank;
      offset = count_bits(team.ballot(is_before));
      rank -= static_cast<int>(warp_all_reduce(team, is_before ? count : 0, Sum{}));
    } else {
      while (offset < 32 && static_cast<int>(bins[first + offset]) < rank)
        rank -= static_cast<int>(bins[first + offset++]);
    }
    return offset;
  }
};

/// A two-level histogram of 32 octaves with 32 bins each, which a warp searches without a team-wide scan. With
/// logarithmic bins, the range of the values need not be known.
class LogHistogram {
 public:
  static constexpr int octave_bins = 32;
  static constexpr int bin_count = 32 * octave_bins;

  /// Returns the biased exponent and the five leading fraction bits of a non-negative `value`.
  WINNOW_INLINE static std::uint32_t get_log_bin(float value) { return bit_cast<std::uint32_t>(value) >> 18; }
  /// Returns the smallest value whose `get_log_bin` exceeds `log_bin`.
  WINNOW_INLINE static float get_bin_end(std::uint32_t log_bin) { return bit_cast<float>((log_bin + 1) << 18); }

  template <class Team>
  WINNOW_INLINE void clear(const Team& team) {
    coarse_.clear(team);
    fine_.clear(team);
  }

  WINNOW_INLINE void add(std::uint32_t bin) {
    coarse_.add(bin / octave_bins);
    fine_.add(bin);
  }

  /// As `Histogram::find_threshold_bin`, over all bins. Returns `bin_count` if their total is less than `rank`.
  template <class Team>
  WINNOW_INLINE int find_threshold_bin(const Team& team, int& rank) const {
    const int first = coarse_.find_threshold_bin(team, rank) * octave_bins;
    return first == bin_count ? bin_count : first + fine_.find_threshold_bin(team, rank, first);
  }

 private:
  Histogram<bin_count / octave_bins> coarse_;
  Histogram<bin_count> fine_;
};

}  // namespace winnow::detail
