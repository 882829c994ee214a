// Encoding and decoding of the row formats whose scales are stored apart, and of bfloat16 rows. A thread processes 16
// adjacent values. They all decode to bfloat16 exactly.
#pragma once

#include "cache/codec.hpp"

namespace winnow::detail {

inline constexpr int codec_width = 16;
using CodecValues = Floats<codec_width>;

/// Rounds to nearest even, and saturates.
WINNOW_INLINE std::uint32_t encode_e2m1(float value) {
  const float x = fabsf(value);
  const int magnitude = (x > 0.25F) + (x >= 0.75F) + (x > 1.25F) + (x >= 1.75F) + (x > 2.5F) + (x >= 3.5F) + (x > 5);
  return bit_cast<std::uint32_t>(value) >> 31 << 3 | magnitude;
}

WINNOW_INLINE float decode_e2m1(std::uint32_t code) {
  constexpr std::uint32_t doubled_magnitudes = 0xC8643210;
  return static_cast<float>(doubled_magnitudes >> 4 * (code & 7) & 15) * ((code & 8) != 0 ? -0.5F : 0.5F);
}

/// Returns 2^(code - 127), or NaN for 255.
WINNOW_INLINE float decode_ue8m0(std::uint32_t code) {
  return bit_cast<float>(code << 23 | (code == 0 || code == 255 ? 1 << 22 : 0));
}

/// The methods take a `column` that is a multiple of `codec_width`.
class BlockCodec {
 public:
  WINNOW_INLINE explicit BlockCodec(const RowLayout& layout)
      : format_(layout.format),
        block_width_(get_scale_block_width(layout.format)),
        width_(layout.latent + layout.rotary),
        quantized_width_(format_ == CacheFormat::bf16 ? 0
                                                      : (format_ == CacheFormat::fp8_ue8m0 ? layout.latent : width_)) {}

  /// `load(column)` returns the row's values from `column` on. A block with an infinity decodes to NaN.
  template <class Load>
  WINNOW_INLINE void encode(RowAddress row, int column, const Load& load) const {
    CodecValues values = load(column);
    if (column >= quantized_width_) {
      return store_pack(row.data + 2 * column - quantized_width_, to_pack<bfloat16>(values), width_ - column);
    }
    const int first = column & -block_width_;
    float amax = 0;
    WINNOW_UNROLL_BY(1)
    for (int other = first; other < first + block_width_; other += codec_width) {
      const CodecValues terms = load(other);
      WINNOW_UNROLL
      for (const float term : terms.values) amax = max(amax, fabsf(term));
    }
    const std::uint8_t scale = format_ == CacheFormat::nvfp4 ? store_e2m1(row.data + column / 2, values, amax)
                                                             : store_e4m3(row.data + column, values, amax);
    if (column != first) return;
    const int block = column >> find_highest_bit(block_width_);
    row.scales[block] = scale;
    if (format_ != CacheFormat::fp8_ue8m0 || column + block_width_ < quantized_width_) return;
    for (int padding = block + 1; padding % 8 != 0; ++padding) row.scales[padding] = 0;
  }

  /// The values past the row's end are zero.
  [[nodiscard]] WINNOW_INLINE CodecValues decode(RowAddress row, int column) const {
    if (column >= quantized_width_) {
      return to_floats(load_pack<bfloat16, codec_width>(row.data + 2 * column - quantized_width_, width_ - column));
    }
    const std::uint8_t code = row.scales[column >> find_highest_bit(block_width_)];
    CodecValues values;
    float scale = decode_ue8m0(code);
    if (format_ == CacheFormat::nvfp4) {
      const auto codes = load_pack<std::uint8_t, codec_width / 2>(row.data + column / 2);
      WINNOW_UNROLL
      for (int i = 0; i < codec_width; ++i) values[i] = decode_e2m1(codes.words[i / 8] >> i % 8 * 4);
      scale = static_cast<float>(float8_e4m3::from_bits(code));
    } else {
      values = to_floats(load_pack<float8_e4m3, codec_width>(row.data + column));
    }
    WINNOW_UNROLL
    for (float& value : values.values) value *= scale;
    return values;
  }

 private:
  /// These two return the code of the block's scale.
  WINNOW_INLINE static std::uint8_t store_e4m3(std::uint8_t* target, CodecValues values, float amax) {
    const float scale = compute_group_scale(amax, min_block_scale);
    divide_by_group_scale(values, scale);
    store_pack(target, to_pack<float8_e4m3>(values));
    return bit_cast<std::uint32_t>(scale) >> 23;
  }

  WINNOW_INLINE static std::uint8_t store_e2m1(std::uint8_t* target, const CodecValues& values, float amax) {
    const auto scale = downcast<float8_e4m3>(clamp(divide_rounded(amax, 6), 0x1p-9F, +fp8_max));
    Pack<std::uint8_t, codec_width / 2> codes{};
    WINNOW_UNROLL
    for (int i = 0; i < codec_width; ++i) {
      codes.words[i / 8] |= encode_e2m1(divide_rounded(values[i], static_cast<float>(scale))) << i % 8 * 4;
    }
    store_pack(target, codes);
    constexpr std::uint8_t nan_code = 0x7F;  // E2M1 has none, so a NaN makes its whole block NaN.
    return check_finite(values) == Fault::none ? scale.bits : nan_code;
  }

  CacheFormat format_;
  int block_width_;
  int width_;
  int quantized_width_;  // The other values are bfloat16.
};

}  // namespace winnow::detail
