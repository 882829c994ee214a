// Encoding and decoding of cache rows. A warp processes one quantization group, and each lane adjacent values of it.
#pragma once

#include <cmath>

#include "cache/rows.hpp"
#include "primitives/pack.hpp"
#include "primitives/rounding.hpp"

namespace winnow::detail {

inline constexpr float fp8_max = 448;

template <class Team>
inline constexpr int lane_vector_size = scale_group_width / Team::warp_size;

/// Returns the largest magnitude among the values of `Lanes` adjacent lanes, ignoring NaN.
template <int Lanes, class Team, int N>
WINNOW_INLINE float warp_amax(const Team& team, const Floats<N>& values) {
  float amax = 0;
  WINNOW_UNROLL
  for (int i = 0; i < N; ++i) amax = max(amax, fabsf(values[i]));
  return team.template warp_reduce<Lanes>(amax, Max{});
}

inline constexpr float min_group_scale = 1e-4F;
inline constexpr float min_block_scale = 1e-4F / fp8_max;

/// Returns 2^ceil(log2(max(amax / 448, min_scale))).
WINNOW_INLINE float compute_group_scale(float amax, float min_scale = min_group_scale) {
  return bit_cast<float>((bit_cast<std::uint32_t>(max(amax / fp8_max, min_scale)) + 0x7FFFFF) & infinity_bits);
}

/// Returns `non_finite_input` if one of `values` is NaN or infinite.
template <int N>
WINNOW_INLINE Fault check_finite(const Floats<N>& values) {
  std::uint32_t max_magnitude = 0;
  WINNOW_UNROLL
  for (int i = 0; i < N; ++i) max_magnitude = max(max_magnitude, bit_cast<std::uint32_t>(values[i]) & magnitude_mask);
  return max_magnitude >= infinity_bits ? Fault::non_finite_input : Fault::none;
}

/// Divides `values` by `scale` before their conversion to E4M3. Returns `non_finite_input` if one of them is infinite,
/// since that conversion saturates an infinity. It keeps a NaN.
template <class Team, int N>
WINNOW_INLINE Fault divide_by_scale(Floats<N>& values, float scale) {
  if constexpr (Team::is_simt) {
    // Far from overflow, one correction of a product with the reciprocal gives the E4M3 value of the exact division.
    // One range check thus replaces that of each division, and the check for infinities.
    float amax = scale;
    WINNOW_UNROLL
    for (int i = 0; i < N; ++i) amax = fmaxf(amax, fabsf(values[i]));
    if (amax < 0x1p60F && scale > 0x1p-60F) [[likely]] {
      const float reciprocal = divide_rounded(1, scale);
      WINNOW_UNROLL
      for (int i = 0; i < N; ++i) {
        const float quotient = multiply_rounded(values[i], reciprocal);
        values[i] = fmaf(-fmaf(quotient, scale, -values[i]), reciprocal, quotient);
      }
      return Fault::none;
    }
  }
  int has_infinity = 0;
  WINNOW_UNROLL
  for (int i = 0; i < N; ++i) {
    has_infinity |= fabsf(values[i]) == infinity ? 1 : 0;
    values[i] = divide_rounded(values[i], scale);
  }
  return has_infinity != 0 ? Fault::non_finite_input : Fault::none;
}

/// Divides `values` by a result of `compute_group_scale`: a power of 2, whose reciprocal is exact, or infinity.
template <int N>
WINNOW_INLINE void divide_by_group_scale(Floats<N>& values, float scale) {
  const auto reciprocal = bit_cast<float>(max(0x7F000000 - bit_cast<std::int32_t>(scale), 0));
  WINNOW_UNROLL
  for (int i = 0; i < N; ++i) values[i] *= reciprocal;
}

/// Writes one quantization group of `row` from the lanes' `values`, which are zero past the group's end. Returns a
/// fault if this lane saturated an infinity. In a group with its own scale, an infinity decodes to NaN.
template <class Team>
WINNOW_INLINE Fault encode_group(const Team& team, const RowLayout& layout, const QuantizationGroup& group,
                                 std::uint8_t* row, Floats<lane_vector_size<Team>> values) {
  const int first = team.lane() * lane_vector_size<Team>;
  const int count = group.width - first;
  if (!group.is_fp8) {
    store_pack(row + group.offset + 2 * first, to_pack<bfloat16>(values), count);
    return Fault::none;
  }
  Fault fault = Fault::none;
  if (group.has_scale) {
    const float scale = compute_group_scale(warp_amax<Team::warp_size>(team, values));
    divide_by_group_scale(values, scale);
    if (first == 0) store_pack(row + layout.scale_offset(group.index), to_pack<float>(Floats<1>{scale}));
  } else {
    fault = divide_by_scale<Team>(values, layout.cache_scale);
  }
  store_pack(row + group.offset + first, to_pack<float8_e4m3>(values), count);
  return fault;
}

/// Returns this lane's values of one quantization group of `row`.
template <class Team>
WINNOW_INLINE Floats<lane_vector_size<Team>> decode_group(const Team& team, const RowLayout& layout,
                                                          const QuantizationGroup& group, const std::uint8_t* row) {
  constexpr int n = lane_vector_size<Team>;
  const int first = team.lane() * n;
  const int count = group.width - first;
  Floats<n> values = group.is_fp8 ? to_floats(load_pack<float8_e4m3, n>(row + group.offset + first, count))
                                  : to_floats(load_pack<bfloat16, n>(row + group.offset + 2 * first, count));
  const float scale = layout.cache_scale * layout.load_group_scale(row, group);
  WINNOW_UNROLL
  for (int i = 0; i < n; ++i) values[i] *= scale;
  return values;
}

}  // namespace winnow::detail
