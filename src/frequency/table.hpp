// The kernels' view of a frequency table.
#pragma once

#include <winnow/frequency.hpp>

#include "core/call.hpp"

#include "primitives/collectives.hpp"

namespace winnow::detail {

inline constexpr std::int32_t padding_token = -1;
/// Keeps a strided loop's index past the end of a segment within an int.
inline constexpr std::int64_t max_table_entries = int32_max - (1 << 16);

/// A thread's loads in flight where one team reads a whole segment.
template <class Team>
inline constexpr int segment_depth = Team::size == 32 ? 8 : 2;

struct TokenCount {
  std::int32_t token;
  std::int32_t count;
};

/// One sequence's entries.
struct Segment {
  Strided<std::int32_t, 2> entries;
  int size = 0;
  bool is_valid = true;  // If not, it is empty.

  [[nodiscard]] WINNOW_INLINE std::int32_t& token(int i) const { return entries(i, 0); }
  [[nodiscard]] WINNOW_INLINE std::int32_t& count(int i) const { return entries(i, 1); }
  [[nodiscard]] WINNOW_INLINE TokenCount load_entry(int i) const { return {token(i), count(i)}; }

  /// Calls `visit(token, count)` for the entries with a positive count, divided among the team's threads.
  template <int Depth, class Team, class Visit>
  WINNOW_INLINE void for_each_entry(const Team& team, Visit visit) const {
    for_each_loaded<Depth, Team::size>(
        team.rank(), size, [&](int i) { return load_entry(i); },
        [&](int /*i*/, TokenCount loaded) {
          if (loaded.count > 0) visit(loaded.token, loaded.count);
        });
  }

  /// Returns the entry in `range` that should count `new_token`, encoded as a score for a maximum reduction: a match
  /// ranks above all padding, a lower index above a higher, and 0 is none. `Depth` is the loads in flight per thread.
  template <int Depth, class Team>
  WINNOW_INLINE std::uint32_t find_entry(Collectives<Team>& collectives, std::int32_t new_token, Interval range) const {
    std::uint32_t score = 0;
    for_each_loaded<Depth, Team::size>(
        range.first + collectives.team.rank(), range.first + range.count, [&](int i) { return token(i); },
        [&](int i, std::int32_t loaded) {
          // On the host a predicted branch is faster than a chain of conditional moves.
          if (!Team::is_simt && loaded != new_token && loaded != padding_token) [[likely]] {
            return;
          }
          if (loaded == new_token) score = max(score, max_match_score - i);
          if (loaded == padding_token) score = max(score, max_padding_score - i);
        });
    return collectives.reduce(score, Max{});
  }

  /// Counts the token in the entry with this `score`, or returns false if there is none. One thread calls it.
  [[nodiscard]] WINNOW_INLINE bool increment_entry(std::uint32_t score, std::int32_t new_token) const {
    if (score > max_padding_score) {
      // An atomic does not wait for the old value.
      Kokkos::atomic_add(&count(static_cast<int>(max_match_score - score)), 1);
    } else if (score != 0) {
      token(static_cast<int>(max_padding_score - score)) = new_token;
      count(static_cast<int>(max_padding_score - score)) = 1;
    }
    return score != 0;
  }

 private:
  static constexpr std::uint32_t max_match_score = ~0U;
  static constexpr std::uint32_t max_padding_score = ~0U >> 1;
};

struct Table {
  Strided<std::int32_t, 2> data;
  Strided<const std::uint32_t, 1> offsets;
  std::uint32_t entries = 0;

  WINNOW_INLINE explicit operator bool() const { return static_cast<bool>(offsets); }

  [[nodiscard]] WINNOW_INLINE std::uint32_t get_raw_size(int row) const { return offsets(row + 1) - offsets(row); }

  /// For a table that is present. The count is -1 if the row's offsets are invalid.
  [[nodiscard]] WINNOW_INLINE Interval get_range(int row) const {
    const std::uint32_t first = offsets(row);
    const std::uint32_t end = offsets(row + 1);
    const bool valid = (first <= end) & (end <= entries);
    return {valid ? static_cast<int>(first) : 0, valid ? static_cast<int>(end - first) : -1};
  }

  [[nodiscard]] WINNOW_INLINE Segment load_segment(int row) const {
    const auto [first, count] = get_range(row);
    Segment result{data, max(count, 0), count >= 0};
    result.entries.data = data.at(first);
    return result;
  }

  /// Empty if the table is absent.
  [[nodiscard]] WINNOW_INLINE Segment get_segment(int row) const { return offsets ? load_segment(row) : Segment{data}; }
};

/// `names` are those of the two arguments, for error messages.
template <class Exec, class Data>
Table validate_table(const Call<Exec>& call, std::array<const char*, 2> names, const Data& data,
                     const OffsetTensor<Exec, 1>& offsets, std::int64_t rows) {
  call.require(data.extent(0) <= max_table_entries, "the number of entries in {} is {}, expected 0 to {}", names[0],
               data.extent(0), max_table_entries);
  call.shape(names[0], data, {data.extent(0), 2});
  call.shape(names[1], offsets, {rows + 1});
  return {strided<std::int32_t>(data), call.template as_int32<std::uint32_t>(offsets),
          static_cast<std::uint32_t>(data.extent(0))};
}

}  // namespace winnow::detail
