// Quantization of the indexer's keys and queries. A warp encodes one row: to FP8 with one power-of-two scale, or to
// MXFP4.
#pragma once

#include <winnow/index_cache.hpp>

#include <utility>

#include "cache/block_codec.hpp"
#include "primitives/collectives.hpp"
#include "primitives/dynamic_float_tensor.hpp"

namespace winnow::detail {

/// Multiplies a row by the Sylvester Hadamard matrix over sqrt(`width`), and rounds it to bfloat16. Each lane has `N`
/// adjacent values, and `width` is a power of two.
template <class Team, int N>
WINNOW_INLINE void apply_hadamard_transform(const Team& team, Floats<N>& values, int width) {
  for (int distance = 1; distance < N; distance *= 2) {
    for (int pair = 0; distance < width && pair < N / 2; ++pair) {
      const int i = pair + (pair & -distance);
      const float difference = values[i] - values[i + distance];
      values[i] += values[i + distance];
      values[i + distance] = difference;
    }
  }
  WINNOW_UNROLL_BY(1)
  for (int mask = 1; mask * N < width; mask *= 2) {
    for (float& value : values.values)
      value = team.shuffle_xor(value, mask) + ((team.lane() & mask) != 0 ? -value : value);
  }
  const float factor = divide_rounded(1, sqrtf(static_cast<float>(width)));
  for (float& value : values.values) value *= factor;
  values = to_floats(to_pack<bfloat16>(values));
}

/// Writes the MXFP4 codes and scales of a row. Each lane has `N` adjacent values. A block that is not finite becomes
/// NaN.
template <class Team, int N>
WINNOW_INLINE Fault encode_mxfp4(const Team& team, const Floats<N>& values, int width, RowAddress row) {
  constexpr int lane_block = min(N, mxfp4_block_width);
  Fault fault = Fault::none;
  for (int first = 0; first < N; first += lane_block) {
    std::uint32_t max_bits = 0;
    WINNOW_UNROLL
    for (int i = 0; i < lane_block; ++i)
      max_bits = max(max_bits, bit_cast<std::uint32_t>(values[first + i]) & magnitude_mask);
    max_bits = team.template warp_reduce<mxfp4_block_width / lane_block>(max_bits, Max{});
    const int column = team.lane() * N + first;
    if (column >= width) break;
    const bool is_finite = max_bits < infinity_bits;
    const float min_scale = is_finite ? max(divide_rounded(bit_cast<float>(max_bits), 6), 0x1p-126F) : 1;
    const float scale = compute_group_scale(0, min_scale);
    const float inverse = 1 / scale;
    WINNOW_UNROLL
    for (int i = 0; i < lane_block; i += 2) {
      row.data[(column + i) / 2] =
          encode_e2m1(values[first + i] * inverse) | encode_e2m1(values[first + i + 1] * inverse) << 4;
    }
    if (column % mxfp4_block_width == 0)
      row.scales[column / mxfp4_block_width] = is_finite ? bit_cast<std::uint32_t>(scale) >> 23 : 0xFF;
    if (!is_finite) fault = Fault::non_finite_input;
  }
  return fault;
}

/// Returns the `codec_width` values from `column` on. They are exact in bfloat16.
WINNOW_INLINE CodecValues decode_mxfp4(const std::uint8_t* codes, const std::uint8_t* scales, int column) {
  const auto pack = load_pack<std::uint8_t, codec_width / 2>(codes + column / 2);
  const float scale = decode_ue8m0(scales[column / mxfp4_block_width]);
  CodecValues values;
  WINNOW_UNROLL
  for (int i = 0; i < codec_width; ++i) values[i] = scale * decode_e2m1(pack.words[i / 8] >> i % 8 * 4);
  return values;
}

struct KeyEncoder {
  int width;
  bool applies_hadamard = false;
  float min_scale = min_group_scale;

  /// Writes the codes of a row of at most `Width` values, in MXFP4 if `target` has scales. Returns its scale and its
  /// fault.
  template <int Width = scale_group_width, class Team, int Rank, class... Indices>
  WINNOW_INLINE std::pair<float, Fault> encode(const Team& team, const DynamicFloatTensor<Rank>& rows,
                                               RowAddress target, Indices... row) const {
    if constexpr (Width < max_index_width) {
      if (width > Width) return encode<max_index_width>(team, rows, target, row...);
    }
    constexpr int n = Width / Team::warp_size;
    const int first = team.lane() * n;
    Floats<n> values = rows.template load<n>(width - first, row..., first);
    if (applies_hadamard) apply_hadamard_transform(team, values, width);
    if (target.scales != nullptr) return {1, encode_mxfp4(team, values, width, target)};
    // The integer maximum of the magnitudes is the amax, and also shows a NaN or an infinity.
    std::uint32_t max_bits = 0;
    WINNOW_UNROLL
    for (int i = 0; i < n; ++i) max_bits = max(max_bits, bit_cast<std::uint32_t>(values[i]) & magnitude_mask);
    max_bits = warp_all_reduce(team, max_bits, Max{});
    auto amax = bit_cast<float>(max_bits);
    Fault fault = Fault::none;
    if (max_bits >= infinity_bits) [[unlikely]] {
      amax = warp_amax<Team::warp_size>(team, values);
      fault = Fault::non_finite_input;
    }
    const float scale = compute_group_scale(amax, min_scale);
    const float inverse = 1 / scale;  // Of a power of two, and so exact.
    WINNOW_UNROLL
    for (int i = 0; i < n; ++i) values[i] *= inverse;
    store_pack(target.data + first, to_pack<float8_e4m3>(values), width - first);
    return {scale, fault};
  }
};

inline void check_hadamard_width(const Checks& checks, bool apply_hadamard, std::int64_t width) {
  checks.require(!apply_hadamard || (width & (width - 1)) == 0,
                 "apply_hadamard is set with a width of {}, expected a power of two", width);
}

}  // namespace winnow::detail
