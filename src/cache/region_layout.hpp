#pragma once

#include <winnow/region_layout.hpp>

#include <bit>

#include "core/checks.hpp"

namespace winnow::detail {

/// Checks `layout`, and returns log2(R).
inline int validate_region_layout(const Checks& checks, const RegionLayout& layout) {
  const auto size = static_cast<unsigned>(layout.region_size);
  checks.require(std::has_single_bit(size) && size <= max_region_size,
                 "layout.region_size is {}, expected a power of two from 1 to {}", layout.region_size, max_region_size);
  checks.in_range("layout.boundary", static_cast<int>(layout.boundary), 0,
                  static_cast<int>(RegionBoundary::complete_regions));
  return std::countr_zero(size);
}

}  // namespace winnow::detail
