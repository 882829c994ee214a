// The scales of a QK warp's 16 rows in a format with block scales. A lane has the keys lane / 4 and lane / 4 + 8, as in
// an A operand, and the four lanes that share them each decode a quarter of their scales.
#pragma once

#include "attention/mla/sm90/shared.hpp"
#include "cache/block_codec.hpp"

namespace winnow::detail::sm90 {

template <class C>
WINNOW_DEVICE std::uint32_t load_fp4_mask(const std::uint8_t* rows) {
  return *reinterpret_cast<const std::uint32_t*>(rows + C::fp4_mask_offset);
}

/// Replaces the E2M1 codes in a warp's `nvfp4` rows by the E4M3 codes of the same values. 16 lanes take a row.
template <class C>
WINNOW_DEVICE void widen_fp4_rows(std::uint8_t* rows, unsigned lane) {
  const std::uint32_t fp4_rows = load_fp4_mask<C>(rows);
#pragma unroll 2
  for (unsigned key = lane / 16; fp4_rows != 0 && key < warp_keys; key += 2) {
    std::uint8_t* row = rows + key * C::row_stride;
    const auto codes = load_pack<std::uint8_t, 16, true>(row + lane % 16 * 16);
    Pack<std::uint8_t, 32> widened;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const std::uint32_t word = codes.words[i / 2];
      const std::uint32_t magnitudes = __byte_perm(0x3C383000, 0x4C484440, (word & 0x77777777) >> i % 2 * 16);
      widened.words[i] = magnitudes | __byte_perm(0x8000, 0, (word >> 3 & 0x11111111) >> i % 2 * 16);
    }
    __syncwarp();
    if ((fp4_rows >> key & 1) != 0) store_pack<true>(row + lane % 16 * 32, widened);
  }
  __syncwarp();
}

/// Splits a key's scales into 2^e and float16 ratios. Its operands are then its values times a gain, 2^(6 - e).
template <class C>
class BlockScales {
 public:
  WINNOW_DEVICE BlockScales(std::uint8_t* rows, int lane) : rows_(rows), lane_(lane) {
    Floats<lane_groups> scales[2];
#pragma unroll
    for (int key = 0; key < 2; ++key) {
      scales[key] = load_scales(lane / 4 + 8 * key);
      float max_scale = C::has_tail ? load_tail(rows + (lane / 4 + 8 * key) * C::row_stride, key) : 0;
#pragma unroll
      for (const float scale : scales[key].values) max_scale = fmaxf(max_scale, fabsf(scale));
      exponents_[key] = get_key_exponent(reduce_across_columns(max_scale, Max{}));
    }
#pragma unroll
    for (int i = 0; i < lane_groups; ++i)
      ratios_[i] = pack_pair<float16>(scales[0][i] * get_gain(0), scales[1][i] * get_gain(1));
  }

  WINNOW_DEVICE float get_inverse_gain(int key) const { return power_of_two(exponents_[key] - C::ratio_exponent); }

  /// Gives the tail as four k-blocks of float16, and replaces it by those in shared memory. Each k-block has its even
  /// columns and then its odd ones, which is the order of the codes in P V.
  WINNOW_DEVICE void convert_tail(Fragment (&k_blocks)[4]) const {
    const std::uint32_t address = get_shared_address(rows_ + lane_ % 16 * C::row_stride + lane_ / 16 * 16);
    __syncwarp();
#pragma unroll
    for (int k_block = 0; k_block < 4; ++k_block) {
#pragma unroll
      for (int key = 0; key < 2; ++key) {
        const Floats<4> values = to_floats(tail_[key][k_block]);
        const float gain = get_gain(key);
        k_blocks[k_block].matrix[key] = pack_pair<float16>(values[0] * gain, values[2] * gain);
        k_blocks[k_block].matrix[key + 2] = pack_pair<float16>(values[1] * gain, values[3] * gain);
      }
      store_fragment(address + C::code_width + 32 * k_block, k_blocks[k_block]);
    }
  }

