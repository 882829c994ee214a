// Applies `KeyBits` to a consumer warp's scores. A tile's words are loaded while its Q K^T runs.
#pragma once

#include "attention/dense/sm90/shared.hpp"
#include "gemm/warp_tile.hpp"

namespace winnow::detail::sm90::masked {

class KeyBitMask {
  using Scores = MmaWarpTile<KeyBits::tile_keys>;

 public:
  /// A block's rows are the tokens of one head. Those past its last token are fully masked.
  WINNOW_DEVICE void start_item(const KeyBits& bits, const WorkItem& item, int warp, int lane) {
    const int row = 16 * warp + Scores::row_of(lane, 0);
    word_index_ = (item.block.first_token + row) * bits.row_words + item.column / 32 + lane % 4;
    remaining_tokens_ = item.block.tokens - row;
  }

  WINNOW_DEVICE void load_next_tile(const KeyBits& bits) {
#pragma unroll
    for (int r = 0; r < Scores::thread_rows; ++r)
      words_[r] = 8 * r < remaining_tokens_ ? bits.words[word_index_ + 8 * r * bits.row_words] : 0;
    word_index_ += KeyBits::tile_words;
  }

  WINNOW_DEVICE void apply(Scores& scores) const {
    if (!make_warp_uniform((words_[0] & words_[1]) != ~0U)) return;
#pragma unroll
    for (int r = 0; r < Scores::thread_rows; ++r) {
#pragma unroll
      for (int bit = 0; bit < 32; ++bit) {
        float& score = scores[bit / 2 * 4 + 2 * r + bit % 2];
        score = (words_[r] & 1U << bit) != 0 ? score : -infinity;
      }
    }
  }

 private:
  int word_index_ = 0;
  int remaining_tokens_ = 0;  // Of the block, from this lane's first row on.
  std::uint32_t words_[Scores::thread_rows] = {};
};

}  // namespace winnow::detail::sm90::masked
