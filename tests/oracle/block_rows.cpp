#include "oracle/block_rows.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "oracle/formats.hpp"

namespace winnow::oracle {
namespace {

constexpr std::array e2m1_magnitudes{0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0};

int find_nearest_e2m1(double value) {
  const auto get_distance = [&](int code) { return std::abs(std::abs(value) - e2m1_magnitudes.at(code)); };
  int best = 0;
  for (int code = 1; code < 8; ++code) {
    if (get_distance(code) < get_distance(best) || (get_distance(code) == get_distance(best) && code % 2 == 0))
      best = code;
  }
  return best | (std::signbit(value) ? 8 : 0);
}

int get_block_width(const BlockRowCodec& codec) {
  if (codec.format == BlockFormat::nvfp4) return 16;
  return codec.format == BlockFormat::mxfp8 ? 32 : 64;
}

/// The other values are bfloat16.
int get_code_count(const BlockRowCodec& codec) {
  if (codec.format == BlockFormat::bf16) return 0;
  return codec.format == BlockFormat::fp8_ue8m0 ? codec.latent : codec.get_width();
}

double decode_scale(const BlockRowCodec& codec, std::uint8_t code) {
  if (codec.format == BlockFormat::nvfp4) return e4m3.decode(code);
  return code == 255 ? NAN : std::ldexp(1.0, code - 127);
}

}  // namespace

int get_scale_exponent(Span block) {
  double amax = 1e-4;
  for (const double value : block) amax = std::max(amax, std::abs(value));
  return static_cast<int>(std::ceil(std::log2(amax / 448)));
}

int BlockRowCodec::get_data_bytes() const {
  return format == BlockFormat::nvfp4 ? get_width() / 2 : 2 * get_width() - get_code_count(*this);
}

int BlockRowCodec::get_scale_bytes() const {
  const int blocks = get_code_count(*this) / get_block_width(*this);
  return format == BlockFormat::fp8_ue8m0 ? (blocks + 7) / 8 * 8 : blocks;
}

void BlockRowCodec::encode(Span values, std::uint8_t* data, std::uint8_t* scales) const {
  std::fill_n(data, get_data_bytes(), 0);
  std::fill_n(scales, get_scale_bytes(), 0);
  const int block_width = get_block_width(*this);
  const int code_count = get_code_count(*this);
  for (int block = 0; block < code_count / block_width; ++block) {
    const Span terms = piece(values, block, block_width);
    const double amax = std::abs(std::ranges::max(terms, {}, [](double value) { return std::abs(value); }));
    scales[block] = format == BlockFormat::nvfp4 ? e4m3.encode(std::clamp(amax / 6, 0x1p-9, 448.0))
                                                 : get_scale_exponent(terms) + 127;
  }
  for (int i = 0; i < code_count; ++i) {
    const double scaled = values[i] / decode_scale(*this, scales[i / block_width]);
    if (format == BlockFormat::nvfp4) {
      data[i / 2] |= find_nearest_e2m1(scaled) << i % 2 * 4;
    } else {
      data[i] = e4m3.encode(scaled);
    }
  }
  for (int i = code_count; i < get_width(); ++i) {
    data[2 * i - code_count] = bf16.encode(values[i]) & 0xFF;
    data[2 * i - code_count + 1] = bf16.encode(values[i]) >> 8;
  }
}

Vector BlockRowCodec::decode(const std::uint8_t* data, const std::uint8_t* scales) const {
  const int code_count = get_code_count(*this);
  Vector values(get_width());
  for (int i = 0; i < code_count; ++i) {
    const int code = format == BlockFormat::nvfp4 ? data[i / 2] >> i % 2 * 4 & 15 : data[i];
    values[i] = format == BlockFormat::nvfp4 ? e2m1_magnitudes.at(code % 8) * (code < 8 ? 1 : -1) : e4m3.decode(code);
    values[i] *= decode_scale(*this, scales[i / get_block_width(*this)]);
  }
  for (int i = code_count; i < get_width(); ++i) {
    values[i] = bf16.decode(data[2 * i - code_count] | data[2 * i - code_count + 1] << 8);
  }
  return values;
}

Mxfp4Values encode_mxfp4(Span values) {
  Mxfp4Values result{.codes = std::vector<std::uint8_t>(values.size() / 2)};
  for (std::size_t block = 0; block < values.size() / 32; ++block) {
    double amax = 0;
    for (const double value : piece(values, block, 32)) amax = std::max(amax, std::abs(value));
    const auto exponent = static_cast<int>(std::ceil(std::log2(std::max(amax / 6, 0x1p-126))));
    result.scales.push_back(exponent + 127);
    for (std::size_t i = 32 * block; i < 32 * (block + 1); ++i) {
      const int code = find_nearest_e2m1(std::ldexp(values[i], -exponent));
      result.codes[i / 2] |= code << i % 2 * 4;
      result.values.push_back(std::ldexp(std::copysign(e2m1_magnitudes.at(code % 8), values[i]), exponent));
    }
  }
  return result;
}

}  // namespace winnow::oracle
