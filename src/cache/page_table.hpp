// Maps a sequence's positions to the pages of a paged cache.
#pragma once

#include "core/call.hpp"
#include "core/divisor.hpp"
#include "core/strided.hpp"

namespace winnow::detail {

/// Positions and indices passed to the member functions are not negative.
struct PageTable {
  Strided<const std::int32_t, 2> entries;  // [sequence, width]
  int page_count;
  Divisor page_size;
  int width;

  /// Returns the table's entry for `position`, or -1 past its width. Check the result with `is_mapped`.
  [[nodiscard]] WINNOW_INLINE int get_entry(int sequence, int position) const {
    const int column = page_size.quotient(position);
    return column < width ? entries(sequence, column) : -1;
  }

  [[nodiscard]] WINNOW_INLINE bool is_mapped(int page) const { return page >= 0 && page < page_count; }

  /// Returns the page that holds `position`, which is below the capacity, or -1 if it is unmapped.
  [[nodiscard]] WINNOW_INLINE int find_page(int sequence, int position) const {
    const int page = entries(sequence, page_size.quotient(position));
    return is_mapped(page) ? page : -1;
  }

  [[nodiscard]] WINNOW_INLINE int get_slot(int position) const { return page_size.remainder(position); }

  /// Returns the number of positions that a row of the table can map.
  [[nodiscard]] WINNOW_INLINE int get_capacity() const {
    return static_cast<int>(min<std::int64_t>(std::int64_t{width} * page_size.value(), int32_max));
  }
};

/// Checks `page_count` and `page_size`, and converts `table`, whose shape the caller checks. `table` may be absent.
template <class Exec, class Table>
PageTable make_page_table(const Call<Exec>& call, const Table& table, std::int64_t page_count, std::int64_t page_size) {
  call.in_range("the number of pages", page_count, 0, int32_max);
  call.in_range("the page size", page_size, 1, int32_max);
  return {call.as_int32(table), static_cast<int>(page_count), Divisor(static_cast<int>(page_size)),
          static_cast<int>(min<std::int64_t>(table.extent(1), int32_max))};
}

}  // namespace winnow::detail
