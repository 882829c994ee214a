// A ragged batch as kernels read it.
#pragma once

#include <winnow/batch.hpp>

#include "core/call.hpp"
#include "core/strided.hpp"
#include "launch/team.hpp"
#include "primitives/fast_math.hpp"

namespace winnow::detail {

/// The sequence and position of one row of the per-token arguments.
struct TokenPosition {
  int sequence = -1;  // -1 for padding and for faults.
  int position = 0;
  int length = 0;  // Of the sequence, with all its new tokens.
  Fault fault = Fault::none;

  WINNOW_INLINE explicit operator bool() const { return sequence >= 0; }
};

struct Batch {
  /// Up to this many sequences, each kernel checks all the offsets itself. Past it, a prologue checks them once.
  static constexpr int max_scanned_sequences = 512;

  Strided<const std::int32_t, 1> offsets;
  Strided<const std::int32_t, 1> lengths;
  int sequences = 0;
  int rows = 0;
  /// That prologue's result, if it runs: a sequence that `is_disordered`, or -1.
  const std::int32_t* disordered_sequence = nullptr;

  WINNOW_INLINE explicit operator bool() const { return static_cast<bool>(offsets); }

  /// Returns the fault of a sequence whose new tokens are rows `first` to `last` - 1, after `cached` earlier ones.
  [[nodiscard]] WINNOW_INLINE Fault get_fault(int first, int last, int cached) const {
    if (first < 0 || last < first || last > rows) return Fault::bad_offsets;
    return cached < 0 || cached > int32_max - (last - first) ? Fault::position_out_of_range : Fault::none;
  }

  /// Returns whether a sequence's offsets show that the batch's are out of order.
  [[nodiscard]] WINNOW_INLINE bool is_disordered(int sequence, int first, int last) const {
    return get_fault(first, last, 0) == Fault::bad_offsets || (sequence == 0 && first != 0);
  }

  /// Returns whether any of the sequences `first`, `first + stride`, ... `is_disordered`, or the prologue found one.
  [[nodiscard]] WINNOW_INLINE bool has_disordered_offsets(int first, int stride) const {
    if (disordered_sequence != nullptr) return *disordered_sequence >= 0;
    bool result = false;
    WINNOW_UNROLL_BY(1)
    for (int i = first; i < sequences; i += stride) result |= is_disordered(i, offsets(i), offsets(i + 1));
    return result;
  }

  /// Returns an index such that no earlier sequence has a row from `row` on. If the offsets are out of order and the
  /// prologue has run, it returns a sequence that shows the disorder.
  [[nodiscard]] WINNOW_INLINE int find_first_sequence(int row) const {
    if (disordered_sequence == nullptr) [[likely]] {
      return 0;
    }
    return *disordered_sequence >= 0 ? *disordered_sequence : bisect_offsets(row);
  }

  /// Returns an index such that no sequence from it on has a row before `end_row`.
  [[nodiscard]] WINNOW_INLINE int find_end_sequence(int end_row) const {
    return disordered_sequence == nullptr ? sequences : min(find_first_sequence(end_row - 1) + 1, sequences);
  }

  /// A warp collective. The lanes divide the sequences, so the search of a small batch is one round of loads. If the
  /// offsets are out of order anywhere, every row is a fault.
  template <class Team>
  [[nodiscard]] WINNOW_INLINE TokenPosition locate(const Team& team, int row) const {
    TokenPosition result;
    bool disordered = false;
    const int begin = find_first_sequence(row);
    const int end = disordered_sequence == nullptr ? sequences : min(begin + 1, sequences);
    WINNOW_UNROLL_BY(2)
    for (int sequence = begin + team.lane(); sequence < end; sequence += Team::warp_size) {
      const int first = offsets(sequence);
      const int last = offsets(sequence + 1);
      const int cached = lengths(sequence);
      disordered |= is_disordered(sequence, first, last);
      if (first <= row && row < last) result = make_position(sequence, first, last, cached, row);
    }
    if (team.ballot(disordered) != 0) return {.fault = Fault::bad_offsets};
    const int source_lane = max(find_highest_bit(team.ballot(result || result.fault != Fault::none)), 0);
    return {team.shuffle(result.sequence, source_lane), team.shuffle(result.position, source_lane),
            team.shuffle(result.length, source_lane),
            static_cast<Fault>(team.shuffle(static_cast<int>(result.fault), source_lane))};
  }

  /// `locate` by one thread, for offsets that are in order. For others the result is arbitrary, but in range.
  [[nodiscard]] WINNOW_INLINE TokenPosition search(int row) const {
    const int sequence = bisect_offsets(row);
    if (sequence == sequences) return {};
    return make_position(sequence, min(offsets(sequence), row), offsets(sequence + 1), lengths(sequence), row);
  }

  /// `search`, after one interpolated probe. That takes a single round of loads if the token counts are equal.
  [[nodiscard]] WINNOW_INLINE TokenPosition interpolation_search(int row) const {
    if (sequences == 0) return {};
    const float fraction = (static_cast<float>(row) + 0.5F) * fast_reciprocal(static_cast<float>(rows));
    const int estimate =
        static_cast<int>(min(static_cast<unsigned>(fraction * static_cast<float>(sequences)), sequences - 1U));
    const int first = offsets(estimate);
    const int last = offsets(estimate + 1);
    const int cached = lengths(estimate);
    return first <= row && row < last ? make_position(estimate, first, last, cached, row) : search(row);
  }

 private:
  [[nodiscard]] WINNOW_INLINE int bisect_offsets(int row) const {
    return find_partition_point(sequences, [&](int i) { return offsets(i + 1) > row; });
  }

  [[nodiscard]] WINNOW_INLINE TokenPosition make_position(int sequence, int first, int last, int cached,
                                                          int row) const {
    if (const Fault fault = get_fault(first, last, cached); fault != Fault::none) return {.fault = fault};
    return {sequence, cached + (row - first), cached + (last - first)};
  }
};

/// Writes `batch.disordered_sequence`.
template <class Exec>
void launch_offset_check(const Call<Exec>& call, const Batch& batch);

/// Checks the shapes of a batch whose per-token arguments have `rows` rows, and converts its Views.
template <class Exec>
Batch make_batch(const Call<Exec>& call, const RaggedBatch<Exec>& batch, std::int64_t rows) {
  const std::int64_t sequences = batch.cache_lengths.extent(0);
  call.in_range("the number of sequences", sequences, 0, int32_max - 64);
  call.in_range("the number of tokens", rows, 0, int32_max);
  call.in_range("batch.max_context_length", batch.max_context_length, 0, int32_max);
  call.shape("batch.input_row_offsets", batch.input_row_offsets, {sequences + 1});
  call.shape("batch.cache_lengths", batch.cache_lengths, {sequences});
  return {call.as_int32(batch.input_row_offsets), call.as_int32(batch.cache_lengths), static_cast<int>(sequences),
          static_cast<int>(rows)};
}

/// `make_batch` for an op that finds the sequence of each row.
template <class Exec>
Batch validate_batch(const Call<Exec>& call, const RaggedBatch<Exec>& batch, std::int64_t rows) {
  Batch result = make_batch(call, batch, rows);
  if (result.sequences > Batch::max_scanned_sequences) {
    result.disordered_sequence = &call.resources().state()->disordered_sequence;
    call.add_prologue([&call, result](const FaultSink& /*faults*/) { launch_offset_check(call, result); });
  }
  return result;
}

}  // namespace winnow::detail
