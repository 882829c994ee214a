#include "core/checks.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

namespace winnow::detail {

void Checks::fail(std::string_view message, fmt::format_args values) const {
  throw Error(fmt::format("winnow::{}: {}", op_, fmt::vformat(message, values)));
}

void Checks::in_range(const char* name, std::int64_t value, std::int64_t low, std::int64_t high) const {
  require(value >= low && value <= high, "{} is {}, expected {} to {}", name, value, low, high);
}

void Checks::finite(const char* name, float value) const {
  require(std::isfinite(value), "{} is {}, expected a finite number", name, value);
}

void Checks::check_shape(const char* name, Axes extents, Axes expected) const {
  require(std::ranges::equal(extents, expected), "{} has shape {}, expected {}", name, extents, expected);
}

void Checks::check_contiguous_rows(const char* name, Axes extents, Axes strides) const {
  require(strides.back() == 1 || extents.back() == 1 || std::ranges::count(extents, 0) > 0,
          "{} has strides {}{}, expected a contiguous last axis, as in Kokkos::LayoutRight", name, strides,
          strides.front() == 1 ? " (LayoutLeft, the default on CUDA)" : "");
}

}  // namespace winnow::detail
