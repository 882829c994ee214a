// Ranking of a short list by comparing all pairs.
#pragma once

#include "launch/team.hpp"

namespace winnow::detail {

/// The longest list that is ranked pairwise.
inline constexpr int max_pairwise_count = 128;

/// Calls `visit(i, pair, sum)` in one thread for each of `count` pairs, with the sum of `get_term(pair, j)` for j below
/// `count` rounded up to a multiple of `Lanes * Depth`. `Lanes` lanes share a sum. It ends with a barrier.
template <int Lanes, int Depth, class Team, class Pair, class GetTerm, class Visit>
WINNOW_INLINE void rank_pairwise(const Team& team, int warp, const Pair* pairs, int count, GetTerm get_term,
                                 Visit visit) {
  constexpr int lanes = min(Lanes, +Team::warp_size);
  static_assert(Depth % 2 == 0 || lanes == 1);
  WINNOW_UNROLL_BY(1)
  for (int first = warp * (Team::warp_size / lanes); first < count; first += Team::size / lanes) {
    const int index = first + team.lane() / lanes;
    const Pair pair = pairs[index];
    decltype(get_term(pair, 0)) sums[2] = {};
    int start = 0;
    WINNOW_UNROLL_BY(1)
    do {
      WINNOW_UNROLL
      for (int n = 0; n < Depth; ++n) {
        sums[n % 2] += get_term(pair, start + 2 * (n / 2 * lanes + team.lane() % lanes) + n % 2);
      }
    } while ((start += lanes * Depth) < count);
    const auto sum = team.template warp_reduce<lanes>(sums[0] + sums[1], Sum{});
    if (team.lane() % lanes == 0 && index < count) visit(index, pair, sum);
  }
  team.barrier();
}

}  // namespace winnow::detail
