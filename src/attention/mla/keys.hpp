// The index rules of sparse MLA: the index slots of a work tile, and the cache row that each slot refers to.
#pragma once

#include <winnow/masks/runtime.hpp>

#include <algorithm>

#include "cache/batch.hpp"
#include "cache/rows.hpp"
#include "core/fault_sink.hpp"
#include "primitives/async_copy.hpp"

namespace winnow::detail {

/// Splits that the planner sizes start at a multiple of this many slots.
inline constexpr int slot_granule = 64;

/// One token's slots, or one split of them.
struct SlotRange {
  int token;
  int sequence;
  int sequence_length;  // An index from here on is a fault.
  int unmasked_end;     // An index from here on is masked.
  int begin;
  int count;
  int position = 0;
};

struct KeySource {
  CacheRows cache;
  Batch batch;                             // Absent for physical indices.
  Strided<const std::int32_t, 2> indices;  // By token, or if `has_sequence_lists`, by sequence. Unused if `dense`.
  Strided<const std::int32_t, 1> lengths;  // By sequence, or if `has_token_lengths`, by token.
  int tokens_per_sequence = 0;             // Without a batch, if `indices` or `lengths` are by sequence. Otherwise 0.
  int slots = 0;                           // K, or if `dense`, a hint for the longest sequence.
  bool dense = false;                      // Slot j is position j.
  bool has_sequence_lists = false;
  bool has_token_lengths = false;
  bool causal = false;             // Keys after the token's position are masked.
  bool filters = false;            // Further keys are masked, the same for every head.
  bool biases = false;             // The kernel adds the stored mask to the scores.
  int position_limit = int32_max;  // Later positions were never written.
  /// The previous kernel writes the new tokens' rows and the queries, and nothing else that attention reads. A token
  /// that it cannot write attends to nothing.
  bool follows_writer = false;
  int first_token = 0;  // The call's token that is token 0 of this launch.
  int split_count = 1;
  int split_length = 0;  // 0 divides each token's length evenly.
  FaultSink faults{};
  RuntimeMask mask{};

  void set_mask(const RuntimeMask& bound_mask) {
    mask = bound_mask;
    causal = std::all_of(mask.ranges, mask.ranges + mask.range_count, [](auto& range) { return range.window > 0; });
    biases = mask.stored && (!mask.stored.only_hides() || mask.stored.heads != 1);
    filters = !(mask.ranges_are(0) || mask.ranges_are(unbounded)) || (mask.stored && !biases);
  }

  /// Returns the position of a new token. Like `get_slots`, it is a warp collective.
  template <class Team>
  [[nodiscard]] WINNOW_INLINE TokenPosition locate(const Team& team, int token) const {
    const TokenPosition located = batch.locate(team, token);
    return located && located.position >= position_limit ? TokenPosition{.fault = Fault::position_out_of_range}
                                                         : located;
  }

  /// Returns one of a token's `split_count` splits.
  template <class Team>
  [[nodiscard]] WINNOW_INLINE SlotRange get_slots(const Team& team, int token, int split) const {
    return select_slots(team, token, [&](int slot_count) { return get_split(slot_count, split); });
  }

  [[nodiscard]] WINNOW_INLINE Interval get_split(int slot_count, int split) const {
    const std::int64_t split_slots =
        split_length ? split_length : round_up<std::int64_t>(ceil_div(slot_count, split_count), slot_granule);
    const auto first = static_cast<int>(min<std::int64_t>(split * split_slots, slot_count));
    return {first, static_cast<int>(
                       min<std::int64_t>(split + 1 == split_count ? slot_count : split_slots, slot_count - first))};
  }

  /// `select(n)` returns an interval of a token's n slots.
  template <class Team, class Select>
  [[nodiscard]] WINNOW_INLINE SlotRange select_slots(const Team& team, int token, const Select& select) const {
    token += first_token;
    return compute_range(token, select, [&] {
      TokenPosition located = locate(team, token);
      if (follows_writer) static_cast<void>(cache.find_token_row(located));
      if (located.fault != Fault::none && team.lane() == 0) faults.report(token, located.fault);
      return located;
    });
  }

