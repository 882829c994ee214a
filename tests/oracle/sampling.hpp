// Sampling one row by a full sort, step by step as docs/sampling.md states it.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace winnow::oracle {

std::uint32_t compute_philox_word(std::uint64_t seed, std::uint64_t row, std::uint64_t offset);

/// The samplers' exp(-gap / temperature).
float compute_relative_value(float gap, float temperature);

struct Filter {
  int top_k = 0;
  float top_p = 1;
  float min_p = 0;  ///< For logits only, as is the next.
  float temperature = 1;
};

/// A row's top k entries, and the weights of those that are kept.
struct Nucleus {
  int k;
  std::vector<std::int32_t> indices;
  std::vector<float> values;
  std::vector<std::uint64_t> weights;  ///< 0 for a dropped entry.
  std::uint64_t mass = 0;

  /// Returns the rank of the entry that a random word samples, or -1 if none is kept.
  int sample_rank(std::uint32_t word) const;
  std::int32_t sample_token(std::uint32_t word) const { return mass == 0 ? -1 : indices[sample_rank(word)]; }
  double get_probability(int rank) const {
    return mass == 0 ? 0 : static_cast<double>(weights[rank]) / static_cast<double>(mass);
  }
};

Nucleus compute_probs_nucleus(std::span<const float> probs, const Filter& filter);
/// The logits are already masked and penalized.
Nucleus compute_logits_nucleus(std::span<const float> logits, const Filter& filter);

}  // namespace winnow::oracle
