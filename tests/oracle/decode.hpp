// The steps of the fused decode op, for one token and one head at a time.
#pragma once

#include "oracle/attention.hpp"
#include "oracle/linear.hpp"

namespace winnow::oracle {

inline constexpr double max_decode_error = 1e-2;  ///< Relative L2.

/// Rotates the pairs of a rotary part by one position's angles.
struct Rotation {
  Vector cos_sin;  ///< cos0, sin0, cos1, sin1, ...
  bool half_split = false;

  Vector operator()(Span x) const;
};

struct RmsNorm {
  Vector gamma;
  double epsilon = 1e-6;
  bool gamma_is_bf16 = false;

  Vector operator()(Span x) const;
};

/// One head's weights, dequantised.
struct Projection {
  Vector weights;            ///< [out, in]
  int activation_group = 0;  ///< If positive, inputs are first rounded to FP8 in groups of this many.

  Vector operator()(Span x) const;
};

/// Multiplies one head's [out, in] stored values by the scales of their blocks.
Vector apply_block_scales(Span codes, int in, Span scales, int block_out, int block_in);

/// The values that go to the cache: the normed latent, then the rotated key.
Vector new_cache_row(Span kv, const RmsNorm& norm, const Rotation& rotation);

struct DecodeHead {
  Projection w_uk;
  Projection w_uv;
  double scale = 1;
  double sink = minus_infinity;

  /// `q` is the head's raw query; `rows` are the valid cache rows, dequantised.
  Vector operator()(Span q, const Rotation& rotation, const Rows& rows) const;
};

}  // namespace winnow::oracle
