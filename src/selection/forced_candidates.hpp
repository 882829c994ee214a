// Sets the scores of each token's first and last candidates to +inf, between a scoring kernel and top-k.
#pragma once

#include "primitives/collectives.hpp"
#include "selection/scoring.hpp"

namespace winnow::detail {

struct ForcedCounts {
  int initial_count;
  int local_count;
};

/// Checks that a selection of `k` candidates can hold the forced ones.
inline ForcedCounts validate_forced_counts(const Checks& checks, int initial_count, int local_count, int k) {
  checks.in_range("initial_count", initial_count, 0, k);
  checks.in_range("local_count", local_count, 0, k - initial_count);
  return {initial_count, local_count};
}

/// A team takes a row of the pass.
struct ForceCandidatesKernel : ForcedCounts {
  static constexpr int threads = 128;

  Candidates candidates;
  Strided<float, 3> scores;
  int first_row;
  int groups;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    const int row = team.league_rank();
    const int count = candidates.get_count(candidates.batch.locate(team, first_row + row));
    for_each_strided(team, min(initial_count + local_count, count), [&](int i) {
      const int candidate = i < initial_count ? i : count - 1 - (i - initial_count);
      for (int group = 0; group < groups; ++group) scores(row, group, candidate) = infinity;
    });
  }
};

}  // namespace winnow::detail
