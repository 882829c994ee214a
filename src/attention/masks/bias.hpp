#pragma once

#include <winnow/masks/stored.hpp>

#include "primitives/pack.hpp"

namespace winnow::detail {

/// `bias_of`, with the hardware's conversion.
template <class Element>
WINNOW_INLINE float convert_bias(Element element) {
  if constexpr (std::is_same_v<Element, float16>) {
    const float value = to_floats(Pack<float16, 2>{{element.bits}})[0];
    return value <= -65504 ? hidden_score : value;
  } else {
    return bias_of(element);
  }
}

}  // namespace winnow::detail
