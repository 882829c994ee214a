// Counts new tokens by linear search. A team of `Threads` searches a row's segment, or one slice of a long segment, and
// reduces to the best entry, which one thread increments.
#pragma once

#include "frequency/table.hpp"
#include "launch/prefetch_parameters.hpp"
#include "primitives/atomics.hpp"
#include "scheduler/segment_scheduler.hpp"

namespace winnow::detail {

struct TokenIds {
  Strided<std::uint8_t, 2> bytes;  // [B, n], of int32 or int64.
  bool are_int64;
  int per_row;
  Strided<const std::int32_t, 1> accepted;  // If absent, all tokens are accepted.

  WINNOW_INLINE std::int64_t operator()(int row, int i) const {
    const void* token = bytes.at(row, i);
    return are_int64 ? *static_cast<const std::int64_t*>(token) : *static_cast<const std::int32_t*>(token);
  }
};

/// The loads in flight per thread.
inline constexpr int update_depth = 8;

struct Update {
  Table table;
  TokenIds tokens;
  int first_token;  // A launch counts each row's tokens [first_token, end_token): at most one with long segments.
  int end_token;
  SegmentScheduler scheduler;
  std::uint32_t* counters;  // Per row, the maximum score and an arrival counter.
  FaultSink faults;
};

template <int Threads>
struct UpdateKernel : Update {
  static constexpr int threads = Threads;
  static constexpr bool waits_for_primary_kernel = true;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    Collectives collectives(team, team.scratch());
    const SegmentSlice work = scheduler.get_first_work(team.league_rank());
    prefetch_parameters(*this, *reinterpret_cast<int*>(team.scratch() + collective_scratch_bytes));
    team.wait_for_primary_kernel();
    const std::int64_t token = load_first_token(work.row);
    const bool may_have_extra = scheduler.may_have_extra_work(team, table);
    const Row row = load_row(work.row, token);
    if (team.any(may_have_extra)) [[unlikely]] {
      const SegmentSlice slice = scheduler.get_extra_work(team, table);
      if (slice) count_tokens(collectives, load_row(slice.row, load_first_token(slice.row)), slice);
    }
    if (work.index == 0 && !scheduler.is_long(row.segment.size)) count_tokens(collectives, row, {work.row, 0, 1});
  }

 private:
  struct Row {
    std::int64_t token;  // The first.
    int accepted;
    Segment segment;
  };

  [[nodiscard]] WINNOW_INLINE std::int64_t load_first_token(int row) const {
    return first_token < end_token ? tokens(row, first_token) : padding_token;
  }

  [[nodiscard]] WINNOW_INLINE Row load_row(int row, std::int64_t token) const {
    return {token, tokens.accepted ? tokens.accepted(row) : tokens.per_row, table.load_segment(row)};
  }

  template <class Team>
  WINNOW_INLINE void count_tokens(Collectives<Team>& collectives, Row row, const SegmentSlice& slice) const {
    const bool is_leader = collectives.team.rank() == 0;
    const auto report = [&](Fault fault) {
      if (is_leader) faults.report(slice.row, fault);
    };
    if (row.accepted < 0 || row.accepted > tokens.per_row) return report(Fault::bad_setting);
    const Interval entries = slice.get_range(row.segment.size);
    for (int i = first_token; i < min(row.accepted, end_token); ++i) {
      if (i > first_token) {
        row.token = tokens(slice.row, i);
        collectives.team.barrier();  // The previous token may have filled a padding entry.
      }
      const auto token = static_cast<std::int32_t>(row.token);
      if (token < 0 && token == row.token) continue;
      if (!row.segment.is_valid) return report(Fault::bad_offsets);
      if (token != row.token) {
        report(Fault::token_out_of_range);
        continue;
      }
      std::uint32_t score = row.segment.template find_entry<update_depth>(collectives, token, entries);
      if (!is_leader || (slice.count > 1 && !combine_slices(slice, score))) continue;
      if (!row.segment.increment_entry(score, token)) report(Fault::frequency_row_full);
    }
  }

  /// Contributes a slice's `score`. For the last slice to arrive, it stores the maximum in `score` and returns true.
  WINNOW_INLINE bool combine_slices(const SegmentSlice& slice, std::uint32_t& score) const {
    std::uint32_t* max_score = counters + 2 * slice.row;
    Kokkos::atomic_fetch_max(max_score, score);
    if (!is_last_arrival(max_score + 1, slice.count)) return false;
    score = Kokkos::atomic_exchange(max_score, 0U);
    return true;
  }
};

}  // namespace winnow::detail
