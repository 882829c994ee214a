// The kernel parameters of a sampling call, apart from its rows: the settings and the outputs.
#pragma once

#include <cmath>

#include "core/setting.hpp"
#include "frequency/table.hpp"
#include "sampling/inverse_cdf.hpp"
#include "sampling/random.hpp"

namespace winnow::detail {

struct TopKRule {
  static constexpr const char* expected = "a positive number, or 0 or -1 for all";
  WINNOW_INLINE static bool is_valid(std::int32_t k) { return k >= -1; }
};

struct TopPRule {
  static constexpr const char* expected = "more than 0 and at most 1";
  WINNOW_INLINE static bool is_valid(float p) { return p > 0 && p <= 1; }
};

struct MinPRule {
  static constexpr const char* expected = "0 to 1";
  WINNOW_INLINE static bool is_valid(float p) { return p >= 0 && p <= 1; }
};

struct TemperatureRule {
  static constexpr const char* expected = "a finite number that is not negative";
  WINNOW_INLINE static bool is_valid(float temperature) { return temperature >= 0 && temperature < infinity; }
};

WINNOW_INLINE int get_effective_k(std::int32_t top_k, float temperature, int vocab) {
  if (temperature == 0) return 1;
  return top_k > 0 ? min(top_k, vocab) : vocab;
}

WINNOW_INLINE float get_probability(std::uint64_t weight, std::uint64_t mass) {
  return static_cast<float>(static_cast<double>(weight) / static_cast<double>(mass));
}

struct RowResult {
  std::int32_t token = -1;
  Fault fault = Fault::none;
  float logprob = not_a_number;
};

struct SamplingParams {
  int batch = 0;
  int vocab = 0;    // k is clamped to it.
  int k_limit = 0;  // No row's k may exceed it.
  Setting<std::int32_t> top_k;
  Setting<float> top_p{1.0F};
  Setting<float> min_p;
  Setting<float> temperature{1.0F};
  Strided<const std::uint8_t, 1> active;
  RandomStream random;

  StridedIndexOutput<1> tokens;  // Absent if the call only writes a slab.
  Strided<float, 1> logprobs;
  Strided<float, 2> slab_values;
  StridedIndexOutput<2> slab_indices;
  StridedIndexOutput<1> slab_counts;
  Strided<float, 2> renorm_out;
  bool writes_slab = false;   // Any of these four.
  int padded_slab_width = 0;  // If set, a slab is padded to this width with (-inf, -1).
  Table tables_to_update[2];
  FaultSink faults{};

  [[nodiscard]] WINNOW_INLINE bool is_active(int row) const { return !active || active(row) != 0; }

  /// Returns k = 0 if a setting is invalid.
  [[nodiscard]] WINNOW_INLINE RowSettings load_settings(int row) const {
    const std::int32_t requested = top_k(row);
    RowSettings result{0, top_p(row), min_p(row), temperature(row), random.get_word(row, batch)};
    const int k = get_effective_k(requested, result.temperature, vocab);
    const bool valid = TopKRule::is_valid(requested) && k <= k_limit && TopPRule::is_valid(result.top_p) &&
                       MinPRule::is_valid(result.min_p) && TemperatureRule::is_valid(result.temperature);
    result.k = valid ? k : 0;
    return result;
  }

  template <class Rows, class Weights>
  [[nodiscard]] WINNOW_INLINE RowResult make_result(const Rows& rows, const SampledPair& sampled,
                                                    const Weights& weights) const {
    RowResult result{rows.get_token(get_index(sampled.pair))};
    if (logprobs) result.logprob = logf(get_probability(weights(get_value(sampled.pair)), sampled.kept_mass));
    return result;
  }

  /// Writes the result, advances the random state and updates the tables. A row's first team always ends with this.
  template <class Team>
  WINNOW_INLINE void finish_row(Collectives<Team>& collectives, int row, const RowResult& result) const {
    const bool has_token = result.token >= 0;
    const int rank = collectives.team.rank();
    if (rank == Team::size - 1) random.finish_row(row, batch, has_token);
    if (rank == 0) {
      if (tokens) tokens.store(result.token, row);
      if (logprobs) logprobs(row) = result.logprob;
    }
    Fault fault = result.fault;
    WINNOW_UNROLL
    for (const Table& table : tables_to_update) {
      if (!has_token || !table) break;
      const Segment segment = table.get_segment(row);
      const std::uint32_t score = segment.find_entry<segment_depth<Team>>(collectives, result.token, {0, segment.size});
      if (rank == 0 && !segment.increment_entry(score, result.token)) {
        fault = max(fault, segment.is_valid ? Fault::frequency_row_full : Fault::bad_offsets);
      }
    }
    if (rank == 0 && fault != Fault::none) faults.report(row, fault);
  }
};

}  // namespace winnow::detail
