#include "oracle/selection.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "oracle/formats.hpp"

namespace winnow::oracle {
namespace {

double get_max_magnitude(Span values) {
  double largest = 0;
  for (const double value : values) largest = std::fmax(largest, std::abs(value));
  return largest;
}

Vector decode(const std::uint8_t* codes, std::size_t count) {
  static const auto table = [] {
    std::array<double, 256> values{};
    for (int code = 0; code < 256; ++code) values[code] = e4m3.decode(code);
    return values;
  }();
  Vector values(count);
  for (std::size_t i = 0; i < count; ++i) values[i] = table[codes[i]];
  return values;
}

}  // namespace

Ints top_k(Span scores, int k) {
  Ints order;
  for (int i = 0; i < std::ssize(scores); ++i) {
    if (!std::isnan(scores[i])) order.push_back(i);
  }
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return scores[a] > scores[b]; });
  order.resize(std::min<std::size_t>(order.size(), k));
  std::sort(order.begin(), order.end());
  order.resize(k, -1);
  return order;
}

ScaledCodes quantize(Span values) {
  const double scale = std::exp2(std::ceil(std::log2(std::max(get_max_magnitude(values) / 448, 1e-4))));
  ScaledCodes row{{}, {scale}};
  for (const double value : values) row.codes.push_back(e4m3.encode(value / scale));
  return row;
}

Bytes summarize(const Rows& keys, const Rows& gates) {
  double largest = -HUGE_VAL;
  for (const Vector& row : gates) largest = std::max(largest, *std::max_element(row.begin(), row.end()));
  Bytes codes;
  for (std::size_t channel = 0; channel < keys[0].size(); ++channel) {
    double total = 0;
    double weighted = 0;
    for (std::size_t token = 0; token < keys.size(); ++token) {
      total += std::exp(gates[token][channel] - largest);
      weighted += std::exp(gates[token][channel] - largest) * keys[token][channel];
    }
    codes.push_back(e4m3.encode(bf16.round(weighted / std::max(total, 1e-20))));
  }
  return codes;
}

Vector index_scores(const ScaledCodes& heads, const ScaledCodes& keys, bool applies_relu) {
  const std::size_t width = heads.codes.size() / heads.factors.size();
  const Vector q = decode(heads.codes.data(), heads.codes.size());
  Vector scores;
  for (std::size_t j = 0; j < keys.factors.size(); ++j) {
    const Vector key = decode(&keys.codes.at(j * width), width);
    double sum = 0;
    for (std::size_t head = 0; head < heads.factors.size(); ++head) {
      const double product = dot(piece(q, head, width), key);
      sum += heads.factors[head] * (applies_relu && product < 0 ? 0 : product);
    }
    scores.push_back(keys.factors[j] * sum);
  }
  return scores;
}

Vector compute_region_maxima(Span scores, int region_size) {
  Vector maxima(scores.size() / region_size, -HUGE_VAL);
  for (std::size_t i = 0; i < scores.size(); ++i) {
    double& maximum = maxima[i / region_size];
    if (scores[i] > maximum || std::isnan(scores[i])) maximum = scores[i];
  }
  return maxima;
}

Vector force_candidates(Vector scores, int initial_count, int local_count) {
  for (int i = 0; i < std::ssize(scores); ++i) {
    if (i < initial_count || i >= std::ssize(scores) - local_count) scores[i] = HUGE_VAL;
  }
  return scores;
}

Vector mask_blocks(Vector scores, const Ints& blocks, int block_size) {
  for (int i = 0; i < std::ssize(scores); ++i) {
    if (std::ranges::count(blocks, i / block_size) == 0) scores[i] = NAN;
  }
  return scores;
}

Vector compute_block_scores(Span scores, int block_size) {
  Vector maxima((scores.size() + block_size - 1) / block_size, NAN);
  for (std::size_t i = 0; i < scores.size(); ++i) maxima[i / block_size] = std::fmax(maxima[i / block_size], scores[i]);
  return force_candidates(maxima, 0, 1);
}

double get_score_tolerance(Span scores) {
  Vector computed(scores.begin(), scores.end());
  std::erase(computed, HUGE_VAL);
  return 2e-3 * get_max_magnitude(computed);
}

std::string find_selection_error(Span scores, const Ints& chosen) {
  const Ints expected = top_k(scores, static_cast<int>(chosen.size()));
  Vector others(scores.begin(), scores.end());
  double min_selected = HUGE_VAL;
  for (std::size_t i = 0; i < chosen.size(); ++i) {
    if (expected[i] < 0 && chosen[i] == -1) continue;
    const bool ascends = chosen[i] > (i == 0 ? -1 : chosen[i - 1]);
    if (expected[i] < 0 || !ascends || chosen[i] >= std::ssize(scores) || std::isnan(scores[chosen[i]])) {
      return fmt::format("slot {} holds {}, and the oracle's {}", i, chosen[i], expected[i]);
    }
    min_selected = std::min(min_selected, scores[chosen[i]]);
    others[chosen[i]] = NAN;
  }
  const double limit = min_selected + 2 * get_score_tolerance(scores);
  const auto larger = std::find_if(others.begin(), others.end(), [&](double score) { return score > limit; });
  if (larger == others.end()) return {};
  return fmt::format("key {} scores {}, and one that scores {} was chosen", larger - others.begin(), *larger,
                     min_selected);
}

}  // namespace winnow::oracle
