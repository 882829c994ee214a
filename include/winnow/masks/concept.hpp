// What a mask is. docs/masks.md explains each member.
#pragma once

#include <winnow/masks/tiles.hpp>

#include <concepts>

namespace winnow {

/// All that a mask must supply: the score with a bias added, or `hidden_score`.
template <class M>
concept MaskFunction = requires(const M mask, MaskCoord coord, float score) {
  { mask.mask(coord, score) } -> std::same_as<float>;
};

/// A mask with every member. Derive from `MaskDefaults` or call `with_defaults` to get one.
template <class M>
concept AttentionMask = MaskFunction<M> && requires(const M mask, int seq, int row, int columns) {
  { mask.name() } -> std::convertible_to<const char*>;
  { M::get_type_name() } -> std::convertible_to<const char*>;
  mask.mask(MaskCoord{}, Kokkos::Array<float, 2>{});
  { mask.status(seq, TileOffset{}, TileSize{}) } -> std::same_as<TileMaskStatus>;
  { mask.template start_column<64, 64, 1>(seq, row) } -> std::same_as<int>;
  { M::template start_column_alignment<64, 64, 1>() } -> std::same_as<int>;
  { mask.template total_iters<64, 64, 1>(seq, row, columns) } -> std::same_as<int>;
  { mask.template last_masked_set_end<64, 64, 1>(seq, row, columns) } -> std::same_as<int>;
  { M::count_nonfull_sets(64, 64) } -> std::same_as<int>;
  mask.template masked_set_ends<64, 64, 1>(seq, row, columns);
  M::template nonfull_sets<64, 64>();
  M::template mask_strategies<64, 64>();
  { mask.mask_bits(seq, row, columns, columns) } -> std::same_as<std::uint32_t>;
  { mask.sliding_window_size() } -> std::same_as<int>;
  M::apply_log2e_after_mask && M::mask_out_of_bound && M::mask_safe_out_of_bounds && M::check_mask_during_decoding;
};

/// Conservative defaults for every member but `mask`. The iteration over a row of BM x BN tiles follows from
/// `Derived::status`.
template <class Derived>
struct MaskDefaults {
  static constexpr bool apply_log2e_after_mask = true;
  static constexpr bool mask_out_of_bound = true;
  static constexpr bool mask_safe_out_of_bounds = false;
  static constexpr bool check_mask_during_decoding = true;

  KOKKOS_INLINE_FUNCTION static constexpr const char* name() { return "custom"; }
  KOKKOS_INLINE_FUNCTION static constexpr const char* get_type_name() { return "CustomMask"; }

  /// For keys `coord.k` onwards. `Derived` brings it in with `using MaskDefaults::mask`.
  template <std::size_t N>
  [[nodiscard]] KOKKOS_INLINE_FUNCTION Kokkos::Array<float, N> mask(MaskCoord coord,
                                                                    Kokkos::Array<float, N> scores) const {
    for (std::size_t i = 0; i < N; ++i, ++coord.k) scores[i] = self().mask(coord, scores[i]);
    return scores;
  }

  [[nodiscard]] KOKKOS_INLINE_FUNCTION TileMaskStatus status(int /*seq*/, TileOffset /*offset*/,
                                                             TileSize /*size*/) const {
    return TileMaskStatus::partial;
  }

  template <int BM, int BN, int Page>
  [[nodiscard]] KOKKOS_INLINE_FUNCTION int start_column(int /*seq*/, int /*row*/) const {
    return 0;
  }

  template <int BM, int BN, int Page>
  KOKKOS_INLINE_FUNCTION static constexpr int start_column_alignment() {
    return BN;
  }

  template <int BM, int BN, int Page>
  [[nodiscard]] KOKKOS_INLINE_FUNCTION int last_masked_set_end(int seq, int row, int num_cols) const {
    const int start = self().template start_column<BM, BN, Page>(seq, row);
    int end = detail::tiles_over(num_cols - start, BN);
    while (end > 0 && self().status(seq, {row, start + (end - 1) * BN}, {BM, BN}) == TileMaskStatus::full) --end;
    return end;
  }

  template <int BM, int BN, int Page>
  [[nodiscard]] KOKKOS_INLINE_FUNCTION int total_iters(int seq, int row, int num_cols) const {
    const int start = self().template start_column<BM, BN, Page>(seq, row);
    int count = 0;
    for (int tile = self().template last_masked_set_end<BM, BN, Page>(seq, row, num_cols) - 1; tile >= 0; --tile) {
      count += self().status(seq, {row, start + tile * BN}, {BM, BN}) != TileMaskStatus::full ? 1 : 0;
    }
    return count;
  }

  KOKKOS_INLINE_FUNCTION static constexpr int count_nonfull_sets(int /*BM*/, int /*BN*/) { return 1; }

  template <int BM, int BN, int Page>
  [[nodiscard]] KOKKOS_INLINE_FUNCTION Kokkos::Array<int, 1> masked_set_ends(int seq, int row, int num_cols) const {
    return {{self().template last_masked_set_end<BM, BN, Page>(seq, row, num_cols)}};
  }

  template <int BM, int BN>
  KOKKOS_INLINE_FUNCTION static constexpr Kokkos::Array<TileMaskStatus, 1> nonfull_sets() {
    return {{TileMaskStatus::unknown}};
  }

  template <int BM, int BN>
  KOKKOS_INLINE_FUNCTION static constexpr Kokkos::Array<MaskStrategy, 1> mask_strategies() {
    return {{MaskStrategy::computed | MaskStrategy::out_of_bounds}};
  }

  [[nodiscard]] KOKKOS_INLINE_FUNCTION std::uint32_t mask_bits(int /*seq*/, int /*row*/, int /*col_start*/,
                                                               int /*num_keys*/) const {
    return ~0U;
  }

  [[nodiscard]] KOKKOS_INLINE_FUNCTION int sliding_window_size() const { return 0; }

 protected:
  [[nodiscard]] KOKKOS_INLINE_FUNCTION const Derived& self() const { return static_cast<const Derived&>(*this); }
};

/// A struct's `mask`, and its `status` if it has one, with the defaults for the rest.
template <MaskFunction Function>
struct DefaultedMask : MaskDefaults<DefaultedMask<Function>> {
  Function function;

  using MaskDefaults<DefaultedMask>::mask;
  [[nodiscard]] KOKKOS_INLINE_FUNCTION float mask(MaskCoord coord, float score) const {
    return function.mask(coord, score);
  }

  [[nodiscard]] KOKKOS_INLINE_FUNCTION TileMaskStatus status(int seq, TileOffset offset, TileSize size) const {
    if constexpr (requires { function.status(seq, offset, size); }) {
      return function.status(seq, offset, size);
    } else {
      return TileMaskStatus::partial;
    }
  }
};

template <MaskFunction M>
auto with_defaults(const M& mask) {
  if constexpr (AttentionMask<M>) {
    return mask;
  } else {
    return DefaultedMask<M>{{}, mask};
  }
}

}  // namespace winnow
