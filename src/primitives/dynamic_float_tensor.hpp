#pragma once

#include "core/strided.hpp"
#include "primitives/pack.hpp"

namespace winnow::detail {

/// A tensor with contiguous rows whose element type, float or a 16-bit type, is known at run time. Kernels pass that
/// 16-bit type as `Half`, so that those without float16 support do not test for it.
template <int Rank>
struct DynamicFloatTensor {
  Strided<std::uint8_t, Rank> bytes;
  bool is_float = false;
  bool is_float16 = false;

  template <class Tensor>
  static DynamicFloatTensor from_tensor(const Tensor& tensor) {
    return {strided_bytes(tensor), tensor.template holds<float>(), tensor.template holds<float16>()};
  }

  /// For float and bfloat16.
  template <class... Indices>
  WINNOW_INLINE float operator()(Indices... indices) const {
    const void* element = bytes.at(indices...);
    return is_float ? *static_cast<const float*>(element) : static_cast<float>(*static_cast<const bfloat16*>(element));
  }

  /// Loads `count` values from an element on, and zero-fills the rest.
  template <int N, class Half = bfloat16, class... Indices>
  [[nodiscard]] WINNOW_INLINE Floats<N> load(int count, Indices... indices) const {
    const void* source = bytes.at(indices...);
    return is_float ? to_floats(load_pack<float, N>(source, count)) : to_floats(load_pack<Half, N>(source, count));
  }

  template <class Half = bfloat16, int N, class... Indices>
  WINNOW_INLINE void store(const Floats<N>& values, int count, Indices... indices) const {
    if (is_float) {
      store_pack(bytes.at(indices...), to_pack<float>(values), count);
    } else {
      store_pack(bytes.at(indices...), to_pack<Half>(values), count);
    }
  }

  /// For a kernel that is not compiled for one 16-bit type.
  template <int N, class... Indices>
  WINNOW_INLINE void store_any(const Floats<N>& values, int count, Indices... indices) const {
    if (is_float16) return store_pack(bytes.at(indices...), to_pack<float16>(values), count);
    store(values, count, indices...);
  }

  template <class Half = bfloat16, class... Indices>
  WINNOW_INLINE void set(float value, Indices... indices) const {
    void* element = bytes.at(indices...);
    if (is_float) {
      *static_cast<float*>(element) = value;
    } else {
      *static_cast<Half*>(element) = downcast<Half>(value);
    }
  }
};

}  // namespace winnow::detail
