// The manual's blocks need Views to run on. The topics' own tests check the values; these check that a block does its
// job.
#pragma once

#include <winnow/winnow.hpp>

#include <algorithm>
#include <cmath>

#include "support/catch.hpp"
#include "support/generate.hpp"
#include "support/views.hpp"

namespace winnow::test {

using Exec = Kokkos::DefaultExecutionSpace;

template <class T = bfloat16, class... Extents>
auto normal(Extents... extents) {
  return generated<Exec, T>(Normal{static_cast<std::uint64_t>((extents + ...)), 0.3F}, extents...);
}

template <class... Extents>
auto ints(const std::vector<int>& values, Extents... extents) {
  return to_view<Exec>(values, extents...);
}

/// An output that nothing has written yet.
template <class T = bfloat16, class... Extents>
auto blank(Extents... extents) {
  return filled<Exec>(T(NAN), extents...);
}

template <class View>
bool is_written(const View& view) {
  return std::ranges::none_of(to_vector(view), [](auto value) { return std::isnan(static_cast<float>(value)); });
}

}  // namespace winnow::test
