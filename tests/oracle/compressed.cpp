#include "oracle/compressed.hpp"

#include <bit>
#include <cmath>

#include "oracle/formats.hpp"

namespace winnow::oracle {

Vector normalize(Span x, double epsilon) {
  const double rms = std::sqrt(dot(x, x) / static_cast<double>(x.size()) + epsilon);
  Vector result(x.begin(), x.end());
  for (double& value : result) value /= rms;
  return result;
}

Vector rotate_tail(Span x, Span cos_sin, double direction) {
  Vector result(x.begin(), x.end());
  const std::size_t first = x.size() - cos_sin.size();
  for (std::size_t i = 0; i < cos_sin.size(); i += 2) {
    result[first + i] = x[first + i] * cos_sin[i] - x[first + i + 1] * direction * cos_sin[i + 1];
    result[first + i + 1] = x[first + i] * direction * cos_sin[i + 1] + x[first + i + 1] * cos_sin[i];
  }
  return result;
}

Vector rotate_values(Span x, Span cos_sin, bool rotates_first_values, bool half_split) {
  Vector result(x.begin(), x.end());
  const std::size_t start = rotates_first_values ? 0 : x.size() - cos_sin.size();
  const std::size_t pairs = cos_sin.size() / 2;
  for (std::size_t m = 0; m < pairs; ++m) {
    double& first = result[start + (half_split ? m : 2 * m)];
    double& second = result[start + (half_split ? m + pairs : 2 * m + 1)];
    const Vector rotated = rotate_tail(Vector{first, second}, cos_sin.subspan(2 * m, 2));
    first = rotated[0];
    second = rotated[1];
  }
  return result;
}

Vector apply_hadamard(Span x) {
  Vector result(x.size());
  for (std::size_t i = 0; i < x.size(); ++i) {
    for (std::size_t j = 0; j < x.size(); ++j) result[i] += std::popcount(i & j) % 2 == 0 ? x[j] : -x[j];
    result[i] /= std::sqrt(static_cast<double>(x.size()));
  }
  return result;
}

Vector TokenPooling::pool_row(const Rows& values, const Rows& gates, int row) const {
  const int input_width = static_cast<int>(values[0].size());
  const int width = overlap ? input_width / 2 : input_width;
  Vector result;
  for (int channel = 0; channel < width; ++channel) {
    Vector logits;
    Rows terms;
    for (int token = (overlap && row > 0 ? row - 1 : row) * ratio; token < (row + 1) * ratio; ++token) {
      const int column = overlap && token >= row * ratio ? width + channel : channel;
      logits.push_back(gates[token][column] +
                       (position_bias.empty() ? 0 : position_bias[token % ratio * input_width + column]));
      terms.push_back({values[token][column]});
    }
    result.push_back(softmax_average(logits, terms, 1, minus_infinity).out[0]);
  }
  return result;
}

AttentionState attend_rotated(Span q, Span cos_sin, const Rows& rows, double scale, double sink) {
  Vector rotated = rotate_tail(q, cos_sin);
  for (double& value : rotated) value = bf16.round(value);
  AttentionState state = attend(rotated, rows, static_cast<int>(q.size()), scale, sink);
  state.out = rotate_tail(state.out, cos_sin, -1);
  return state;
}

}  // namespace winnow::oracle
