// Masks made of two others.
#pragma once

#include <winnow/masks/concept.hpp>

namespace winnow {
namespace detail {

/// The window of two masks together, where 0 is unbounded.
KOKKOS_INLINE_FUNCTION int narrower_window(int a, int b) { return a == 0 || (b != 0 && b < a) ? b : a; }
KOKKOS_INLINE_FUNCTION int wider_window(int a, int b) { return a == 0 || b == 0 ? 0 : (a > b ? a : b); }

template <class Derived, AttentionMask A, AttentionMask B>
struct MaskPair : MaskDefaults<Derived> {
  static constexpr bool apply_log2e_after_mask = A::apply_log2e_after_mask || B::apply_log2e_after_mask;
  static constexpr bool mask_safe_out_of_bounds = A::mask_safe_out_of_bounds && B::mask_safe_out_of_bounds;
  static constexpr bool check_mask_during_decoding = A::check_mask_during_decoding || B::check_mask_during_decoding;

  A first;
  B second;

 protected:
  /// Both masks' start columns, on tile edges and in order.
  template <int BM, int BN, int Page>
  [[nodiscard]] KOKKOS_INLINE_FUNCTION KeyRange starts(int seq, int row) const {
    const int a = first.template start_column<BM, BN, Page>(seq, row) / BN * BN;
    const int b = second.template start_column<BM, BN, Page>(seq, row) / BN * BN;
    return a < b ? KeyRange{a, b} : KeyRange{b, a};
  }
};

}  // namespace detail

/// Unmasks the keys that both unmask. Their biases add.
template <class A, class B>
struct MaskIntersection : detail::MaskPair<MaskIntersection<A, B>, A, B> {
  KOKKOS_INLINE_FUNCTION static constexpr const char* name() { return "intersection"; }
  KOKKOS_INLINE_FUNCTION static constexpr const char* get_type_name() { return "MaskIntersection"; }

  using MaskDefaults<MaskIntersection>::mask;
  [[nodiscard]] KOKKOS_INLINE_FUNCTION float mask(MaskCoord coord, float score) const {
    score = this->first.mask(coord, score);
    return score == hidden_score ? score : this->second.mask(coord, score);
  }
  [[nodiscard]] KOKKOS_INLINE_FUNCTION TileMaskStatus status(int seq, TileOffset offset, TileSize size) const {
    return detail::under_both(this->first.status(seq, offset, size), this->second.status(seq, offset, size));
  }
  template <int BM, int BN, int Page>
  [[nodiscard]] KOKKOS_INLINE_FUNCTION int start_column(int seq, int row) const {
    return this->template starts<BM, BN, Page>(seq, row).last;
  }
  [[nodiscard]] KOKKOS_INLINE_FUNCTION int sliding_window_size() const {
    return detail::narrower_window(this->first.sliding_window_size(), this->second.sliding_window_size());
  }
};

/// Unmasks the keys that either unmasks. The result is the larger score.
template <class A, class B>
struct MaskUnion : detail::MaskPair<MaskUnion<A, B>, A, B> {
  KOKKOS_INLINE_FUNCTION static constexpr const char* name() { return "union"; }
  KOKKOS_INLINE_FUNCTION static constexpr const char* get_type_name() { return "MaskUnion"; }

  using MaskDefaults<MaskUnion>::mask;
  [[nodiscard]] KOKKOS_INLINE_FUNCTION float mask(MaskCoord coord, float score) const {
    const float a = this->first.mask(coord, score);
    const float b = this->second.mask(coord, score);
    return a < b ? b : a;
  }
  [[nodiscard]] KOKKOS_INLINE_FUNCTION TileMaskStatus status(int seq, TileOffset offset, TileSize size) const {
    const TileMaskStatus a = this->first.status(seq, offset, size);
    const TileMaskStatus b = this->second.status(seq, offset, size);
    // A positive bias is larger than the score under a mask that changes nothing.
    const bool biased = (A::apply_log2e_after_mask && a == TileMaskStatus::partial) ||
                        (B::apply_log2e_after_mask && b == TileMaskStatus::partial);
    return biased ? TileMaskStatus::partial : detail::under_either(a, b);
  }
  template <int BM, int BN, int Page>
  [[nodiscard]] KOKKOS_INLINE_FUNCTION int start_column(int seq, int row) const {
    return this->template starts<BM, BN, Page>(seq, row).first;
  }
  [[nodiscard]] KOKKOS_INLINE_FUNCTION int sliding_window_size() const {
    return detail::wider_window(this->first.sliding_window_size(), this->second.sliding_window_size());
  }
};

template <MaskFunction A, MaskFunction B>
auto intersect(const A& a, const B& b) {
  return MaskIntersection<decltype(with_defaults(a)), decltype(with_defaults(b))>{
      {{}, with_defaults(a), with_defaults(b)}};
}

template <MaskFunction A, MaskFunction B>
auto unite(const A& a, const B& b) {
  return MaskUnion<decltype(with_defaults(a)), decltype(with_defaults(b))>{{{}, with_defaults(a), with_defaults(b)}};
}

}  // namespace winnow
