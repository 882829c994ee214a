#include "synthetic/layer.hpp"

#include <cmath>
#include <set>

#include "support/generate.hpp"
#include "support/numbers.hpp"

namespace winnow::synthetic {

using test::generated;
using test::Normal;
using test::upcast;

struct CosSin {
  KOKKOS_FUNCTION double operator()(std::int64_t i) const {
    const std::int64_t position = i / rotary_width;
    const std::int64_t pair = i % rotary_width / 2;
    const double angle = static_cast<double>(position) * pow(1e4, -2.0 * static_cast<double>(pair) / rotary_width);
    return i % 2 == 0 ? cos(angle) : sin(angle);
  }
};

constexpr int block = 128;

Array<float, 2> rotary_table(int positions) { return generated<Exec, float>(CosSin{}, positions, rotary_width); }

oracle::Ints sampled_heads(int heads) {
  const std::set chosen{0, heads / 3, 2 * heads / 3, heads - 1};
  return {chosen.begin(), chosen.end()};
}

Layer::Weights::Weights(int heads, int out, int in, std::uint64_t seed) {
  constexpr float code_deviation = 64;
  const float scale = 1 / (code_deviation * std::sqrt(static_cast<float>(in)));
  codes = generated<Exec, float8_e4m3>(Normal{seed, code_deviation}, heads, out, in);
  scales = generated<Exec, float>(Normal{~seed, scale / 8, scale / 2, scale}, heads, out / block, in / block);
}

oracle::Projection Layer::Weights::of_head(int head) const {
  return {oracle::apply_block_scales(upcast(read_slice(codes, head)), codes.extent_int(2),
                                     upcast(read_slice(scales, head)), block, block)};
}

Layer::Layer(int heads, const Array<float, 2>& freqs_cis, std::uint64_t seed)
    : freqs_cis_(freqs_cis),
      gamma_(generated<Exec, bfloat16>(Normal{3 * seed, 0.1F, 0.5F, 1}, latent_width)),
      w_uk_(heads, latent_width, non_rotary_width, 3 * seed + 1),
      w_uv_(heads, value_width, latent_width, 3 * seed + 2) {}

MlaLayer<> Layer::view() const {
  return {.freqs_cis = freqs_cis_,
          .kv_norm_gamma = gamma_,
          .w_uk = {w_uk_.codes, w_uk_.scales},
          .w_uv = {w_uv_.codes, w_uv_.scales}};
}

double Layer::error(const std::vector<bfloat16>& output, const std::vector<bfloat16>& q, int position,
                    const oracle::Rows& rows) const {
  const oracle::Rotation rotation{upcast(read_slice(freqs_cis_, position))};
  const oracle::Vector queries = upcast(q);
  const oracle::Vector outputs = upcast(output);
  oracle::Vector actual;
  oracle::Vector expected;
  for (const int head : sampled_heads(w_uk_.codes.extent_int(0))) {
    const oracle::DecodeHead decode{w_uk_.of_head(head), w_uv_.of_head(head), 1 / std::sqrt(query_width)};
    expected = oracle::join(expected, decode(oracle::piece(queries, head, query_width), rotation, rows));
    actual = oracle::join(actual, oracle::piece(outputs, head, value_width));
  }
  return oracle::relative_l2(actual, expected);
}

}  // namespace winnow::synthetic
