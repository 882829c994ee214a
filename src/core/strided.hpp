// Arguments as kernels hold them: small, trivially copyable and without ownership.
#pragma once

#include <winnow/tensor.hpp>

#include <bit>
#include <cstdint>

#include "core/arithmetic.hpp"

namespace winnow::detail {

template <class T, int Rank>
struct Strided {
  T* data = nullptr;
  std::int64_t stride[Rank] = {};

  WINNOW_INLINE explicit operator bool() const { return data != nullptr; }

  /// The address of an element, or with fewer indices than axes, of the start of that slice.
  template <class... Indices>
  WINNOW_INLINE T* at(Indices... indices) const {
    static_assert(sizeof...(Indices) <= Rank);
    T* element = data;
    int axis = 0;
    ((element += static_cast<std::int64_t>(indices) * stride[axis++]), ...);
    return element;
  }

  template <class... Indices>
  WINNOW_INLINE T& operator()(Indices... indices) const {
    static_assert(sizeof...(Indices) == Rank);
    return *at(indices...);
  }

  /// The rest of each row, from an element on.
  [[nodiscard]] Strided from_column(std::int64_t column) const {
    Strided rest = *this;
    rest.data += column * stride[Rank - 1];
    return rest;
  }
};

/// The tensor's elements as `T`, which has the size of the type it holds. Null for an absent tensor.
template <class T, class Space, int Rank, class... Elements>
Strided<T, Rank> strided(const BasicTensor<Space, Rank, Elements...>& tensor) {
  Strided<T, Rank> result{static_cast<T*>(const_cast<void*>(tensor.data()))};
  for (int axis = 0; axis < Rank; ++axis) result.stride[axis] = tensor.stride(axis);
  return result;
}

template <class Space, int Rank, class Element>
Strided<Element, Rank> strided(const BasicTensor<Space, Rank, Element>& tensor) {
  return strided<Element, Space>(tensor);
}

/// The tensor's bytes, with strides in bytes.
template <class Space, int Rank, class... Elements>
Strided<std::uint8_t, Rank> strided_bytes(const BasicTensor<Space, Rank, Elements...>& tensor) {
  auto result = strided<std::uint8_t>(tensor);
  for (auto& stride : result.stride) stride *= tensor.element_bytes();
  return result;
}

template <class T, int Rank>
Strided<const T, Rank> as_const(const Strided<T, Rank>& tensor) {
  return bit_cast<Strided<const T, Rank>>(tensor);
}

template <class T, int Rank>
Strided<std::uint8_t, Rank> as_bytes(const Strided<T, Rank>& tensor) {
  auto result = bit_cast<Strided<std::uint8_t, Rank>>(tensor);
  for (auto& stride : result.stride) stride *= sizeof(T);
  return result;
}

/// The same elements behind a new first axis of extent 1.
template <class T, int Rank>
Strided<T, Rank + 1> with_leading_axis(const Strided<T, Rank>& tensor) {
  Strided<T, Rank + 1> result{tensor.data};
  for (int axis = 0; axis < Rank; ++axis) result.stride[axis + 1] = tensor.stride[axis];
  return result;
}

/// Calls `visit` with a value of the tensor's element type, which is float, bfloat16 or float16.
template <class Tensor, class Visit>
void with_float_type(const Tensor& tensor, const Visit& visit) {
  if (tensor.template holds<bfloat16>()) return visit(bfloat16{});
  if (tensor.template holds<float16>()) return visit(float16{});
  visit(float{});
}

/// An int32 or int64 output. An int64 element is written as its two little-endian words.
template <int Rank>
struct StridedIndexOutput {
  Strided<std::int32_t, Rank> low_words;
  bool is_int64 = false;

  WINNOW_INLINE explicit operator bool() const { return static_cast<bool>(low_words); }

  template <class... Indices>
  WINNOW_INLINE void store(std::int32_t value, Indices... indices) const {
    std::int32_t* words = low_words.at(indices...);
    words[0] = value;
    if (is_int64) words[1] = value >> 31;
  }
};

template <class Space, int Rank, class... Elements>
StridedIndexOutput<Rank> make_index_output(const BasicTensor<Space, Rank, Elements...>& tensor) {
  static_assert(std::endian::native == std::endian::little);
  StridedIndexOutput<Rank> output{strided<std::int32_t>(tensor), tensor.element_bytes() == sizeof(std::int64_t)};
  for (auto& stride : output.low_words.stride) stride *= output.is_int64 ? 2 : 1;
  return output;
}

/// Whether every row (the last axis) starts on a multiple of `bytes`.
template <class T, int Rank>
bool rows_aligned(const Strided<T, Rank>& tensor, int bytes) {
  auto offsets = reinterpret_cast<std::uintptr_t>(tensor.data);
  for (int axis = 0; axis + 1 < Rank; ++axis) offsets |= static_cast<std::uintptr_t>(tensor.stride[axis]) * sizeof(T);
  return offsets % bytes == 0;
}

}  // namespace winnow::detail
