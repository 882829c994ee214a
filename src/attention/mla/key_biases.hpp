// A stored mask that adds to the logits or differs by head, as the portable kernel applies it.
#pragma once

#include "attention/mla/keys.hpp"

namespace winnow::detail {

/// For some heads of one token.
struct KeyBiases {
  const StoredMask& stored;
  const SlotRange& range;
  int first_head;
  int heads;

  [[nodiscard]] WINNOW_INLINE float get_bias(int head, int index) const {
    return stored.bias({range.sequence, first_head + head, range.position, index});
  }

  /// Returns -1 if `index` is masked for every head, so that its row is never read. An index out of range is unchanged.
  [[nodiscard]] WINNOW_INLINE int filter_index(int index) const {
    if (index >= range.sequence_length) return index;
    for (int head = 0; head < min(heads, stored.heads); ++head) {
      if (get_bias(head, index) != hidden_score) return index;
    }
    return -1;
  }
};

}  // namespace winnow::detail
