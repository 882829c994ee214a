// How a sequence is divided into regions. Region g is tokens R g to R g + R - 1.
//
// The query at position t has its own region c, and selects from regions 0 to c - 1. Its row of N regions has padding
// on the left, then the selected regions, then c, which stands for tokens R c to t. The last m = min(c + 1, N) entries
// are valid, and give L = R (m - 1) + t + 1 - R c tokens.
#pragma once

#include <Kokkos_Core.hpp>

#include <cstdint>

namespace winnow {

/// The default R.
inline constexpr int region_tokens = 8;
inline constexpr int max_region_size = 128;

enum class RegionBoundary {
  own_region,        ///< c = t / R
  complete_regions,  ///< c = (t + 1) / R. If t completes a region, c has no token, and t may not attend to itself.
};

struct RegionLayout {
  int region_size = region_tokens;  ///< R, a power of two. It need not divide the page size.
  RegionBoundary boundary = RegionBoundary::own_region;

  /// Returns R c for a `position` >= 0.
  [[nodiscard]] KOKKOS_INLINE_FUNCTION constexpr std::uint32_t get_own_region_start(int position) const {
    const std::uint32_t offset = boundary == RegionBoundary::complete_regions ? 1 : 0;
    return (position + offset) & ~(region_size - 1U);
  }
};

/// L, the tokens of a query at `position` >= 0 whose row has `region_count` >= 1 columns.
KOKKOS_INLINE_FUNCTION constexpr std::int64_t selected_tokens(int position, int region_count,
                                                              const RegionLayout& layout = {}) {
  const std::int64_t start = layout.get_own_region_start(position);
  const std::int64_t max_earlier = std::int64_t{layout.region_size} * (region_count - 1);
  return (start < max_earlier ? start : max_earlier) + position + 1 - start;
}

}  // namespace winnow
