// The concatenated slabs of all ranks as rows (rows.hpp).
#pragma once

#include "core/divisor.hpp"
#include "frequency/penalties.hpp"
#include "sampling/rows.hpp"
#include "sampling/weights.hpp"

namespace winnow::detail {

struct GatheredSlabs {
  Strided<const float, 3> values;
  Strided<const std::int32_t, 3> tokens;
  int ranks;
  Divisor width;
  int cached_count;  // The pairs of a row that are loaded once, into scratch.

  /// Calls `visit(i, pair)` for a row's pairs [`first`, `end`). Padding gives 0.
  template <int Depth, class Team, class Visit>
  WINNOW_INLINE void load_pairs(const Team& team, int row, int first, int end, Visit visit) const {
    const auto load = [&](int i) {
      const int rank = width.quotient(i);
      const int position = width.remainder(i);
      return Kokkos::pair<std::int32_t, float>(tokens(rank, row, position), values(rank, row, position));
    };
    for_each_loaded<Depth, Team::size>(first + team.rank(), end, load, [&](int i, auto loaded) {
      visit(i, loaded.first >= 0 ? make_key_index(to_key(loaded.second), loaded.first) : 0);
    });
  }
};

/// A row without chunks: every value is a remainder element, and its index is its token.
struct GatheredRow : DenseRow<float, 4> {
  const GatheredSlabs& slabs;
  int row;
  KeyIndex* cached_pairs;

  [[nodiscard]] WINNOW_INLINE static std::uint32_t get_last_index() { return int32_max; }

  template <class Team, class Visit>
  WINNOW_INLINE void for_each_remainder(const Team& team, Visit visit) const {
    const auto visit_if_any = [&](int /*i*/, KeyIndex pair) {
      if (pair != 0) visit(pair);
    };
    for_each_loaded<4, Team::size>(
        team.rank(), slabs.cached_count, [&](int i) { return cached_pairs[i]; }, visit_if_any);
    slabs.load_pairs<4>(team, row, slabs.cached_count, slabs.ranks * slabs.width.value(), visit_if_any);
  }
};

struct GatheredRows : UnfilteredPolicy {
  using Weights = LogitWeights;
  using Element = float;
  static constexpr RadixKey min_sampled_key = minus_infinity_key + 1;
  static constexpr RadixKey min_slab_key = min_sampled_key;
  static constexpr int size = 0;
  static constexpr bool only_slabs = true;

  GatheredSlabs slabs;
  PenaltyTables tables;  // Only validated: the slabs already include the penalties.

  [[nodiscard]] WINNOW_INLINE bool has_valid_settings(int row) const { return tables.get_penalty(row).is_valid(); }

  [[nodiscard]] WINNOW_INLINE std::size_t get_scratch_bytes() const { return slabs.cached_count * sizeof(KeyIndex); }

  template <class Team>
  WINNOW_INLINE GatheredRow make_row(const Team& /*team*/, int row, std::byte* scratch) const {
    return {{nullptr, 0, 0, 0}, slabs, row, reinterpret_cast<KeyIndex*>(scratch)};
  }

  template <class Team>
  WINNOW_INLINE void load_filter(const Team& team, GatheredRow& row, const FaultSink& /*faults*/) const {
    const auto store = [&](int i, KeyIndex pair) { row.cached_pairs[i] = pair; };
    if (slabs.cached_count > 4 * Team::size) return slabs.load_pairs<16>(team, row.row, 0, slabs.cached_count, store);
    slabs.load_pairs<4>(team, row.row, 0, slabs.cached_count, store);
  }
};

}  // namespace winnow::detail
