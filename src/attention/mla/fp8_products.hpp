// The roundings that define `AttentionOptions::fp8_products`, in every kernel.
#pragma once

#include "cache/codec.hpp"

namespace winnow::detail {

/// A weight is rounded to E4M3 at the scale that makes the running maximum's 2^8, which is exact.
inline constexpr int fp8_weight_exponent = 8;

/// Returns the factor by which a head's query is multiplied before it is rounded to E4M3. `amax` is its largest
/// magnitude, which is then exact.
WINNOW_INLINE float get_fp8_query_gain(float amax) { return fp8_max / fmaxf(amax, 0x1p-118F); }

}  // namespace winnow::detail
