// The index rules of compressed attention. A token's slots are its window's, and then those of its compressed rows.
#pragma once

#include "attention/mla/keys.hpp"
#include "cache/tail_rotation.hpp"
#include "primitives/async_copy.hpp"

namespace winnow::detail {

/// The rows of one cache that a token attends to.
struct RowList {
  CacheRows cache{};
  Strided<const std::int32_t, 2> indices{};  // Absent for a range of rows.
  int slots = 0;                             // Of `indices`, or the most in a range.
};

/// What compressed attention adds to the parameters of sparse MLA. Their `KeySource` has the batch, the splits, the
/// faults, the window's cache, the slot count of both lists and the `lengths` of the second.
struct CompressedInputs {
  RowList window;
  RowList compressed;
  Divisor ratio;
  TailRotation rotation{};
  bool normalizes_queries = false;
  float epsilon = 0;
};

/// Has the member functions of `KeySource` that kernels call. A range's `unmasked_end` counts the visible compressed
/// rows.
struct CompressedKeys {
  const KeySource& keys;
  const CompressedInputs& inputs;

  /// A warp collective.
  template <class Team, class Select>
  [[nodiscard]] WINNOW_INLINE SlotRange select_slots(const Team& team, int token, const Select& select) const {
    token += keys.first_token;
    const int length = get_list_length(token);
    const TokenPosition located = keys.locate(team, token);
    if (located.fault != Fault::none && team.lane() == 0) keys.faults.report(token, located.fault);
    const Interval slots = select(count_slots(located, length));
    return {token,       located.sequence, located.length,  count_visible_rows(located),
            slots.first, slots.count,      located.position};
  }

  template <class Team>
  [[nodiscard]] WINNOW_INLINE SlotRange get_slots(const Team& team, int token, int split) const {
    return select_slots(team, token, [&](int slot_count) { return keys.get_split(slot_count, split); });
  }

  [[nodiscard]] WINNOW_INLINE int estimate_slot_count(int token) const {
    token += keys.first_token;
    return count_slots(keys.batch.search(token), get_list_length(token));
  }

  [[nodiscard]] WINNOW_INLINE const RowLayout& get_layout(const SlotRange& range, unsigned offset) const {
    return get_list(range, offset).cache.layout;
  }

  [[nodiscard]] WINNOW_INLINE int get_index(const SlotRange& range, unsigned offset) const {
    if (offset >= static_cast<unsigned>(range.count)) return -1;
    const RowList& list = get_list(range, offset);
    const int slot = range.begin + static_cast<int>(offset);
    const int slot_after_window = slot - count_window_slots(range.position);
    if (list.indices) return list.indices(range.token, slot_after_window < 0 ? slot : slot_after_window);
    return slot_after_window + (slot_after_window < 0 ? range.position + 1 : 0);
  }

  [[nodiscard]] WINNOW_INLINE RowAddress find_address(const SlotRange& range, unsigned offset, int index) const {
    if (index < 0) return {};
    const bool is_in_range = index < (is_in_window(range, offset) ? range.sequence_length : range.unmasked_end);
    const RowAddress address =
        is_in_range ? get_list(range, offset).cache.find_address(range.sequence, index) : RowAddress{};
    if (address.data == nullptr)
      keys.faults.report(range.token, is_in_range ? Fault::unmapped_page : Fault::index_out_of_range);
    return address;
  }

  WINNOW_INLINE void prefetch_indices(int token, int thread) const {
    const RowList& list = inputs.compressed;
    if (list.indices && thread < list.slots / 16) prefetch(list.indices.at(keys.first_token + token, 16 * thread));
  }

 private:
  [[nodiscard]] WINNOW_INLINE int get_list_length(int token) const {
    return keys.lengths ? max(keys.lengths(token), 0) : int32_max;
  }
  [[nodiscard]] WINNOW_INLINE int count_visible_rows(const TokenPosition& located) const {
    return inputs.ratio.quotient(located.position + 1);
  }
  [[nodiscard]] WINNOW_INLINE int count_window_slots(int position) const {
    return inputs.window.indices ? inputs.window.slots : min(inputs.window.slots, position + 1);
  }
  [[nodiscard]] WINNOW_INLINE int count_slots(const TokenPosition& located, int list_length) const {
    if (!located) return 0;
    const RowList& list = inputs.compressed;
    return count_window_slots(located.position) +
           min(list.slots, list.indices ? list_length : count_visible_rows(located));
  }
  /// Returns the list that has slot `offset` of `range`.
  [[nodiscard]] WINNOW_INLINE const RowList& get_list(const SlotRange& range, unsigned offset) const {
    return is_in_window(range, offset) ? inputs.window : inputs.compressed;
  }
  [[nodiscard]] WINNOW_INLINE bool is_in_window(const SlotRange& range, unsigned offset) const {
    return range.begin + offset < static_cast<unsigned>(count_window_slots(range.position));
  }
};

}  // namespace winnow::detail
