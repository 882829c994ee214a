#pragma once

#include "primitives/atomics.hpp"
#include "top_k/radix_binning.hpp"

namespace winnow::detail {

/// Key-index pairs in a team's scratch, in any order. It is a source (radix_select.hpp).
struct PairList {
  KeyIndex* pairs;
  int size;

  template <class Team, class Visit>
  WINNOW_INLINE void for_each(const Team& team, Visit visit) const {
    for_each_loaded<4, Team::size>(
        team.rank(), size, [&](int i) { return pairs[i]; }, [&](int /*i*/, KeyIndex pair) { visit(pair); });
  }

  /// Calls `visit(pairs)` with arrays, which it pads with zeros.
  template <class Team, class Visit>
  WINNOW_INLINE void for_each_array(const Team& team, Visit visit) const {
    constexpr int depth = Team::is_simt ? 4 : 1;
    WINNOW_UNROLL_BY(1)
    for (int first = team.rank(); first < size; first += depth * Team::size) {
      KeyIndex loaded[depth];
      WINNOW_UNROLL
      for (int n = 0; n < depth; ++n) loaded[n] = first + n * Team::size < size ? pairs[first + n * Team::size] : 0;
      visit(loaded);
    }
  }

  /// Calls `visit(pair)` for the pairs in `range`, which are few.
  template <class Team, class Visit>
  WINNOW_INLINE void for_each_in(const Team& team, PairRange range, Visit visit) const {
    for_each_array(team, [&](const auto& loaded) {
      bool has_match = false;
      WINNOW_UNROLL
      for (const KeyIndex pair : loaded)
        has_match |= get_key(pair) - get_key(range.low) <= get_key(range.high) - get_key(range.low);
      if (!has_match) return;
      WINNOW_UNROLL
      for (const KeyIndex pair : loaded) {
        if (range.contains(pair)) visit(pair);
      }
    });
  }
};

/// An append buffer that a team's threads share. Pairs past `capacity` are counted and dropped.
struct CandidateBuffer {
  KeyIndex* pairs;
  int capacity;
  std::uint32_t* append_count;  // Starts at zero.

  /// Returns the first of `count` consecutive slots, or -1 if they exceed `capacity`.
  [[nodiscard]] WINNOW_INLINE int reserve(int count) const {
    const int first = static_cast<int>(team_fetch_add(*append_count, count));
    return first + count <= capacity ? first : -1;
  }

  WINNOW_INLINE void append_if_at_least(KeyIndex threshold, KeyIndex pair) const {
    if (pair < threshold || get_key(pair) > infinity_key) return;
    if (const int slot = reserve(1); slot >= 0) pairs[slot] = pair;
  }

  /// Call these two after a barrier.
  [[nodiscard]] WINNOW_INLINE bool has_overflowed() const { return static_cast<int>(*append_count) > capacity; }
  [[nodiscard]] WINNOW_INLINE PairList get_list() const {
    return {pairs, min(static_cast<int>(*append_count), capacity)};
  }
};

/// Calls `store(i, pair)` for the concatenated buffers of the cluster's teams; warp w reads team w's. Returns the
/// number of pairs, or -1 if it exceeds `local.capacity`.
template <class Team, class Store>
WINNOW_INLINE int gather_cluster_candidates(const Team& team, const CandidateBuffer& local, Store store) {
  const std::uint32_t size = team.lane() < team.cluster_size() ? *team.map_to_team(local.append_count, team.lane()) : 0;
  const int total = static_cast<int>(warp_all_reduce(team, size, Sum{}));
  if (total > local.capacity) return -1;
  const int peer = team.warp();
  if (peer >= team.cluster_size()) return total;
  const KeyIndex* source = team.map_to_team(local.pairs, peer);
  const auto before = static_cast<int>(warp_all_reduce(team, team.lane() < peer ? size : 0, Sum{}));
  for_each_loaded<4, Team::warp_size>(
      team.lane(), static_cast<int>(team.shuffle(size, peer)), [&](int i) { return source[i]; },
      [&](int i, KeyIndex pair) { store(before + i, pair); });
  return total;
}

}  // namespace winnow::detail
