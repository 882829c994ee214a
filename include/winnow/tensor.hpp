// How Views cross into the compiled library.
#pragma once

#include <winnow/owner.hpp>
#include <winnow/types.hpp>

#include <Kokkos_Core.hpp>

#include <array>
#include <cstdint>
#include <type_traits>
#include <utility>

namespace winnow {
namespace detail {

/// True if an argument declared as `Allowed` takes elements of type `Actual`: a const argument takes either kind.
template <class Actual, class Allowed>
inline constexpr bool converts = std::is_same_v<Actual, Allowed> || std::is_same_v<const Actual, Allowed>;

/// Returns the index of `Actual` among `Allowed`, or -1.
template <class Actual, class... Allowed>
constexpr int element_index() {
  int index = 0;
  return ((converts<Actual, Allowed> || (++index, false)) || ...) ? index : -1;
}

struct ElementType {
  std::int8_t index = 0;  ///< Among those that the argument allows.
  std::int8_t bytes = 0;
  bool is_const = false;
};

template <class Actual, class... Allowed>
struct CheckedElement {
  static constexpr int index = element_index<Actual, Allowed...>();
  static_assert(index >= 0,
                "winnow: the argument does not take this element type, or is an output and was given const");
  static constexpr ElementType type{index, sizeof(Actual), std::is_const_v<Actual>};
};

/// What a tensor is, whatever its elements. Its members are out of line, so that a user's calls compile quickly.
template <int Rank>
struct ErasedView {
  using Shape = std::array<std::int64_t, Rank>;

  ErasedView() noexcept;
  ErasedView(const void* address, const Shape& view_extents, const Shape& view_strides, ElementType element,
             const Owner& shared = {}) noexcept;
  ErasedView(const ErasedView& other) noexcept;
  ErasedView& operator=(const ErasedView& other) noexcept;
  ~ErasedView();

  const void* data = nullptr;
  Shape extents{};
  Shape strides{};
  ElementType type{};
  Owner owner{};
};

/// A program compiles this once for each type of View that it passes.
template <class View, int... Axes>
[[gnu::noinline]] ErasedView<sizeof...(Axes)> erase(const View& view, ElementType type,
                                                    std::integer_sequence<int, Axes...> /*axes*/) noexcept {
  return {view.data(),
          {static_cast<std::int64_t>(view.extent(Axes))...},
          {static_cast<std::int64_t>(view.stride(Axes))...},
          type,
          Owner(view)};
}

}  // namespace detail

/// A View of any layout, reduced to its address, extents and strides. It shares ownership of a managed View.
template <class MemorySpace, int Rank, class... Elements>
class BasicTensor {
 public:
  using Shape = std::array<std::int64_t, Rank>;

  /// An absent optional argument.
  BasicTensor() noexcept {}  // NOLINT(modernize-use-equals-default): that would have callers clear it address.

  template <class Data, class... Properties>
  BasicTensor(const Kokkos::View<Data, Properties...>& view)  // NOLINT(google-explicit-constructor)
      : view_(detail::erase(
            view, detail::CheckedElement<typename Kokkos::View<Data, Properties...>::value_type, Elements...>::type,
            std::make_integer_sequence<int, Rank>{})) {
    using View = Kokkos::View<Data, Properties...>;
    static_assert(int{View::traits::rank} == Rank, "winnow: this View's rank is not the argument's");
    static_assert(Kokkos::SpaceAccessibility<MemorySpace, typename View::memory_space>::accessible,
                  "winnow: the context's execution space cannot access this View's memory space");
  }

  /// A tensor that is declared with some of these element types.
  template <class... Others>
    requires((detail::element_index<Others, Elements...>() >= 0) && ...)
  BasicTensor(const BasicTensor<MemorySpace, Rank, Others...>& other)  // NOLINT(google-explicit-constructor)
      : view_(other.erased()) {
    constexpr std::int8_t type_indices[] = {detail::element_index<Others, Elements...>()...};
    view_.type.index = type_indices[view_.type.index];
  }

  /// Unowned memory, as in an unmanaged View. Strides count elements. `owner` may be that of a View over it.
  template <class Element>
  BasicTensor(Element* data, const Shape& extents, const Shape& strides, const detail::Owner& owner = {})
      : view_(data, extents, strides, detail::CheckedElement<Element, Elements...>::type, owner) {}

  /// False for an absent argument or a default-constructed View.
  explicit operator bool() const { return view_.data != nullptr || view_.extents != Shape{}; }

  template <class Element>
  [[nodiscard]] bool holds() const {
    return view_.type.index == detail::element_index<Element, Elements...>();
  }
  [[nodiscard]] bool is_const() const { return view_.type.is_const; }
  [[nodiscard]] const void* data() const { return view_.data; }
  [[nodiscard]] int element_bytes() const { return view_.type.bytes; }
  [[nodiscard]] const Shape& extents() const { return view_.extents; }
  [[nodiscard]] const Shape& strides() const { return view_.strides; }
  [[nodiscard]] std::int64_t extent(int axis) const { return view_.extents[axis]; }
  [[nodiscard]] std::int64_t stride(int axis) const { return view_.strides[axis]; }
  [[nodiscard]] const detail::Owner& owner() const { return view_.owner; }
  [[nodiscard]] const detail::ErasedView<Rank>& erased() const { return view_; }

 private:
  detail::ErasedView<Rank> view_;
};

/// An argument of an op that runs on `Exec`: pass any `Kokkos::View` of this rank with one of these element types.
template <class Exec, int Rank, class... Elements>
using Tensor = BasicTensor<typename Exec::memory_space, Rank, Elements...>;

/// Indices, lengths and counts. An int64 value outside int32's range is a fault.
template <class MemorySpace, int Rank>
using BasicIndexTensor = BasicTensor<MemorySpace, Rank, const std::int32_t, const std::int64_t>;
template <class Exec, int Rank>
using IndexTensor = BasicIndexTensor<typename Exec::memory_space, Rank>;

/// Offsets, positions and page numbers, which may also be uint32.
template <class MemorySpace, int Rank>
using BasicOffsetTensor = BasicTensor<MemorySpace, Rank, const std::int32_t, const std::uint32_t, const std::int64_t>;
template <class Exec, int Rank>
using OffsetTensor = BasicOffsetTensor<typename Exec::memory_space, Rank>;

template <class Exec, int Rank>
using IndexOutput = Tensor<Exec, Rank, std::int32_t, std::int64_t>;

template <class MemorySpace, int Rank>
using BasicFloatTensor = BasicTensor<MemorySpace, Rank, const float, const bfloat16, const float16>;
template <class Exec, int Rank>
using FloatTensor = BasicFloatTensor<typename Exec::memory_space, Rank>;

/// An optional output with one entry per row, 0 or a `Fault`. A call that is given one records no fault to throw.
template <class Exec>
using Status = Tensor<Exec, 1, std::int32_t>;

}  // namespace winnow