  /// Returns a token's slot count without a warp collective. Faulty data may make it wrong.
  [[nodiscard]] WINNOW_INLINE int estimate_slot_count(int token) const {
    token += first_token;
    return compute_range(
               token, [](int slot_count) { return Interval{0, slot_count}; }, [&] { return batch.search(token); })
        .count;
  }

  [[nodiscard]] WINNOW_INLINE bool has_token_lists() const { return !dense && !has_sequence_lists; }
  /// Returns the row of `indices` that holds the slots of `range`.
  [[nodiscard]] WINNOW_INLINE int get_list(const SlotRange& range) const {
    return has_sequence_lists ? range.sequence : range.token;
  }

  /// Returns the index in slot `offset` of `range`, or -1 past its end.
  [[nodiscard]] WINNOW_INLINE int get_index(const SlotRange& range, unsigned offset) const {
    if (offset >= static_cast<unsigned>(range.count)) return -1;
    const int slot = range.begin + static_cast<int>(offset);
    return dense ? slot : indices(get_list(range), slot);
  }

  /// Returns the cache row of `index`, or null if the key is invalid or masked.
  [[nodiscard]] WINNOW_INLINE const std::uint8_t* find_row(const SlotRange& range, int index) const {
    if (index < 0) return nullptr;
    const std::uint8_t* row = nullptr;
    Fault fault = Fault::index_out_of_range;
    if (!batch) {
      row = cache.find_physical_row(index);
    } else if (index < range.sequence_length) {
      if (index >= range.unmasked_end || (filters && is_masked(range, index))) return nullptr;
      row = cache.find_row(range.sequence, index);
      fault = Fault::unmapped_page;
    }
    if (row == nullptr) faults.report(range.token, fault);
    return row;
  }

  /// `find_row` with the row's block scales, for the `index` in slot `offset`.
  [[nodiscard]] WINNOW_INLINE RowAddress find_address(const SlotRange& range, unsigned /*offset*/, int index) const {
    auto* row = const_cast<std::uint8_t*>(find_row(range, index));
    if (row == nullptr || !cache.layout.has_block_scales()) return {row};
    const int page = batch ? cache.table.get_entry(range.sequence, index) : cache.table.page_size.quotient(index);
    return {row, cache.scales.at(page, cache.table.get_slot(index))};
  }

  [[nodiscard]] WINNOW_INLINE const RowLayout& get_layout(const SlotRange& /*range*/, unsigned /*offset*/) const {
    return cache.layout;
  }

  /// Each `thread` prefetches a part of the indices of `token`.
  WINNOW_INLINE void prefetch_indices(int token, int thread) const {
    if (has_token_lists() && thread < slots / 32) prefetch(indices.at(first_token + token, 32 * thread));
  }

 private:
  template <class Select, class Locate>
  [[nodiscard]] WINNOW_INLINE SlotRange compute_range(int token, const Select& select,
                                                      const Locate& locate_token) const {
    SlotRange range{token, 0, 0, 0, 0, 0};
    int slot_count = slots;
    int skipped = 0;
    if (batch) {
      const TokenPosition located = locate_token();
      if (!located) return range;
      range.sequence = located.sequence;
      range.position = located.position;
      range.sequence_length = located.length;
      range.unmasked_end = min(causal ? located.position + 1 : located.length, position_limit);
      if (dense && filters) {
        const KeyRange key_range = mask.reach(located.sequence, located.position, located.position);
        range.unmasked_end = min(range.unmasked_end, key_range.last);
        skipped = min(key_range.first, range.unmasked_end);
      }
      // One slot past the page table is enough to raise the fault.
      if (dense) slot_count = min(range.unmasked_end - 1, max(cache.table.get_capacity(), skipped)) + 1 - skipped;
    } else if (tokens_per_sequence > 0) [[unlikely]] {
      range.sequence = token / tokens_per_sequence;
    }
    if (lengths) slot_count = clamp(lengths(has_token_lengths ? token : range.sequence), 0, slot_count);
    const Interval selected = select(slot_count);
    range.begin = skipped + selected.first;
    range.count = selected.count;
    return range;
  }

  [[nodiscard]] WINNOW_INLINE bool is_masked(const SlotRange& range, int index) const {
    if (!mask.ranges_show(range.sequence, range.position, index)) return true;
    return mask.stored && !biases && !mask.stored.shows({range.sequence, 0, range.position, index});
  }
};

}  // namespace winnow::detail
