// The scratch of `HistogramSelect` in each team.
#pragma once

#include "top_k/cluster_counts.hpp"
#include "top_k/rank_pairwise.hpp"
#include "top_k/value_bins.hpp"

namespace winnow::detail {

/// A key above an inverted position, in 63 bits, so that the sign of a difference compares two.
struct BoundaryPair {
  static constexpr int offset_bits = 23;

  std::int64_t bits;

  /// The position is the rank of a warp in its cluster, above an offset in that warp's range. A team of one warp may
  /// use all the bits for the offset.
  WINNOW_INLINE static BoundaryPair make(float value, std::uint32_t position) {
    return {static_cast<std::int64_t>(std::uint64_t{to_key(value)} << 31 | (position ^ int32_max))};
  }
  [[nodiscard]] WINNOW_INLINE unsigned get_position() const { return ~bits & int32_max; }
  /// Returns 0 or 1.
  [[nodiscard]] WINNOW_INLINE std::uint32_t is_less(BoundaryPair other) const {
    return static_cast<std::uint64_t>(bits - other.bits) >> 63;
  }
};

struct HistogramSelectScratch {
  static constexpr int max_warps = 16;
  /// The counts above the boundary and in it, and the keys of its negated minimum and its maximum.
  using Summary = Pack<std::uint32_t, 4>;

  ValueHistogram histogram;
  alignas(16) BoundaryPair boundary[max_pairwise_count];  // The cluster's, padded with zeros.
  BoundaryPair team_boundary[max_pairwise_count];
  Summary warp_summaries[max_warps];
  std::uint32_t selected_counts[max_warps + 1];  // Of the preceding teams' boundaries, and then of each warp.
  int above_counts[max_warps];
  std::uint32_t masks[32 * max_warps];  // Each thread's selected values of a resident tile, blocked.
  std::uint32_t team_boundary_size;
  BoundaryPair threshold;  // The last selected pair.
  AllGather<32> group_counts;
  AllGather<ValueHistogram::group_bins + 1> bin_counts;
  AllGather<4> summaries;
  AllGather<1> candidate_counts;
  ClusterChannel boundary_channel;

  /// `cluster_sync_scratch` must follow.
  template <class Team>
  WINNOW_INLINE void init(const Team& team) {
    histogram.clear(team);
    WINNOW_UNROLL
    for (int first = 0; first < max_pairwise_count; first += Team::size) {
      if (first + team.rank() < max_pairwise_count) boundary[first + team.rank()] = {};
    }
    if (team.rank() == 0) selected_counts[0] = team_boundary_size = 0;
    if (team.cluster_size() == 1) return;
    group_counts.init(team);
    bin_counts.init(team);
    summaries.init(team);
    candidate_counts.init(team);
    if (team.rank() == 0) boundary_channel.init();
  }
};

}  // namespace winnow::detail