  /// Scales four k-blocks of upcast codes, which start at `first_column`.
  WINNOW_DEVICE void apply_ratios(Fragment (&k_blocks)[4], int first_column) const {
    __half2 ratios;
#pragma unroll
    for (int k_block = 0; k_block < 4; ++k_block) {
      const int group = (first_column + 16 * k_block) / C::group_width;
      if (16 * k_block % C::group_width == 0)
        ratios = bit_cast<__half2>(__shfl_sync(~0U, ratios_[group % lane_groups], group / lane_groups, 4));
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        std::uint32_t& pair = k_blocks[k_block].matrix[i];
        const __half2 ratio = i % 2 == 0 ? __low2half2(ratios) : __high2half2(ratios);
        pair = bit_cast<std::uint32_t>(__hmul2(bit_cast<__half2>(pair), ratio));
      }
    }
  }

  /// `valid` has a bit for each of the warp's keys.
  WINNOW_DEVICE void store_table(KeyScales<C::scale_groups>& table, int warp, std::uint32_t valid) const {
#pragma unroll
    for (int i = 0; i < 2 * lane_groups; ++i) {
      table.ratios[lane_ % 4 * lane_groups + i / 2][table.get_ratio_index(warp, lane_ / 4 + i % 2 * 8)] =
          static_cast<std::uint16_t>(ratios_[i / 2] >> i % 2 * 16);
    }
    const int key = lane_ / 4 + lane_ % 2 * 8;
    const int exponent = lane_ % 2 == 0 ? +exponents_[0] : +exponents_[1];
    table.store_exponent(warp, key, lane_ % 4 >= 2, exponent, (valid >> key & 1) != 0);
    if (C::has_tail || C::has_fp4_rows) fence_proxy_async();  // A bulk copy overwrites the converted values.
  }

 private:
  static constexpr int lane_groups = C::scale_groups / 4;

  WINNOW_DEVICE float get_gain(int key) const { return power_of_two(C::ratio_exponent - exponents_[key]); }

  WINNOW_DEVICE Floats<lane_groups> load_scales(int key) const {
    constexpr int code_count = min(lane_groups, 4);
    using Codes = std::conditional_t<code_count == 2, std::uint16_t, std::uint32_t>;
    const std::uint8_t* stored = rows_ + key * C::row_stride + C::bytes;
    if constexpr (C::has_fp4_rows) {
      if ((load_fp4_mask<C>(rows_) >> key & 1) != 0)
        return to_floats(load_pack<float8_e4m3, lane_groups, true>(stored + lane_ % 4 * lane_groups));
    }
    std::uint32_t codes = reinterpret_cast<const Codes*>(stored)[lane_ % 4];
    if (C::has_tail && lane_ % 4 == 3) codes &= 0xFF;  // The tail has no scale.
    Floats<lane_groups> scales;
#pragma unroll
    for (int i = 0; i < lane_groups; ++i) scales[i] = decode_ue8m0(codes >> i * code_count / lane_groups * 8 & 0xFF);
    return scales;
  }

  /// Returns the scale with which this lane's values would be codes below 2^9.
  WINNOW_DEVICE float load_tail(const std::uint8_t* row, int key) {
    std::uint32_t amax = 0;
#pragma unroll
    for (int k_block = 0; k_block < 4; ++k_block) {
      tail_[key][k_block] = load_pack<bfloat16, 4, true>(row + C::code_width + 32 * k_block + lane_ % 4 * 8);
#pragma unroll
      for (const std::uint32_t pair : tail_[key][k_block].words) amax = get_max_magnitudes(amax, pair);
    }
    return get_max_magnitude(amax) * 0x1p-8F;
  }

  std::uint8_t* rows_;
  unsigned lane_;
  int exponents_[2];
  std::uint32_t ratios_[lane_groups];  // Of the two keys.
  Pack<bfloat16, 4> tail_[2][4];       // [key][k-block]
};

}  // namespace winnow::detail::sm90
