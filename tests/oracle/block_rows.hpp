// The bytes of a cache row in the formats whose scales are stored apart, and in bfloat16.
#pragma once

#include <cstdint>

#include "oracle/linear.hpp"

namespace winnow::oracle {

enum class BlockFormat { bf16, fp8_ue8m0, mxfp8, nvfp4 };

/// Returns ceil(log2(max(amax, 1e-4) / 448)).
int get_scale_exponent(Span block);

struct BlockRowCodec {
  BlockFormat format = BlockFormat::fp8_ue8m0;
  int latent = 448;
  int rotary = 64;

  int get_width() const { return latent + rotary; }
  int get_data_bytes() const;
  int get_scale_bytes() const;
  /// For finite values.
  void encode(Span values, std::uint8_t* data, std::uint8_t* scales) const;
  Vector decode(const std::uint8_t* data, const std::uint8_t* scales) const;
};

struct Mxfp4Values {
  std::vector<std::uint8_t> codes{};
  std::vector<std::uint8_t> scales{};
  Vector values{};  ///< Decoded.
};

/// For whole blocks of 32 finite values.
Mxfp4Values encode_mxfp4(Span values);

}  // namespace winnow::oracle
