// How masked attention is partitioned into blocks of query rows, and the order in which teams take them.
#pragma once

#include "attention/dense/problem.hpp"

namespace winnow::detail {

/// The work tile of one team: `tokens` x `heads` query rows that share a KV head, against one split of its keys.
struct QueryBlock : QueryRange {
  int batch_index;
  int first_head;
  int heads;
  int key_head;
  int split;
};

struct BlockRow {
  int token;
  int head;
};

struct Blocking {
  int head_shift = 0;    // A block packs 2^head_shift heads of each token, so that few tokens still fill it.
  int block_tokens = 0;  // Tokens of one block.
  int group_blocks = 0;  // Head blocks of one KV head.
  int query_blocks = 0;  // Token blocks of one batch index.
  int split_count = 1;
  int head_splits = 0;                 // Batch indices x head blocks x splits.
  int swizzle_size = 1;                // Head splits that run together, so that their keys stay in L2.
  QueryRange* query_ranges = nullptr;  // By query block, for ragged input.

  [[nodiscard]] WINNOW_INLINE int get_block_count() const { return head_splits * query_blocks; }

  [[nodiscard]] WINNOW_INLINE BlockRow get_row(int row) const {
    return {row >> head_shift, row & ((1 << head_shift) - 1)};
  }

  /// Within a swizzle group the last tokens come first, since they take longest under a causal mask. `cluster_size`
  /// query blocks, which divides their number, have consecutive indices.
  [[nodiscard]] WINNOW_INLINE QueryBlock get_block(const MaskedAttention& attention, unsigned index,
                                                   unsigned cluster_size = 1) const {
    const unsigned first_head_split = index / (swizzle_size * query_blocks) * swizzle_size;
    const unsigned within = (index - first_head_split * query_blocks) / cluster_size;
    const unsigned width = min<unsigned>(swizzle_size, head_splits - first_head_split);
    const int query_block = query_blocks - 1 - static_cast<int>(within / width * cluster_size + index % cluster_size);

    unsigned head_split = first_head_split + within % width;
    const int head = pop_digit(head_split, group_blocks) << head_shift;
    const int split = pop_digit(head_split, split_count);
    const int key_head = pop_digit(head_split, attention.key_heads);
    const int batch_index = static_cast<int>(head_split);
    const int group = attention.heads / attention.key_heads;
    return {query_ranges != nullptr ? query_ranges[query_block] : get_dense_range(attention, batch_index, query_block),
            batch_index,
            key_head * group + head,
            min(group - head, 1 << head_shift),
            key_head,
            split};
  }

  /// Returns rows `first_row` to `first_row + row_count - 1` of a block. `row_count` is a power of two that divides
  /// `first_row`.
  [[nodiscard]] WINNOW_INLINE QueryBlock get_slice(QueryBlock block, int first_row, int row_count) const {
    const auto [token, head] = get_row(first_row);
    block.first_token += token;
    block.position += token;
    block.tokens = head < block.heads ? clamp(block.tokens - token, 0, max(row_count >> head_shift, 1)) : 0;
    block.first_head += head;
    block.heads = min(block.heads - head, row_count);
    return block;
  }

 private:
  [[nodiscard]] WINNOW_INLINE QueryRange get_dense_range(const MaskedAttention& attention, int sequence,
                                                         int query_block) const {
    const Sequences& all = attention.sequences;
    int key_count = all.key_lengths ? all.key_lengths(sequence) : all.key_count;
    if (key_count < 0 || key_count > all.key_count) {
      attention.faults.report(sequence, Fault::index_out_of_range);
      key_count = 0;
    }
    return attention.get_query_range({sequence, 0, all.tokens, 0, 0, key_count}, query_block * block_tokens,
                                     block_tokens);
  }
};

/// Fills `blocking.query_ranges` from the offsets.
template <class Exec>
void launch_query_ranges(const Call<Exec>& call, const MaskedAttention& attention, const Blocking& blocking);

}  // namespace winnow::detail
