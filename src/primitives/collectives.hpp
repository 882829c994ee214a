// Reductions, scans and searches of integers over a warp, a team or a cluster.
#pragma once

#include <cstdint>

#include "core/arena.hpp"
#include "launch/team.hpp"

namespace winnow::detail {

/// The group of threads that a collective spans.
enum class Scope { team, cluster };

/// Calls `visit(i)` for each i below `count`, round-robin over the team's threads. Such loops are short, so unrolling
/// would cost more instructions than it saves.
template <class Team, class Visit>
WINNOW_INLINE void for_each_strided(const Team& team, int count, Visit visit) {
  WINNOW_UNROLL_BY(1)
  for (int i = team.rank(); i < count; i += Team::size) visit(i);
}

/// Calls `use(i, load(i))` for i in [`first`, `end`) with stride `Stride`, with `InFlight` loads outstanding.
template <int InFlight, int Stride, class Index, class Load, class Use>
WINNOW_INLINE void for_each_loaded(Index first, Index end, Load load, Use use) {
  if constexpr (Stride == 1) {
    // An out-of-order core overlaps the loads itself.
    for (; first < end; ++first) use(first, load(first));
  }
  WINNOW_UNROLL_BY(1)
  for (; first < end; first += InFlight * Stride) {
    decltype(load(first)) loaded[InFlight];
    WINNOW_UNROLL
    for (int n = 0; n < InFlight; ++n) loaded[n] = load(min<Index>(first + n * Stride, end - 1));
    WINNOW_UNROLL
    for (int n = 0; n < InFlight; ++n) {
      if (first + n * Stride < end) use(first + n * Stride, loaded[n]);
    }
  }
}

/// `Team::warp_reduce`, with `redux.sync` for the types that have it.
template <class Team, class T, class Combine>
WINNOW_INLINE T warp_all_reduce(const Team& team, T value, Combine combine) {
  return team.warp_reduce(value, combine);
}

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
template <class Team>
WINNOW_INLINE std::uint32_t warp_all_reduce(const Team& /*team*/, std::uint32_t value, Sum /*combine*/) {
  return __reduce_add_sync(~0U, value);
}

template <class Team>
WINNOW_INLINE std::uint32_t warp_all_reduce(const Team& /*team*/, std::uint32_t value, Max /*combine*/) {
  return __reduce_max_sync(~0U, value);
}

template <class Team>
WINNOW_INLINE std::uint64_t warp_all_reduce(const Team& /*team*/, std::uint64_t value, Sum /*combine*/) {
  const auto low = static_cast<std::uint32_t>(value);
  return (std::uint64_t{__reduce_add_sync(~0U, static_cast<std::uint32_t>(value >> 32))} << 32) +
         (std::uint64_t{__reduce_add_sync(~0U, low >> 16)} << 16) + __reduce_add_sync(~0U, low & 0xFFFF);
}
#endif

/// Returns the inclusive prefix sum over the lanes of a warp.
template <class Team, class T>
WINNOW_INLINE T warp_inclusive_sum(const Team& team, T value) {
  WINNOW_UNROLL
  for (int distance = 1; distance < Team::warp_size; distance *= 2) {
    const T earlier = team.shuffle_up(value, distance);
    if (team.lane() >= distance) value += earlier;
  }
  return value;
}

/// A 32-way search by one warp. Returns the first i below `count` for which the monotonic `predicate` is true, or
/// `count`, which is at most 1024.
template <class Team, class Predicate>
WINNOW_INLINE int warp_search(const Team& team, int count, Predicate predicate) {
  constexpr int ways = 32;
  constexpr int stride = ways + 1;  // Odd, so that the lanes read different banks.
  const auto count_false = [&](int first, int probe_stride) {
    int false_count = 0;
    for (int round = 0; round < ways; round += Team::warp_size) {
      const int last = first + (round + team.lane() + 1) * probe_stride - 1;
      false_count += count_bits(team.ballot(!predicate(min(last, count - 1)) && last < count));
    }
    return false_count;
  };
  if (count <= 2 * ways) return count_false(0, 1) + count_false(ways, 1);  // The two probes are independent.
  const int first = stride * count_false(0, stride);
  return first + count_false(first, 1);
}

/// Sets `sums[i]` to `term(0) + ... + term(i)` for i below `count`. Each thread scans `Items` adjacent terms, and
/// `exclusive_sum(total)` returns the sum of the totals of the threads before it.
template <int Items, class T, class Term, class ExclusiveSum>
WINNOW_INLINE void scan_blocked(int rank, int count, T* sums, Term term, ExclusiveSum exclusive_sum) {
  T thread_sums[Items];
  T total = 0;
  WINNOW_UNROLL
  for (int i = 0; i < Items; ++i) thread_sums[i] = total += rank * Items + i < count ? term(rank * Items + i) : 0;
  const T before = exclusive_sum(total);
  WINNOW_UNROLL
  for (int i = 0; i < Items; ++i) {
    if (rank * Items + i < count) sums[rank * Items + i] = before + thread_sums[i];
  }
}

/// An inclusive scan by one warp, for a `count` up to `Capacity`.
template <int Capacity, class Team, class T, class Term>
WINNOW_INLINE void warp_scan(const Team& team, int count, T* sums, Term term) {
  if constexpr (Team::is_simt) {
    scan_blocked<Capacity / Team::warp_size>(team.lane(), count, sums, term,
                                             [&](T total) { return warp_inclusive_sum(team, total) - total; });
    team.warp_barrier();
  } else {
    T total = 0;
    for (int i = 0; i < count; ++i) sums[i] = total += term(i);
  }
}

template <class T>
struct TeamSums {
  T before;  // Of the preceding threads.
  T total;
};

/// A barrier. `slots` has an element for each warp, and may be reused after the next barrier.
template <class Team, class T>
WINNOW_INLINE TeamSums<T> scan_team(const Team& team, T value, T* slots) {
  const T inclusive = warp_inclusive_sum(team, value);
  if (team.lane() == Team::warp_size - 1) slots[team.warp()] = inclusive;
  team.barrier();
  const T term = team.lane() < Team::warps ? slots[team.lane()] : 0;
  return {inclusive - value + warp_all_reduce(team, team.lane() < team.warp() ? term : 0, Sum{}),
          warp_all_reduce(team, term, Sum{})};
}

/// A cluster barrier that orders each team's writes to its own scratch, and is faster if the cluster is one team.
template <class Team>
WINNOW_INLINE void synchronize_cluster(const Team& team) {
  team.cluster_size() > 1 ? team.cluster_sync_scratch() : team.barrier();
}

inline constexpr int collective_scratch_bytes = 2048;

/// Team and cluster collectives. Each is also a barrier. Consecutive calls need no other barrier between them, since
/// their scratch is double-buffered.
template <class Team>
class Collectives {
 public:
  static constexpr int slot_bytes = collective_scratch_bytes / 4;

