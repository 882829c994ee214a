#include "oracle/sampling.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

namespace winnow::oracle {
namespace {

constexpr int max_small_k = 1024;

/// Returns the top k of the values above `excluded`.
Nucleus select_top_k(const std::vector<float>& values, int top_k, float excluded) {
  const int vocab = static_cast<int>(values.size());
  Nucleus top{top_k <= 0 ? vocab : std::min(top_k, vocab), {}, {}, {}};
  for (int i = 0; i < vocab; ++i) {
    if (values[i] > excluded) top.indices.push_back(i);
  }
  const auto precedes = [&](int a, int b) { return values[a] != values[b] ? values[a] > values[b] : a < b; };
  if (top.k < std::ssize(top.indices)) {
    std::nth_element(top.indices.begin(), top.indices.begin() + top.k, top.indices.end(), precedes);
    top.indices.resize(top.k);
  }
  std::sort(top.indices.begin(), top.indices.end(), precedes);
  for (const int index : top.indices) top.values.push_back(values[index]);
  return top;
}

std::uint64_t compute_weight(float value, float largest, int k) {
  const auto field = [](float x) { return static_cast<int>(std::bit_cast<std::uint32_t>(x) >> 23); };
  const std::uint64_t significand = (std::bit_cast<std::uint32_t>(value) & 0x7FFFFF) + (field(value) > 0 ? 1 << 23 : 0);
  const int up = k <= max_small_k ? 29 : 39 - static_cast<int>(std::ceil(std::log2(k)));
  const int down = std::max(field(largest), 1) - std::max(field(value), 1);
  return down < 64 ? (significand << up) >> down : 0;
}

/// Computes the weights of the nucleus's entries from `values`, and zeroes those that top-p or min-p drops.
void truncate(Nucleus& nucleus, const std::vector<float>& values, float top_p, float min_p) {
  const bool infinite = !values.empty() && std::isinf(nucleus.values[0]);
  std::uint64_t total = 0;
  for (const float value : values) {
    nucleus.weights.push_back(std::isinf(values[0]) ? std::uint64_t{std::isinf(value)}
                                                    : compute_weight(value, values[0], nucleus.k));
    total += nucleus.weights.back();
  }
  const double bound = (infinite ? 1.0 : double{top_p}) * static_cast<double>(total);
  std::uint64_t before = 0;
  for (std::size_t j = 0; j < values.size(); ++j) {
    const bool kept = static_cast<double>(before) < bound && values[j] >= min_p;
    before += nucleus.weights[j];
    if (!kept) nucleus.weights[j] = 0;
    nucleus.mass += nucleus.weights[j];
  }
}

}  // namespace

std::uint32_t compute_philox_word(std::uint64_t seed, std::uint64_t row, std::uint64_t offset) {
  constexpr std::uint64_t word = std::uint64_t{1} << 32;
  std::array<std::uint64_t, 4> c{offset / 4 % word, offset / 4 / word, row % word, row / word};
  std::array<std::uint64_t, 2> key{seed % word, seed / word};
  for (int round = 0; round < 10; ++round) {
    const std::uint64_t a = 0xD2511F53 * c[0];
    const std::uint64_t b = 0xCD9E8D57 * c[2];
    c = {(b / word) ^ c[1] ^ key[0], b % word, (a / word) ^ c[3] ^ key[1], a % word};
    key = {(key[0] + 0x9E3779B9) % word, (key[1] + 0xBB67AE85) % word};
  }
  return static_cast<std::uint32_t>(c[offset % 4]);
}

float compute_relative_value(float gap, float temperature) {
  const float scale = std::min(24204406.0F / temperature, std::numeric_limits<float>::max());
  const double n = std::floor(std::min(gap * scale, 0x1p30F));
  const double exponent = std::floor(-n / 0x1p24);
  const auto fraction = static_cast<std::uint64_t>(-n - exponent * 0x1p24);
  std::uint64_t sum = 0;
  for (const std::uint64_t coefficient : {0x007A5E21U, 0x024EEAEAU, 0x0E48F027U, 0x3D7B65E1U, 0xB1725E23U}) {
    sum = (sum + coefficient) * fraction >> 24;
  }
  return static_cast<float>(std::ldexp(1 + static_cast<double>(sum >> 9) / 0x1p23, static_cast<int>(exponent)));
}

int Nucleus::sample_rank(std::uint32_t word) const {
  const double u =
      k <= max_small_k ? static_cast<float>(static_cast<float>(word) * 0x1p-32 + 0x1p-33) : (word + 0.5) / 0x1p32;
  const double y = u * static_cast<double>(mass);
  int last_kept = -1;
  std::uint64_t prefix_sum = 0;
  for (int j = 0; j < std::ssize(weights); ++j) {
    if (weights[j] == 0) continue;
    last_kept = j;
    prefix_sum += weights[j];
    if (y < static_cast<double>(prefix_sum)) break;
  }
  return last_kept;
}

Nucleus compute_probs_nucleus(std::span<const float> probs, const Filter& filter) {
  std::vector<float> keys;
  keys.reserve(probs.size());
  for (const float p : probs) keys.push_back(p > 0 ? p : 0.0F);
  Nucleus nucleus = select_top_k(keys, filter.top_k, -1);
  truncate(nucleus, nucleus.values, filter.top_p, 0);
  return nucleus;
}

Nucleus compute_logits_nucleus(std::span<const float> logits, const Filter& filter) {
  Nucleus nucleus = select_top_k({logits.begin(), logits.end()}, filter.temperature == 0 ? 1 : filter.top_k,
                                 -std::numeric_limits<float>::infinity());
  std::vector<float> values;
  values.reserve(nucleus.values.size());
  for (const float logit : nucleus.values) {
    values.push_back(
        logit == nucleus.values[0] ? 1 : compute_relative_value(nucleus.values[0] - logit, filter.temperature));
  }
  truncate(nucleus, values, filter.top_p, filter.min_p);
  return nucleus;
}

}  // namespace winnow::oracle
