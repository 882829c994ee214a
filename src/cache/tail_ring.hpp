// A ring of each sequence's recent tokens, which wait there until they are pooled: the `tails` of `summarize_regions`,
// and the `state` of `compress_tokens`.
//
// With a header and R rows, the token at position p lies in row p % (R - 1), and the last row starts with two int32
// words: the first position that the ring holds, and one past the last. `tails` of 8 rows has none, and uses row p % 8.
#pragma once

#include <winnow/region_layout.hpp>

#include "core/divisor.hpp"
#include "core/strided.hpp"

namespace winnow::detail {

/// `HasHeader` is a template parameter so that 8 rows need no division and no header access.
template <bool HasHeader>
class TailRing {
 public:
  TailRing(const Strided<float, 3>& rows, int row_count) : rows_(rows), capacity_(row_count - (HasHeader ? 1 : 0)) {}

  [[nodiscard]] const Strided<float, 3>& get_rows() const { return rows_; }
  [[nodiscard]] WINNOW_INLINE float* get_element(int sequence, int position, int column = 0) const {
    return rows_.at(sequence, HasHeader ? capacity_.remainder(position) : position % region_tokens, column);
  }

  /// Returns whether the ring holds the positions from `first` to below `end`. Without a header it cannot tell.
  [[nodiscard]] WINNOW_INLINE bool contains(int sequence, int first, int end) const {
    if (!HasHeader || end <= first) return true;
    const std::int32_t* header = get_header(sequence);
    return header[0] <= first && end <= header[1];
  }

  /// Returns the first position to store when a sequence grows from `old_length` to `new_length`.
  [[nodiscard]] WINNOW_INLINE int get_first_stored(int old_length, int new_length) const {
    return max(old_length, HasHeader ? new_length - capacity_.value() : new_length / region_tokens * region_tokens);
  }

  /// Records that growth. One thread calls it.
  WINNOW_INLINE void update_header(int sequence, int old_length, int new_length) const {
    if (!HasHeader) return;
    std::int32_t* header = get_header(sequence);
    const bool is_continued = header[0] <= old_length && old_length <= header[1];
    header[0] = max(is_continued ? max(header[0], 0) : old_length, new_length - capacity_.value());
    header[1] = new_length;
  }

  [[nodiscard]] WINNOW_INLINE std::int32_t* get_header(int sequence) const {
    return reinterpret_cast<std::int32_t*>(rows_.at(sequence, capacity_.value()));
  }

 private:
  Strided<float, 3> rows_;
  Divisor capacity_;
};

}  // namespace winnow::detail
