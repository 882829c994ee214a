// The kernel parameters of masked attention.
#pragma once

#include <winnow/attention.hpp>

#include "attention/common/launch_predicate.hpp"
#include "attention/common/softmax.hpp"
#include "attention/dense/key_bits.hpp"
#include "attention/masks/tile_iteration.hpp"
#include "core/call.hpp"

namespace winnow::detail {

/// Dense input has one batch index per sequence. Ragged input has one for all sequences.
struct Sequences {
  int count = 0;
  int batch_count = 0;
  int tokens = 0;  // Per batch index, as is `key_count`.
  int key_count = 0;
  Strided<const std::int32_t, 1> key_lengths{};
  Strided<const std::uint32_t, 1> cu_q{};
  Strided<const std::uint32_t, 1> cu_k{};

  [[nodiscard]] WINNOW_INLINE bool is_ragged() const { return static_cast<bool>(cu_q); }

  /// Returns a sequence's rows by `offsets`, which describe `total` rows. The count is -1 if they are faulty.
  [[nodiscard]] WINNOW_INLINE static Interval get_span(const Strided<const std::uint32_t, 1>& offsets, int sequence,
                                                       unsigned total) {
    const std::uint32_t first = offsets(sequence) - offsets(0);
    const std::uint32_t last = offsets(sequence + 1) - offsets(0);
    const bool is_valid = first <= last && last <= total && offsets(0) != static_cast<std::uint32_t>(overflow_marker);
    return is_valid ? Interval{static_cast<int>(first), static_cast<int>(last - first)} : Interval{0, -1};
  }
};

/// The widths of multi-head latent attention with expanded heads, whose queries and keys end in a rotary tail.
inline constexpr int expanded_key_width = 192;
inline constexpr int expanded_value_width = 128;

struct MaskedAttention {
  using Rows = Strided<const std::uint16_t, 4>;  // [batch index, token, head, column]

  Rows q;
  Rows k;
  Rows v;
  AttentionOutput output;  // Its first axis is split * batch_count + batch_index.
  Sequences sequences;
  RuntimeMask mask;
  FaultSink faults;
  int heads;
  int key_heads;
  int width;  // Of a query and a key.
  int value_width;
  float scale;
  bool is_float16;
  bool has_start_pos;  // The mask has the caller's start_pos, which also gives the queries' positions.
  /// If present, a kernel whose output is not finite requests a retry, since a masked key may have caused that.
  RetryState* retry = nullptr;

  // Only the sm90 kernel for the expanded widths reads these optional members.
  Rows query_tail{};  // Replaces the columns of `q` from `expanded_value_width` on.
  Rows key_tail{};
  KeyBits key_bits{};  // Masks further keys. It needs one batch index, and as many KV heads as query heads.
  LaunchPredicate predicate{};

  [[nodiscard]] bool has_aligned_inputs() const {
    return (width | value_width) % 8 == 0 && rows_aligned(q, 16) && rows_aligned(k, 16) && rows_aligned(v, 16);
  }

  /// Returns at most `max_count` queries of a sequence, from index `first` on. A faulty sequence has no keys.
  [[nodiscard]] WINNOW_INLINE QueryRange get_query_range(QueryRange sequence_range, int first, int max_count) const {
    int start = sequence_range.key_count - sequence_range.tokens;
    if (has_start_pos) start = mask.stored.start_of(sequence_range.sequence);
    if (start < -max_mask_extent || start > max_mask_extent) {
      faults.report(sequence_range.sequence, Fault::position_out_of_range);
      start = sequence_range.key_count = 0;
    }
    // Keys outside this range are masked for every query, and may hold any bytes.
    const KeyRange visible = mask.reach(sequence_range.sequence, start, int32_max - 1);
    return {sequence_range.sequence,
            sequence_range.first_token + first,
            clamp(sequence_range.tokens - first, 0, max_count),
            start + first,
            sequence_range.first_key,
            min(sequence_range.key_count, visible.last),
            visible.first};
  }
};

}  // namespace winnow::detail
