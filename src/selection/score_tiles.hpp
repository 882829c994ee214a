// The work tiles of the scoring kernels.
#pragma once

#include "scheduler/tile_scheduler.hpp"
#include "selection/scoring.hpp"

namespace winnow::detail {

/// Consecutive tokens of one sequence, against the key tiles [`first_tile`, `end_tile`).
struct ScoreBlock {
  int sequence;
  int row;  // Of the first token.
  int position;
  int tokens;
  int keys;  // Of the last token's candidates.
  int first_tile;
  int end_tile;

  [[nodiscard]] WINNOW_INLINE int get_end_key(int tile_keys) const { return min(end_tile * tile_keys, keys); }
};

/// A pass's scores as a stream-K problem: a group is a sequence, a tile is `block_tokens` of its tokens, and an
/// iteration is `TileKeys` keys. All tiles of a sequence are charged the cost of its longest.
template <int TileKeys>
struct ScoreProblem {
  using Work = ScoreBlock;
  static constexpr int setup_cost = 3;  // Of loading a block's queries, in iterations.

  /// A sequence's tokens in this pass.
  struct Group {
    int row = 0;
    int position = 0;
    int tokens = 0;
    int tile_count = 0;
    int tile_cost = 0;
  };

  const Scoring& scoring;
  const Batch& batch;  // That of `scoring`, or one with a copy of its arrays.
  int block_tokens;

  [[nodiscard]] WINNOW_INLINE int get_first_group() const { return batch.find_first_sequence(scoring.first_row); }
  [[nodiscard]] WINNOW_INLINE int get_end_group() const { return batch.find_end_sequence(scoring.end_row); }

  [[nodiscard]] WINNOW_INLINE Group get_group(int sequence) const {
    const int first = batch.offsets(sequence);
    const int last = batch.offsets(sequence + 1);
    const int cached = batch.lengths(sequence);
    const int row = max(first, scoring.first_row);
    const int end = min(last, scoring.end_row);
    if (batch.get_fault(first, last, cached) != Fault::none || end <= row) return {};
    const int tiles = ceil_div(scoring.candidates.get_key_count(cached + (end - 1 - first)), TileKeys);
    return {row, cached + (row - first), end - row, ceil_div(end - row, block_tokens), tiles + setup_cost};
  }

  WINNOW_INLINE bool make_work(int sequence, const Group& group, int tile, Interval tiles, ScoreBlock& block) const {
    const int first = tile * block_tokens;
    const int tokens = min(block_tokens, group.tokens - first);
    const int keys = scoring.candidates.get_key_count(group.position + first + tokens - 1);
    const int end_tile = min(tiles.first + tiles.count, ceil_div(keys, TileKeys));
    block = {sequence, group.row + first, group.position + first, tokens, keys, tiles.first, end_tile};
    return tiles.first < end_tile;
  }
};

/// Reports an unmapped key to those of a block's tokens that have it as a candidate.
WINNOW_INLINE void report_unmapped(const Scoring& scoring, const ScoreBlock& block, int key) {
  WINNOW_UNROLL_BY(1)
  for (int token = 0; token < block.tokens; ++token) {
    if (key >= scoring.candidates.get_key_count(block.position + token)) continue;
    scoring.faults.report(block.row + token, Fault::unmapped_page);
  }
}

}  // namespace winnow::detail
