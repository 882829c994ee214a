#include "oracle/masked.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <utility>

namespace winnow::oracle {
namespace {

double shown_if(bool visible) { return visible ? 0 : minus_infinity; }

}  // namespace

Bias no_bias() {
  return [](int, int, int, int) { return 0.0; };
}

Bias causal() {
  return [](int, int, int q, int k) { return shown_if(k <= q); };
}

Bias sliding_window(int window) {
  return [=](int, int, int q, int k) { return shown_if(1.0 * q - window < k && k <= q); };
}

Bias chunked(int chunk) {
  return [=](int, int, int q, int k) { return shown_if(std::floor(1.0 * q / chunk) == std::floor(1.0 * k / chunk)); };
}

Bias padding(std::vector<int> lengths) {
  return [lengths = std::move(lengths)](int batch, int, int, int k) { return shown_if(k < lengths.at(batch)); };
}

Bias both(Bias a, Bias b) {
  return [a = std::move(a), b = std::move(b)](auto... at) { return a(at...) + b(at...); };
}

Bias either(Bias a, Bias b) {
  return [a = std::move(a), b = std::move(b)](auto... at) { return std::max(a(at...), b(at...)); };
}

Bias materialized(MaskTensor tensor) {
  return [shared_tensor = std::make_shared<MaskTensor>(std::move(tensor))](int batch, int head, int q, int k) {
    const MaskTensor& t = *shared_tensor;
    const long start = t.start_pos.empty() ? t.columns - t.rows : t.start_pos.at(batch);
    const long row = t.rows == 1 && t.start_pos.empty() ? 0 : q - start;
    if (row < 0 || row >= t.rows || k >= t.columns) return minus_infinity;
    const long plane = (t.batch == 1 ? 0 : batch) * t.heads + (t.heads == 1 ? 0 : head);
    const double value = t.values.at((plane * t.rows + row) * t.columns + k);
    return value == t.lowest || value <= -std::ldexp(1, 100) ? minus_infinity : value;
  };
}

AttentionState attend_masked(Span query, const Rows& keys, const Rows& values, Span bias, double scale, double sink) {
  Vector scores(keys.size(), minus_infinity);
  for (std::size_t k = 0; k < keys.size(); ++k) {
    if (bias[k] != minus_infinity) scores[k] = scale * dot(query, keys[k]) + bias[k];
  }
  return softmax_average(scores, values, values.empty() ? 0 : values[0].size(), sink);
}

std::string broken_masked_bound(const AttentionState& actual, const AttentionState& reference) {
  const double error = relative_l2(actual.out, reference.out);
  if (!(error <= max_masked_error)) return fmt::format("the relative L2 error is {}", error);
  return first_outlier("lse", actual.lse, reference.lse, 1e-4, 1e-5);
}

}  // namespace winnow::oracle
