#pragma once

#include <winnow/masks/concept.hpp>

namespace winnow {

/// Every member of a mask that unmasks one range of keys for each query, `Derived::visible(seq, q)`. A row of tiles has
/// three ranges, any of which may be empty: partial, untouched and partial tiles.
template <class Derived>
struct RangeMask : MaskDefaults<Derived> {
  static constexpr bool apply_log2e_after_mask = false;
  static constexpr bool mask_safe_out_of_bounds = true;
  /// Set by the built-in masks, whose ranges never move back as q grows. A tile's first and last rows then decide its
  /// status; otherwise every row is evaluated.
  static constexpr bool is_monotonic = false;

  using MaskDefaults<Derived>::mask;
  [[nodiscard]] KOKKOS_INLINE_FUNCTION float mask(MaskCoord coord, float score) const {
    return this->self().visible(coord.batch, coord.q).contains(coord.k) ? score : hidden_score;
  }

  [[nodiscard]] KOKKOS_INLINE_FUNCTION TileMaskStatus status(int seq, TileOffset offset, TileSize size) const {
    const auto [top, bottom] = get_bounds(seq, offset.row, size.rows);
    const int end = offset.column + size.columns;
    if (end <= top.first || offset.column >= bottom.last || top.first >= bottom.last) return TileMaskStatus::full;
    return offset.column >= bottom.first && end <= top.last ? TileMaskStatus::no_mask : TileMaskStatus::partial;
  }

  template <int BM, int BN, int Page>
  KOKKOS_INLINE_FUNCTION static constexpr int start_column_alignment() {
    return Page > 1 && BN % Page == 0 ? Page : BN;
  }

  template <int BM, int BN, int Page>
  [[nodiscard]] KOKKOS_INLINE_FUNCTION int start_column(int seq, int row) const {
    constexpr int alignment = start_column_alignment<BM, BN, Page>();
    return get_bounds(seq, row, BM).top.first / alignment * alignment;
  }

  template <int BM, int BN, int Page>
  [[nodiscard]] KOKKOS_INLINE_FUNCTION int last_masked_set_end(int seq, int row, int num_cols) const {
    return masked_set_ends<BM, BN, Page>(seq, row, num_cols)[2];
  }

  KOKKOS_INLINE_FUNCTION static constexpr int count_nonfull_sets(int /*BM*/, int /*BN*/) { return 3; }

  template <int BM, int BN, int Page>
  [[nodiscard]] KOKKOS_INLINE_FUNCTION Kokkos::Array<int, 3> masked_set_ends(int seq, int row, int num_cols) const {
    const Bounds bounds = get_bounds(seq, row, BM);
    const KeyRange top = bounds.top & KeyRange{0, num_cols};
    const KeyRange bottom = bounds.bottom & KeyRange{0, num_cols};
    if (top.first >= bottom.last) return {{0, 0, 0}};
    const int start = start_column<BM, BN, Page>(seq, row);
    const int end = detail::tiles_over(bottom.last - start, BN);
    const KeyRange untouched{detail::tiles_over(bottom.first - start, BN), (top.last - start) / BN};
    if (untouched.first >= untouched.last) return {{end, end, end}};
    return {{untouched.first, untouched.last, end}};
  }

  template <int BM, int BN>
  KOKKOS_INLINE_FUNCTION static constexpr Kokkos::Array<TileMaskStatus, 3> nonfull_sets() {
    return {{TileMaskStatus::partial, TileMaskStatus::no_mask, TileMaskStatus::partial}};
  }

  template <int BM, int BN>
  KOKKOS_INLINE_FUNCTION static constexpr Kokkos::Array<MaskStrategy, 3> mask_strategies() {
    return {{MaskStrategy::bitmask, MaskStrategy::none, MaskStrategy::bitmask}};
  }

  [[nodiscard]] KOKKOS_INLINE_FUNCTION std::uint32_t mask_bits(int seq, int row, int col_start, int num_keys) const {
    return (this->self().visible(seq, row) & KeyRange{0, num_keys}).bits_from(col_start);
  }

 private:
  /// The minimum and the maximum of each end of some rows' ranges.
  struct Bounds {
    KeyRange top;
    KeyRange bottom;
  };

  [[nodiscard]] KOKKOS_INLINE_FUNCTION Bounds get_bounds(int seq, int first_row, int row_count) const {
    const KeyRange first = this->self().visible(seq, first_row);
    if constexpr (Derived::is_monotonic) {
      return {first, this->self().visible(seq, first_row + row_count - 1)};
    } else {
      Bounds bounds{first, first};
      for (int row = 1; row < row_count; ++row) {
        const KeyRange range = this->self().visible(seq, first_row + row);
        if (range.first < bounds.top.first) bounds.top.first = range.first;
        if (range.last < bounds.top.last) bounds.top.last = range.last;
        if (range.first > bounds.bottom.first) bounds.bottom.first = range.first;
        if (range.last > bounds.bottom.last) bounds.bottom.last = range.last;
      }
      return bounds;
    }
  }
};

}  // namespace winnow