  WINNOW_INLINE Collectives(const Team& team, std::byte* memory) : team(team), memory_(memory) {}

  /// `T{}` must be the identity of `combine`. After a cluster reduction, the teams must synchronize again before any
  /// exits.
  template <Scope Level = Scope::team, class T, class Combine>
  WINNOW_INLINE T reduce(T value, Combine combine) {
    value = warp_all_reduce(team, value, combine);
    if constexpr (Team::warps == 1) return value;
    T* slots = get_next_slots<T, Team::warps>();
    if (team.lane() == 0) slots[team.warp()] = value;
    team.barrier();
    value = warp_all_reduce(team, team.lane() < Team::warps ? slots[team.lane()] : T{}, combine);
    if (Level == Scope::team || team.cluster_size() == 1) return value;

    // A separate slot, since another team may read it while this one is several team collectives ahead.
    T* team_result = reinterpret_cast<T*>(memory_ + (2 + (cluster_buffer_index_ ^= 1)) * slot_bytes);
    if (team.rank() == 0) *team_result = value;
    team.cluster_sync_scratch();
    return broadcast_from_first_warp([&] {
      const T term = team.lane() < team.cluster_size() ? *team.map_to_team(team_result, team.lane()) : T{};
      return warp_all_reduce(team, term, combine);
    });
  }

  /// An inclusive scan by the whole team. Other threads see the sums after a further barrier.
  template <int Capacity, class T, class Term>
  WINNOW_INLINE void scan(int count, T* sums, Term term) {
    if constexpr (Team::warps > 1) {
      scan_blocked<Capacity / Team::size>(team.rank(), count, sums, term,
                                          [&](T total) { return compute_exclusive_sum(total); });
    } else {
      warp_scan<Capacity>(team, count, sums, term);
    }
  }

  /// Runs `compute` in the first warp, and gives every thread its result.
  template <class Compute>
  WINNOW_INLINE auto broadcast_from_first_warp(Compute compute) {
    if constexpr (Team::warps == 1) return compute();
    auto* slot = get_next_slots<decltype(compute()), 1>();
    if (team.warp() == 0) {
      const auto result = compute();
      if (team.lane() == 0) *slot = result;
    }
    team.barrier();
    return *slot;
  }

  template <class T>
  WINNOW_INLINE T compute_exclusive_sum(T value) {
    return scan_team(team, value, get_next_slots<T, Team::warps>()).before;
  }

  const Team& team;

 private:
  template <class T, int Count>
  WINNOW_INLINE T* get_next_slots() {
    static_assert(Count * sizeof(T) <= slot_bytes);
    return reinterpret_cast<T*>(memory_ + (buffer_index_ ^= 1) * slot_bytes);
  }

  std::byte* memory_;
  int buffer_index_ = 0;
  int cluster_buffer_index_ = 0;
};

}  // namespace winnow::detail
