// Moves data between std::vector and row-major Views. Also used by perf/ and examples/.
#pragma once

#include <Kokkos_Core.hpp>
#include <cstddef>
#include <stdexcept>
#include <vector>

namespace winnow::test {

template <class T, std::size_t Rank>
struct Pointers {
  using type = typename Pointers<T*, Rank - 1>::type;
};
template <class T>
struct Pointers<T, 0> {
  using type = T;
};

/// A row-major View in the memory of an execution space.
template <class Space, class T, std::size_t Rank = 1>
using Array = Kokkos::View<typename Pointers<T, Rank>::type, Kokkos::LayoutRight, typename Space::memory_space>;

/// An uninitialised View.
template <class Space, class T, class... Extents>
auto allocate(Extents... extents) {
  return Array<Space, T, sizeof...(Extents)>(Kokkos::view_alloc(Kokkos::WithoutInitializing, "array"),
                                             static_cast<std::size_t>(extents)...);
}

/// The memory of a contiguous View as bytes, so that all element types and ranks share one deep_copy.
template <class View>
auto bytes_of(const View& view) {
  if (!view.span_is_contiguous()) throw std::invalid_argument("bytes_of: the View has gaps");
  using Bytes = Kokkos::View<char*, typename View::memory_space, Kokkos::MemoryUnmanaged>;
  return Bytes(const_cast<char*>(reinterpret_cast<const char*>(view.data())), view.size() * sizeof(*view.data()));
}

template <class T>
auto bytes_of(const std::vector<T>& values) {
  return bytes_of(Kokkos::View<const T*, Kokkos::HostSpace>(values.data(), values.size()));
}

/// Overwrites a contiguous View.
template <class View>
void assign(const View& view, const std::vector<typename View::value_type>& values) {
  Kokkos::deep_copy(bytes_of(view), bytes_of(values));
}

/// `to_view<Space>(values)` has rank 1, and `to_view<Space>(values, rows, columns)` rank 2.
template <class Space, class T, class... Extents>
auto to_view(const std::vector<T>& values, Extents... extents) {
  if constexpr (sizeof...(Extents) == 0) {
    return to_view<Space>(values, values.size());
  } else {
    auto view = allocate<Space, T>(extents...);
    assign(view, values);
    return view;
  }
}

/// A View whose every element is `value`.
template <class Space, class T, class... Extents>
auto filled(T value, Extents... extents) {
  return to_view<Space>(std::vector<T>((static_cast<std::size_t>(extents) * ...), value), extents...);
}

/// Waits for all queued work, then copies a contiguous View in memory order.
template <class View>
auto to_vector(const View& view) {
  std::vector<typename View::non_const_value_type> values(view.size());
  Kokkos::deep_copy(bytes_of(values), bytes_of(view));
  return values;
}

}  // namespace winnow::test
