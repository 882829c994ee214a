#include "oracle/cache_rows.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "oracle/formats.hpp"

namespace winnow::oracle {
namespace {

constexpr int codes_per_scale = 128;

int scale_count(const RowCodec& codec) { return (codec.latent + codes_per_scale - 1) / codes_per_scale; }

/// How many values at the start of a row are FP8 codes. The rest are bfloat16, and end the row.
int code_count(const RowCodec& codec) {
  if (codec.format == RowFormat::bf16) return 0;
  return codec.format == RowFormat::fp8 ? codec.width() : codec.latent;
}

std::size_t scale_offset(const RowCodec& codec, int i) { return codec.latent + sizeof(float) * (i / codes_per_scale); }

std::size_t bf16_offset(const RowCodec& codec, int i) { return codec.row_bytes() - 2 * (codec.width() - i); }

template <class T>
T load(const std::uint8_t* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

template <class T>
void store(std::uint8_t* bytes, T value) {
  std::memcpy(bytes, &value, sizeof value);
}

double scale_of(const RowCodec& codec, const std::uint8_t* row, int i) {
  return codec.format == RowFormat::fp8 ? codec.scale : load<float>(row + scale_offset(codec, i));
}

float power_of_two_scale(Span group) {
  double largest = 0;
  for (const double value : group) largest = std::max(largest, std::abs(value));
  return static_cast<float>(std::exp2(std::ceil(std::log2(std::max(largest / 448, 1e-4)))));
}

}  // namespace

std::size_t RowCodec::row_bytes() const {
  const std::size_t scales = format == RowFormat::fp8_scaled ? scale_count(*this) : 0;
  return code_count(*this) + sizeof(float) * scales + 2 * (width() - code_count(*this));
}

Bytes RowCodec::encode(Span values) const {
  Bytes row(row_bytes());
  if (format == RowFormat::fp8_scaled) {
    for (int i = 0; i < latent; i += codes_per_scale) {
      store(&row[scale_offset(*this, i)], power_of_two_scale(values.subspan(i, std::min(codes_per_scale, latent - i))));
    }
  }
  const int codes = code_count(*this);
  for (int i = 0; i < codes; ++i) row[i] = e4m3.encode(values[i] / scale_of(*this, row.data(), i));
  for (int i = codes; i < width(); ++i) store<std::uint16_t>(&row[bf16_offset(*this, i)], bf16.encode(values[i]));
  return row;
}

Vector RowCodec::decode(const std::uint8_t* row) const {
  Vector values(width());
  const int codes = code_count(*this);
  for (int i = 0; i < codes; ++i) values[i] = e4m3.decode(row[i]) * scale_of(*this, row, i);
  for (int i = codes; i < width(); ++i) values[i] = bf16.decode(load<std::uint16_t>(row + bf16_offset(*this, i)));
  return values;
}

}  // namespace winnow::oracle
