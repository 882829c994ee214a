#include "oracle/decode.hpp"

#include <algorithm>
#include <cmath>

#include "oracle/formats.hpp"

namespace winnow::oracle {
namespace {

/// Activations are bfloat16 before they are quantised, and the rule is stated in float arithmetic.
void quantize_group(std::span<double> group) {
  float largest = 0;
  for (double& x : group) {
    x = bf16.round(x);
    largest = std::max(largest, std::abs(static_cast<float>(x)));
  }
  if (largest == 0) return;
  const float scale = std::min(largest, 1200.0F) / 448;
  for (double& x : group) x = e4m3.round(static_cast<float>(x) * (1 / scale)) * scale;
}

}  // namespace

Vector Rotation::operator()(Span x) const {
  Vector rotated(x.size());
  const std::size_t pairs = x.size() / 2;
  for (std::size_t m = 0; m < pairs; ++m) {
    const std::size_t first = half_split ? m : 2 * m;
    const std::size_t second = half_split ? m + pairs : 2 * m + 1;
    const double cos = cos_sin[2 * m];
    const double sin = cos_sin[2 * m + 1];
    rotated[first] = x[first] * cos - x[second] * sin;
    rotated[second] = x[first] * sin + x[second] * cos;
  }
  return rotated;
}

Vector RmsNorm::operator()(Span x) const {
  const double rms = std::sqrt(dot(x, x) / static_cast<double>(x.size()) + epsilon);
  Vector normed(x.size());
  for (std::size_t i = 0; i < x.size(); ++i) {
    normed[i] = (gamma_is_bf16 ? bf16.round(x[i] / rms) : x[i] / rms) * gamma[i];
  }
  return normed;
}

Vector Projection::operator()(Span x) const {
  Vector input(x.begin(), x.end());
  for (std::size_t i = 0; activation_group > 0 && i < input.size(); i += activation_group) {
    quantize_group(std::span(input).subspan(i, std::min<std::size_t>(activation_group, input.size() - i)));
  }
  Vector output;
  for (std::size_t row = 0; row < weights.size(); row += input.size()) {
    output.push_back(dot(Span(weights).subspan(row, input.size()), input));
  }
  return output;
}

Vector apply_block_scales(Span codes, int in, Span scales, int block_out, int block_in) {
  const int blocks_per_row = (in + block_in - 1) / block_in;
  Vector weights(codes.size());
  for (std::size_t i = 0; i < codes.size(); ++i) {
    weights[i] = codes[i] * scales[i / in / block_out * blocks_per_row + i % in / block_in];
  }
  return weights;
}

Vector new_cache_row(Span kv, const RmsNorm& norm, const Rotation& rotation) {
  const std::size_t latent = norm.gamma.size();
  return join(norm(kv.first(latent)), rotation(kv.subspan(latent)));
}

Vector DecodeHead::operator()(Span q, const Rotation& rotation, const Rows& rows) const {
  const std::size_t non_rotary = q.size() - rotation.cos_sin.size();
  const Vector q_latent = w_uk(q.first(non_rotary));
  const Vector query = join(q_latent, rotation(q.subspan(non_rotary)));
  return w_uv(attend(query, rows, static_cast<int>(q_latent.size()), scale, sink).out);
}

}  // namespace winnow::oracle
