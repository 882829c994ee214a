#include "oracle/attention.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "oracle/formats.hpp"

namespace winnow::oracle {
namespace {

double log_sum_exp(const Vector& scores) {
  double largest = minus_infinity;
  for (const double score : scores) largest = std::max(largest, score);
  if (std::isinf(largest)) return largest;
  double sum = 0;
  for (const double score : scores) sum += std::exp(score - largest);
  return largest + std::log(sum);
}

}  // namespace

AttentionState softmax_average(const Vector& scores, const Rows& values, std::size_t width, double sink) {
  const double lse = log_sum_exp(scores);
  const double log_denominator = log_sum_exp({lse, sink});
  Vector out(width);
  for (std::size_t j = 0; j < scores.size(); ++j) {
    if (scores[j] == minus_infinity) continue;
    const double weight = std::exp(scores[j] - log_denominator);
    for (std::size_t c = 0; c < width; ++c) out[c] += weight * values[j][c];
  }
  return {out, {lse}};
}

std::string first_outlier(const char* name, Span actual, Span reference, double absolute, double relative) {
  if (actual.size() != reference.size()) {
    return fmt::format("{} has {} elements, not {}", name, actual.size(), reference.size());
  }
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double allowed = std::max(absolute, relative * std::abs(reference[i]));
    const bool close = std::isfinite(reference[i]) && std::abs(actual[i] - reference[i]) <= allowed;
    if (!close && actual[i] != reference[i]) {
      return fmt::format("{}[{}] is {}, not {}", name, i, actual[i], reference[i]);
    }
  }
  return {};
}

void AttentionState::append(const AttentionState& more) {
  out.insert(out.end(), more.out.begin(), more.out.end());
  lse.insert(lse.end(), more.lse.begin(), more.lse.end());
}

AttentionState attend(Span query, const Rows& rows, int latent, double scale, double sink) {
  Vector scores;
  for (const Vector& row : rows) scores.push_back(scale * dot(query, row));
  return softmax_average(scores, rows, latent, sink);
}

AttentionState merge(const std::vector<AttentionState>& parts, double sink) {
  Vector scores;
  Rows values;
  for (const AttentionState& part : parts) {
    scores.push_back(part.lse.at(0));
    values.push_back(part.out);
  }
  return softmax_average(scores, values, values.at(0).size(), sink);
}

std::string broken_element_bound(const AttentionState& actual, const AttentionState& reference) {
  const std::string outlier = first_outlier("out", actual.out, reference.out, 1e-3, 2.01 / 128);
  return outlier.empty() ? first_outlier("lse", actual.lse, reference.lse, 1e-6, 8.01 / 65536) : outlier;
}

std::string find_bound_violation(const AttentionState& actual, const AttentionState& reference) {
  if (auto outlier = broken_element_bound(actual, reference); !outlier.empty()) return outlier;
  const double distance = cosine_distance(actual.out, reference.out);
  return distance > max_cosine_distance ? fmt::format("the cosine distance is {}", distance) : "";
}

Vector round_query_to_fp8(Span query) {
  float amax = 0x1p-118F;
  for (const double value : query) amax = std::max(amax, static_cast<float>(std::abs(value)));
  const float gain = 448 / amax;
  Vector rounded;
  for (const double value : query) rounded.push_back(e4m3.round(static_cast<float>(value) * gain) / gain);
  return rounded;
}

std::string find_fp8_bound_violation(const AttentionState& actual, const AttentionState& reference) {
  if (auto outlier = first_outlier("lse", actual.lse, reference.lse, 1e-3, 1e-3); !outlier.empty()) return outlier;
  const double distance = cosine_distance(actual.out, reference.out);
  return distance <= 2e-3 ? "" : fmt::format("the cosine distance is {}", distance);
}

}  // namespace winnow::oracle
