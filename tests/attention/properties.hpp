// Checks every member of a mask against brute force over its `mask`, in the mask's memory space.
#pragma once

#include <winnow/masks.hpp>

namespace winnow::test {

/// The first member that disagrees with `mask`.
enum class Violation {
  nothing,
  vector_mask,
  status,
  start_column,
  start_column_alignment,
  total_iters,
  last_masked_set_end,
  masked_set_ends,
  nonfull_sets,
  mask_strategies,
  mask_bits,
  sliding_window_size,
  apply_log2e_after_mask,
  check_mask_during_decoding,
};

inline constexpr int probed_heads = 2;

/// One row of tiles of one sequence.
template <class M, int BM, int BN, int Page>
struct TileRowCheck {
  const M& mask;
  int seq;
  int row;
  int keys;
  bool exact;  // The mask returns `partial` only for mixed tiles.

  KOKKOS_FUNCTION Violation run() const {
    const Violation violation = check_scores();
    return violation != Violation::nothing ? violation : check_iteration();
  }

 private:
  KOKKOS_FUNCTION float bias(int head, int q, int k) const { return mask.mask({seq, head, q, k}, 0.0F); }

  KOKKOS_FUNCTION TileMaskStatus true_status(int column, int columns) const {
    bool shows = false;
    bool changes = false;
    for (int i = 0; i < probed_heads * BM * columns; ++i) {
      const float added = bias(i % probed_heads, row + i / probed_heads % BM, column + i / probed_heads / BM);
      shows |= added != hidden_score;
      changes |= added != 0;
    }
    return !shows ? TileMaskStatus::full : (changes ? TileMaskStatus::partial : TileMaskStatus::no_mask);
  }

  KOKKOS_FUNCTION Violation check_scores() const {
    for (int k = 0; k < keys; ++k) {
      const float added = bias(1, row, k);
      const auto pair = mask.mask({seq, 1, row, k}, Kokkos::Array<float, 2>{{0, 3}});
      if (pair[0] != added || pair[1] != mask.mask({seq, 1, row, k + 1}, 3.0F)) return Violation::vector_mask;
      if (!M::apply_log2e_after_mask && added != 0 && added != hidden_score) return Violation::apply_log2e_after_mask;
      if (!M::check_mask_during_decoding && k <= row && added != 0) return Violation::check_mask_during_decoding;
      const int window = mask.sliding_window_size();
      if (window != 0 && added != hidden_score && row - k >= window) return Violation::sliding_window_size;
    }
    for (int column = 0; column < keys + BN; column += BN - 3) {
      const TileMaskStatus said = mask.status(seq, {row, column}, {BM, BN});
      if ((exact || said != TileMaskStatus::partial) && said != true_status(column, BN)) return Violation::status;
    }
    return Violation::nothing;
  }

  KOKKOS_FUNCTION Violation check_iteration() const {
    const int start = mask.template start_column<BM, BN, Page>(seq, row);
    const int alignment = M::template start_column_alignment<BM, BN, Page>();
    if (start % alignment != 0 || (alignment != BN && alignment != Page)) return Violation::start_column_alignment;
    if (start < 0 || true_status(0, start < keys ? start : keys) != TileMaskStatus::full)
      return Violation::start_column;
    const int end = mask.template last_masked_set_end<BM, BN, Page>(seq, row, keys);
    const int past = start + end * BN;
    if ((end > 0 && past - BN >= keys) || true_status(past, keys - past) != TileMaskStatus::full) {
      return Violation::last_masked_set_end;
    }

    const auto ends = mask.template masked_set_ends<BM, BN, Page>(seq, row, keys);
    const auto statuses = M::template nonfull_sets<BM, BN>();
    const auto strategies = M::template mask_strategies<BM, BN>();
    const int runs = M::count_nonfull_sets(BM, BN);
    if (static_cast<int>(ends.size()) != runs || ends[runs - 1] != end) return Violation::masked_set_ends;
    int visited = 0;
    for (int run = 0, tile = 0; run < runs; ++run) {
      if (ends[run] < tile) return Violation::masked_set_ends;
      for (; tile < ends[run]; ++tile) {
        const int column = start + tile * BN;
        const TileMaskStatus own = mask.status(seq, {row, column}, {BM, BN});
        const TileMaskStatus said = statuses[run] == TileMaskStatus::unknown ? own : statuses[run];
        if (statuses[run] == TileMaskStatus::full) return Violation::nonfull_sets;
        if (said != TileMaskStatus::partial && said != true_status(column, BN)) return Violation::nonfull_sets;
        if (said == TileMaskStatus::full) continue;
        ++visited;
        const Violation violation = check_strategy(column, strategies[run]);
        if (violation != Violation::nothing) return violation;
      }
    }
    return visited == mask.template total_iters<BM, BN, Page>(seq, row, keys) ? Violation::nothing
                                                                              : Violation::total_iters;
  }

  /// A kernel that follows the strategy exactly must get the masked scores, and nothing past the end.
  KOKKOS_FUNCTION Violation check_strategy(int column, MaskStrategy strategy) const {
    for (int i = 0; i < BM * BN; ++i) {
      const int q = row + i / BN;
      const int k = column + i % BN;
      const float expected = k < keys ? bias(0, q, k) : hidden_score;
      float actual = has(strategy, MaskStrategy::computed) ? bias(0, q, k) : 0;
      if (has(strategy, MaskStrategy::out_of_bounds) && M::mask_out_of_bound && k >= keys) actual = hidden_score;
      const bool by_bits = has(strategy, MaskStrategy::bitmask);
      if (by_bits && (mask.mask_bits(seq, q, k - i % BN % 32, keys) >> (i % BN % 32) & 1) == 0) actual = hidden_score;
      if (actual != expected) return by_bits ? Violation::mask_bits : Violation::mask_strategies;
    }
    return Violation::nothing;
  }
};

}  // namespace winnow::test
