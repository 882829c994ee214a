// The new tokens of `compress_tokens`, and the kernel that saves them in the ring. It follows `CompressKernel`, which
// may read the slots that it overwrites.
#pragma once

#include "cache/batch.hpp"
#include "cache/token_pooling.hpp"
#include "primitives/async_copy.hpp"

namespace winnow::detail {

struct CompressorTokens : PoolingInputs<true> {
  static constexpr int max_team_tokens = 4;
  /// Of `for_each_token`, at the start of the scratch.
  static constexpr std::size_t location_bytes = max_team_tokens * sizeof(TokenPosition);

  Batch batch;
  int team_tokens = 1;

  /// `token` is the row of `location`.
  [[nodiscard]] WINNOW_INLINE SequenceRows get_sequence_rows(int token, const TokenPosition& location) const {
    const int cached = batch.lengths(location.sequence);
    return {location.sequence, cached, token - (location.position - cached)};
  }

  /// Calls `visit(token, location)` for each of the team's tokens, which its warps locate in parallel.
  template <class Team, class Visit>
  WINNOW_INLINE void for_each_token(const Team& team, const Visit& visit) const {
    auto* locations = reinterpret_cast<TokenPosition*>(team.scratch());
    const int first = team.league_rank() * team_tokens;
    const int count = min(team_tokens, batch.rows - first);
    WINNOW_UNROLL_BY(1)
    for (int i = team.warp(); i < count; i += Team::warps) {
      const TokenPosition location = batch.locate(team, first + i);
      if (team.lane() == 0) locations[i] = location;
    }
    team.barrier();
    WINNOW_UNROLL_BY(1)
    for (int i = 0; i < count; ++i) visit(first + i, TokenPosition(locations[i]));
  }
};

/// Only its stores wait for `CompressKernel`, which releases it after all earlier work is complete.
struct SaveTokensKernel : CompressorTokens {
  static constexpr int threads = 256;
  static constexpr bool waits_for_primary_kernel = true;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    for_each_token(team, [&](int token, const TokenPosition& location) {
      if (!location) return;
      const SequenceRows rows = get_sequence_rows(token, location);
      const bool is_first = token == rows.first_row && team.rank() == 0;
      if (is_first) prefetch(ring.get_header(rows.sequence));
      if (location.position >= ring.get_first_stored(rows.cached, location.length)) {
        save_token<pooled_vector_size<Team>>(rows, location.position, team.rank(), Team::size,
                                             [&] { team.wait_for_primary_kernel(); });
      }
      if (!is_first) return;
      team.wait_for_primary_kernel();
      ring.update_header(rows.sequence, rows.cached, location.length);
    });
    // Later kernels wait only for this one.
    if (team.league_rank() == 0) team.wait_for_primary_kernel();
  }
};

}  // namespace winnow::detail
