#include "rows.hpp"

#include <algorithm>
#include <cmath>

#include "support/generate.hpp"

namespace winnow::test {
namespace {

float make_edge_case_logit(int shape, int i, int vocab, float normal, std::uint64_t word) {
  const float ramp = static_cast<float>(i) / static_cast<float>(vocab);
  const bool rare = word % vocab < 20;
  switch (shape) {
    case 0:
      return normal;
    case 1:
      return 1.5F;
    case 2:
      return 8 * ramp;
    case 3:
      return -8 * ramp;
    case 4:
      return rare ? normal : -inf;
    case 5:
      return std::round(normal);
    case 6:
      return rare ? normal : -1e9F;
    case 7:
      return word % 3 == 0 ? not_a_number : normal;
    case 8:
      return rare ? inf : normal;
    case 9:
      return word % 2 == 0 ? 0.0F : -0.0F;
    case 10:  // The top tokens are adjacent, as frequent tokens are in a real vocabulary.
      return normal - 3 * std::log(1.0F + static_cast<float>(i));
    case 11:
      return i == vocab - 1 ? 5.0F : 1 + normal * 1e-6F;
    case 12:  // Evenly spaced samples miss all large values.
      return i % 64 < 8 ? normal - 40 : normal;
    default:
      return normal / 10;
  }
}

}  // namespace

std::vector<float> make_edge_case_logits(int batch, int vocab, std::uint64_t seed, int first_shape) {
  std::vector<float> logits;
  for (int row = 0; row < batch; ++row) {
    for (int i = 0; i < vocab; ++i) {
      const std::uint64_t index = logits.size();
      logits.push_back(make_edge_case_logit((first_shape + row) % row_shapes, i, vocab, Normal{seed, 3}(index),
                                            random_word(seed + 1, index)));
    }
  }
  return logits;
}

std::vector<float> make_edge_case_probs(int batch, int vocab, std::uint64_t seed, int first_shape) {
  std::vector<float> probs = make_edge_case_logits(batch, vocab, seed, first_shape);
  for (int row = 0; row < batch; ++row) {
    const float scale = std::array{1.0F, 1e-42F, 1e30F}[(row + seed) % 3];
    for (float& p : get_row(probs, vocab, row)) p = p == -1e9F ? -1.0F : std::exp(p) * scale;
  }
  return probs;
}

HostFrequencyData make_table(const std::vector<float>& logits, int vocab, int length, std::uint64_t seed) {
  std::vector<std::vector<std::int32_t>> histories(logits.size() / vocab);
  for (int row = 0; row < std::ssize(histories); ++row) {
    const auto top_tokens = oracle::compute_logits_nucleus(get_row(logits, vocab, row), {.top_k = 40}).indices;
    for (int i = 0; i < (row % 5 == 4 ? 0 : length); ++i) {
      const std::uint64_t word = random_word(seed + row, i);
      const bool is_top_token = i % 2 == 0 && i < 60 && !top_tokens.empty();
      histories[row].push_back(is_top_token ? top_tokens[word % top_tokens.size()]
                                            : static_cast<std::int32_t>(word % vocab));
    }
  }
  return make_frequency_data(histories, 3);
}

}  // namespace winnow::test
