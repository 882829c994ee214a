// The interface between an attention variant and the portable main loop (mainloop.hpp). A `KvSource` describes the work
// of one team: a tile of query rows, the keys and values that they attend to, and the rows of the output.
#pragma once

#include <concepts>

#include "attention/common/epilogue.hpp"

namespace winnow::detail {

struct KvFormat {
  int width;                // Of a query and a key, in elements.
  float logit_scale;        // Multiplies q . k, where k is the stored key.
  float value_scale = 1;    // Multiplies the stored values.
  bool is_fp8 = false;      // Keys and values are E4M3, and otherwise of the source's `Element` type.
  bool is_aligned = false;  // Every input row's address and size is a multiple of 16 bytes.
  int value_width = width;  // Of a value and an output row.
};

/// The addresses of a key and its value. Both are null for an invalid key, which is masked and never read.
struct KvRow {
  const void* key = nullptr;
  const void* value = nullptr;
};

/// A source derives from this, and redeclares the members that it changes.
struct KvSourceDefaults {
  static constexpr int max_rows = 32;          // Query rows of one team, up to `mainloop_rows`.
  static constexpr int max_width = 256;        // Wider rows take several passes.
  static constexpr int tile_keys = 32;         // A multiple of 16.
  static constexpr int rescale_threshold = 1;  // Of `TileSoftmax`.
  static constexpr bool adds_bias = false;     // Then a score at or below `hiding_bias` is masked.

  /// Is called with each column block of the output before it is normalized.
  template <class Tile, class Factors>
  WINNOW_INLINE void check_output(Tile& /*accumulator*/, const Factors& /*inverse_sums*/) const {}
};

/// Keys by index, such as a paged range, a list of indices or a list of blocks. One thread calls `find_row(key)` for
/// each key below `get_key_count()`, rounded up to a multiple of `tile_keys`. Every query row attends to every valid
/// key.
template <class Source>
concept IndexedKeys = requires(const Source source, int key) {
  { source.get_key_count() } -> std::same_as<int>;
  { source.find_row(key) } -> std::same_as<KvRow>;
};

/// Keys by tile, for a source with a mask. Every thread calls `for_each_tile(visit)`, which calls `visit(tile)` for
/// each tile that is not fully masked. Its type `Tile` has `find_row(key)` for `key` below `tile_keys`, and
/// `mask(scores)`, which sets the masked scores of the calling warp's tile to -inf, those of invalid keys included.
template <class Source>
concept TiledKeys = requires { typename Source::Tile; };

/// `Element` is the type of the queries, bfloat16 or float16. `find_query(row)` is null for a row that pads the tile.
/// Row 0 is valid, and so is the first row of each warp that has any.
template <class Source>
concept KvSource = std::derived_from<Source, KvSourceDefaults> && requires(const Source source, int row) {
  typename Source::Element;
  { source.get_format() } -> std::same_as<KvFormat>;
  { source.find_query(row) } -> std::convertible_to<const void*>;
  { source.get_output() } -> std::same_as<const AttentionOutput&>;
  { source.get_output_index(row) } -> std::same_as<OutputIndex>;
} && (IndexedKeys<Source> || TiledKeys<Source>);

}  // namespace winnow::detail
