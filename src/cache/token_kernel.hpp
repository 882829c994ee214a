// The kernel of the ops that copy a batch's new tokens into or out of a paged cache. A token has several work items,
// each of which one warp processes. An `Operation` has these members:
//   Target target(TokenPosition&)          resolves a token's destination, or sets a fault. It has no side effects.
//   void fetch(token, item)                prefetches an item's input on a GPU.
//   Fault move(team, target, token, item)  a warp collective. It returns the fault that this lane found in the values.
#pragma once

#include "cache/batch.hpp"
#include "core/divisor.hpp"
#include "launch/launch.hpp"
#include "primitives/async_copy.hpp"
#include "primitives/collectives.hpp"

namespace winnow::detail {

/// Prefetches `count` elements from an index on, in one thread.
template <int Rank, class... Indices>
WINNOW_INLINE void prefetch_elements(const Strided<std::uint8_t, Rank>& bytes, int count, Indices... indices) {
  const std::uint8_t* first = bytes.at(indices...);
  const std::int64_t size = (count - 1) * bytes.stride[Rank - 1] + 1;  // A single element may have any stride.
  WINNOW_UNROLL_BY(1)
  for (int offset = 0; offset < size; offset += 64) prefetch(first + offset);
}

/// A team processes `team_tokens` consecutive tokens, which share one check of all the offsets. Each thread resolves
/// one token, and then the warps divide the work items.
template <class Operation>
struct TokenKernel {
  static constexpr int threads = 256;

  struct Token {
    typename Operation::Target target;
    Fault fault;
  };

  Operation operation;
  Batch batch;
  int team_tokens;
  Divisor token_items;
  FaultSink faults;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    const int first = team.league_rank() * team_tokens;
    const int token_count = min(team_tokens, batch.rows - first);
    const int items = token_count * token_items.value();
    // The last threads prefetch and check the offsets, while the first ones resolve tokens as if those were in order.
    const int reverse_rank = Team::size - 1 - team.rank();
    WINNOW_UNROLL_BY(1)
    for (int item = reverse_rank; Team::is_simt && item < items; item += Team::size) {
      operation.fetch(first + token_items.quotient(item), token_items.remainder(item));
    }
    auto* tokens = reinterpret_cast<Token*>(team.scratch());
    for_each_strided(team, token_count,
                     [&](int i) { tokens[i] = resolve_token(batch.interpolation_search(first + i)); });
    if (team.any(batch.has_disordered_offsets(reverse_rank, Team::size))) [[unlikely]] {
      for_each_strided(team, token_count, [&](int i) { tokens[i] = resolve_token({.fault = Fault::bad_offsets}); });
      team.barrier();
    }

    const int warp_items = ceil_div(items, Team::warps);
    WINNOW_UNROLL_BY(1)
    for (int item = team.warp() * warp_items; item < min((team.warp() + 1) * warp_items, items); ++item) {
      const int i = token_items.quotient(item);
      const Fault fault =
          max(tokens[i].fault, operation.move(team, tokens[i].target, first + i, token_items.remainder(item)));
      if (fault != Fault::none) [[unlikely]] {
        faults.report(first + i, fault);
      }
    }
  }

 private:
  [[nodiscard]] WINNOW_INLINE Token resolve_token(TokenPosition position) const {
    const auto target = operation.target(position);
    return {target, position.fault};
  }
};

struct TokenWork {
  int token_items;
  std::int64_t input_bytes;
};

template <class Exec, class Operation>
void launch_over_tokens(const Call<Exec>& call, const char* label, const Batch& batch, const Status<Exec>& status,
                        const Operation& operation, TokenWork work) {
  // The prefetches of all teams should fit in L2, but a team's work should exceed its check of the offsets.
  const int scanned_sequences = min(batch.sequences, +Batch::max_scanned_sequences);
  const std::int64_t team_bytes = max(16 << 10, (is_simt<Exec> ? 16 : 256) * scanned_sequences);
  const int max_team_tokens =
      clamp(ceil_div(batch.rows, 2 * call.device().sm_count), 1, TokenKernel<Operation>::threads);
  const auto team_tokens = static_cast<int>(clamp<std::int64_t>(team_bytes / work.input_bytes, 1, max_team_tokens));
  launch(
      call, label, {ceil_div(batch.rows, team_tokens), team_tokens * sizeof(typename TokenKernel<Operation>::Token)},
      TokenKernel<Operation>{operation, batch, team_tokens, Divisor(work.token_items), call.start(status, batch.rows)});
}

}  // namespace winnow::detail
