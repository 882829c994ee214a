// The one mask type that the library's kernels are compiled for.
#pragma once

#include <winnow/masks/combinators.hpp>
#include <winnow/masks/positions.hpp>
#include <winnow/masks/stored.hpp>

namespace winnow::detail {

/// A union of a few position masks, intersected with an optional stored one.
struct RuntimeMask : MaskDefaults<RuntimeMask> {
  static constexpr int max_ranges = 3;
  static constexpr bool mask_safe_out_of_bounds = true;

  int range_count = 1;
  PositionMask ranges[max_ranges];
  StoredMask stored;

  KOKKOS_INLINE_FUNCTION static constexpr const char* name() { return "any"; }
  KOKKOS_INLINE_FUNCTION static constexpr const char* get_type_name() { return "Mask"; }

  /// Whether the ranges are just a window of this size: 0 for the null mask, and `unbounded` for the causal one.
  [[nodiscard]] bool ranges_are(int window) const {
    return range_count == 1 && ranges[0].window == window && ranges[0].chunk == 0 && !ranges[0].lengths;
  }

  [[nodiscard]] KOKKOS_INLINE_FUNCTION bool ranges_show(int seq, int q, int k) const {
    return fold([&](const PositionMask& range) { return range.visible(seq, q).contains(k); },
                [](bool a, bool b) { return a || b; });
  }

  [[nodiscard]] KOKKOS_INLINE_FUNCTION TileMaskStatus ranges_status(int seq, TileOffset offset, TileSize size) const {
    return fold([&](const PositionMask& range) { return range.status(seq, offset, size); },
                [](TileMaskStatus a, TileMaskStatus b) { return under_either(a, b); });
  }

  /// No query at `first_q` to `last_q` sees a key outside this range.
  [[nodiscard]] KOKKOS_INLINE_FUNCTION KeyRange reach(int seq, int first_q, int last_q) const {
    const KeyRange hull = fold(
        [&](const PositionMask& range) {
          return KeyRange{range.visible(seq, first_q).first, range.visible(seq, last_q).last};
        },
        [](KeyRange a, KeyRange b) {
          return KeyRange{a.first < b.first ? a.first : b.first, a.last > b.last ? a.last : b.last};
        });
    return stored ? hull & KeyRange{0, stored.columns} : hull;
  }

  using MaskDefaults::mask;
  [[nodiscard]] KOKKOS_INLINE_FUNCTION float mask(MaskCoord coord, float score) const {
    if (!ranges_show(coord.batch, coord.q, coord.k)) return hidden_score;
    return stored ? stored.mask(coord, score) : score;
  }

  [[nodiscard]] KOKKOS_INLINE_FUNCTION TileMaskStatus status(int seq, TileOffset offset, TileSize size) const {
    const TileMaskStatus status = ranges_status(seq, offset, size);
    return stored ? under_both(status, stored.status(seq, offset, size)) : status;
  }

  template <int BM, int BN, int Page>
  [[nodiscard]] KOKKOS_INLINE_FUNCTION int start_column(int seq, int row) const {
    return reach(seq, row, row).first / BN * BN;
  }

  template <int BM, int BN, int Page>
  [[nodiscard]] KOKKOS_INLINE_FUNCTION int last_masked_set_end(int seq, int row, int num_cols) const {
    const KeyRange keys = reach(seq, row, row + BM - 1) & KeyRange{0, num_cols};
    return keys.first < keys.last ? tiles_over(keys.last - start_column<BM, BN, Page>(seq, row), BN) : 0;
  }

  /// The tile ranges are a `RangeMask`'s. With several ranges or a stored mask, the first holds every tile.
  KOKKOS_INLINE_FUNCTION static constexpr int count_nonfull_sets(int /*BM*/, int /*BN*/) { return 3; }

  template <int BM, int BN, int Page>
  [[nodiscard]] KOKKOS_INLINE_FUNCTION Kokkos::Array<int, 3> masked_set_ends(int seq, int row, int num_cols) const {
    if (range_count == 1 && !stored) return ranges[0].masked_set_ends<BM, BN, BN>(seq, row, num_cols);
    const int end = last_masked_set_end<BM, BN, Page>(seq, row, num_cols);
    return {{end, end, end}};
  }

  template <int BM, int BN>
  KOKKOS_INLINE_FUNCTION static constexpr Kokkos::Array<TileMaskStatus, 3> nonfull_sets() {
    return {{TileMaskStatus::unknown, TileMaskStatus::no_mask, TileMaskStatus::unknown}};
  }

  template <int BM, int BN>
  KOKKOS_INLINE_FUNCTION static constexpr Kokkos::Array<MaskStrategy, 3> mask_strategies() {
    return {{MaskStrategy::computed | MaskStrategy::bitmask, MaskStrategy::none, MaskStrategy::bitmask}};
  }

  /// `mask_bits` for 32 `Words` columns. They leave the stored values to `mask`.
  template <int Words>
  [[nodiscard]] KOKKOS_INLINE_FUNCTION Kokkos::Array<std::uint32_t, Words> row_bits(int seq, int row, int col_start,
                                                                                    int num_keys) const {
    using Bits = Kokkos::Array<std::uint32_t, Words>;
    const KeyRange keys{0, !stored || stored.covers(seq, row, 1) ? num_keys : 0};
    return fold(
        [&](const PositionMask& range) {
          const KeyRange visible = range.visible(seq, row) & keys;
          Bits bits;
          for (int i = 0; i < Words; ++i) bits[i] = visible.bits_from(col_start + 32 * i);
          return bits;
        },
        [](Bits a, const Bits& b) {
          for (int i = 0; i < Words; ++i) a[i] |= b[i];
          return a;
        });
  }

  [[nodiscard]] KOKKOS_INLINE_FUNCTION std::uint32_t mask_bits(int seq, int row, int col_start, int num_keys) const {
    return row_bits<1>(seq, row, col_start, num_keys)[0];
  }

  [[nodiscard]] KOKKOS_INLINE_FUNCTION int sliding_window_size() const {
    return fold([](const PositionMask& range) { return range.sliding_window_size(); },
                [](int a, int b) { return wider_window(a, b); });
  }

 private:
  /// Written with one call of `term`, to keep kernels short.
  template <class Term, class Combine>
  KOKKOS_FORCEINLINE_FUNCTION std::invoke_result_t<Term, PositionMask> fold(const Term& term,
                                                                            const Combine& combine) const {
    std::invoke_result_t<Term, PositionMask> result{};
    int i = 0;
    do {
      const auto next = term(ranges[i]);
      result = i == 0 ? next : combine(result, next);
    } while (++i < range_count);
    return result;
  }
};

/// Both throw `Error` if the result does not fit a `RuntimeMask`.
RuntimeMask intersection_of(const RuntimeMask& a, const RuntimeMask& b);
RuntimeMask union_of(const RuntimeMask& a, const RuntimeMask& b);

}  // namespace winnow::detail
