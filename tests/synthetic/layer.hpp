#pragma once

#include <winnow/mla_decode.hpp>

#include "oracle/decode.hpp"
#include "synthetic/cache.hpp"

namespace winnow::synthetic {

inline constexpr int non_rotary_width = 128;
inline constexpr int query_width = non_rotary_width + rotary_width;
inline constexpr int value_width = 128;

/// The cosines and sines of RoPE with base 10000.
Array<float, 2> rotary_table(int positions);

/// A few heads, the first and last among them, for spot checks.
oracle::Ints sampled_heads(int heads);

/// The attention weights of a DeepSeek-V3.2 layer: random FP8, scaled so that projections keep unit variance.
class Layer {
 public:
  Layer(int heads, const Array<float, 2>& freqs_cis, std::uint64_t seed);

  MlaLayer<> view() const;

  /// The relative L2 error of one token's `output`, over a few heads, given its query and the rows that it chose.
  double error(const std::vector<bfloat16>& output, const std::vector<bfloat16>& q, int position,
               const oracle::Rows& rows) const;

 private:
  struct Weights {
    Weights(int heads, int out, int in, std::uint64_t seed);
    oracle::Projection of_head(int head) const;

    Array<float8_e4m3, 3> codes;
    Array<float, 3> scales;
  };

  Array<float, 2> freqs_cis_;
  Array<bfloat16> gamma_;
  Weights w_uk_;
  Weights w_uv_;
};

}  // namespace winnow::synthetic
