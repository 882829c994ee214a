// The bytes of one cache row, in each of the three formats.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "oracle/linear.hpp"

namespace winnow::oracle {

using Bytes = std::vector<std::uint8_t>;

enum class RowFormat { fp8, fp8_scaled, bf16 };

struct RowCodec {
  RowFormat format = RowFormat::fp8_scaled;
  int latent = 512;
  int rotary = 64;
  double scale = 1;  ///< Of the whole cache; fp8 only.

  int width() const { return latent + rotary; }
  std::size_t row_bytes() const;
  Bytes encode(Span values) const;
  Vector decode(const std::uint8_t* row) const;
};

}  // namespace winnow::oracle
