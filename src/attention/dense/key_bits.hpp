// A bit for each query and key, in the order in which the lanes of an MMA accumulator hold the scores.
#pragma once

#include <cstdint>

#include "core/arithmetic.hpp"

namespace winnow::detail {

/// A row has four words for each tile of 128 keys, one for each lane of a quad. A set bit unmasks its key.
struct KeyBits {
  static constexpr int tile_keys = 128;
  static constexpr int tile_words = tile_keys / 32;

  std::uint32_t* words = nullptr;  // [token][row_words], fewer than 2^31 in all.
  int row_words = 0;

  WINNOW_INLINE explicit operator bool() const { return words != nullptr; }

  WINNOW_INLINE static int count_words(int key_count) { return ceil_div(key_count, +tile_keys) * tile_words; }

  /// Returns the index of a key's bit in its row.
  WINNOW_INLINE static unsigned get_bit_index(unsigned key) {
    return key / tile_keys * tile_keys + key / 2 % 4 * 32 + key % tile_keys / 8 * 2 + key % 2;
  }
};

}  // namespace winnow::detail
