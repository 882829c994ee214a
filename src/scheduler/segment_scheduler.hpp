// Load balancing for rows whose segment sizes are in device memory. Each row gets the teams that an average segment
// needs. A segment too long for them is divided among the teams of up to 128 adjacent rows, as their extra work.
//
// A team thus has at most two work items, and the kernels overlap the test for the second with the first's loads, so
// this is not a `TileScheduler` loop. `Table` has `get_raw_size(row)` and `get_range(row)`.
#pragma once

#include "core/divisor.hpp"
#include "primitives/collectives.hpp"

namespace winnow::detail {

/// Slice `index` of `count` equal slices of a row's segment.
struct SegmentSlice {
  int row = 0;
  int index = 0;
  int count = 0;

  WINNOW_INLINE explicit operator bool() const { return index < count; }

  [[nodiscard]] WINNOW_INLINE Interval get_range(int size) const {
    if (count == 1) return {0, size};
    const int slice_size = round_up(ceil_div(size, count), 32);
    const auto first = static_cast<int>(min<std::int64_t>(std::int64_t{slice_size} * index, size));
    return {first, min(slice_size, size - first)};
  }
};

class SegmentScheduler {
 public:
  /// A segment of more than `max_size` entries is long. Its slices have about `min_slice_size` entries or more.
  SegmentScheduler(int rows, int row_teams, int max_size, int min_slice_size)
      : rows_(rows),
        row_teams_(row_teams),
        group_rows_(rows == 0 ? 1 : ceil_div(rows, ceil_div(rows, max_group_rows))),
        max_size_(max_size),
        min_slice_size_(min_slice_size) {}

  [[nodiscard]] WINNOW_INLINE std::int64_t get_team_count() const { return std::int64_t{rows_} * row_teams_.value(); }
  [[nodiscard]] WINNOW_INLINE bool is_long(int size) const { return size > max_size_; }

  /// Returns the slice of its own row's segment that a team takes, unless that segment is long.
  [[nodiscard]] WINNOW_INLINE SegmentSlice get_first_work(int team) const {
    return {row_teams_.quotient(team), row_teams_.remainder(team), row_teams_.value()};
  }

  /// True in some thread of the team if it may have extra work. It has no branch, so its loads overlap later ones.
  template <class Team, class Table>
  [[nodiscard]] WINNOW_INLINE bool may_have_extra_work(const Team& team, const Table& table) const {
    if (!Team::is_simt) return false;
    const auto [first, rows] = get_row_group(team.league_rank());
    bool has_long = false;
    WINNOW_UNROLL
    for (int i = 0; i < max_group_rows; i += Team::size) {
      const int row = first + min(i + team.rank(), rows - 1);
      has_long |= table.get_raw_size(row) > static_cast<std::uint32_t>(max_size_);
    }
    return has_long;
  }

  /// Returns the slice of a long segment that such a team also takes, if any. Every warp computes it.
  template <class Team, class Table>
  [[nodiscard]] WINNOW_INLINE SegmentSlice get_extra_work(const Team& team, const Table& table) const {
    constexpr int iterations = max_group_rows / 32;
    const auto [first, rows] = get_row_group(team.league_rank());
    int sizes[iterations];
    WINNOW_UNROLL
    for (int i = 0; i < iterations; ++i) sizes[i] = table.get_range(first + min(32 * i + team.lane(), rows - 1)).count;
    int ordinals[iterations];  // Among the long ones, or -1.
    int long_count = 0;
    WINNOW_UNROLL
    for (int i = 0; i < iterations; ++i) {
      const bool is_long_row = 32 * i + team.lane() < rows && sizes[i] > max_size_;
      const std::uint32_t lanes = team.ballot(is_long_row);
      ordinals[i] = is_long_row ? long_count + count_bits(lanes & ((1U << team.lane()) - 1)) : -1;
      long_count += count_bits(lanes);
    }
    if (long_count == 0) return {};

    // The teams are assigned to the long segments round-robin.
    const int rank = team.league_rank() - first * row_teams_.value();
    const int teams = ceil_div(rows * row_teams_.value() - rank % long_count, long_count);
    SegmentSlice slice;
    WINNOW_UNROLL
    for (int i = 0; i < iterations; ++i) {
      const int lane = find_highest_bit(team.ballot(ordinals[i] == rank % long_count));
      if (lane < 0) continue;
      slice = {first + 32 * i + lane, rank / long_count,
               min(teams, ceil_div(team.shuffle(sizes[i], lane), min_slice_size_))};
    }
    return slice;
  }

 private:
  static constexpr int max_group_rows = 128;

  [[nodiscard]] WINNOW_INLINE Interval get_row_group(int team) const {
    const int first = group_rows_.quotient(get_first_work(team).row) * group_rows_.value();
    return {first, min(group_rows_.value(), rows_ - first)};
  }

  int rows_;
  Divisor row_teams_;
  Divisor group_rows_;  // The rows that share their teams.
  int max_size_;
  int min_slice_size_;
};

}  // namespace winnow::detail
