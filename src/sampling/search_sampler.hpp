// Sampling from an unsorted row by weighted radix select: the part that the resident and the streaming kernel share.
//
// A source (weighted_select.hpp) also has
//   `threshold`, below which its pairs are costly to visit;
//   if it `is_resident`, `fill_histogram(histogram, weights, range)`, which also adds the pairs below about `range`;
//   otherwise `bound_total(weights, is_exact)`, which returns `MassBounds` of the whole row.
#pragma once

#include "primitives/fast_math.hpp"
#include "sampling/params.hpp"
#include "sampling/weighted_select.hpp"

namespace winnow::detail {

struct MassBounds {
  std::uint64_t lower;
  std::uint64_t upper;
};

template <class Rows, class Team, class Source>
struct SearchSampler {
  using Weights = typename Rows::Weights;
  static constexpr KeyIndex min_pair = get_min_pair(Rows::min_sampled_key);

  const Rows& rows;
  const SamplingParams& params;
  const RowSettings& settings;
  Collectives<Team>& collectives;
  const Source& source;
  WeightedSelectScratch& scratch;
  RadixKey max_key;  // It can be sampled.
  bool speculates;   // The search for the token precedes that for the nucleus, and usually makes it unnecessary.

  /// The whole cluster calls it. Afterwards a team may exit.
  [[nodiscard]] WINNOW_INLINE RowResult sample() const {
    const Weights weights(to_value(max_key), settings);
    return params.make_result(rows, search_row(weights), weights);
  }

 private:
  /// An iteration builds a histogram and searches it. The usual row takes one. The first has unit weights if there is a
  /// k. Further ones extend the range to a target below it, or replace the bounds of the total with its exact value.
  [[nodiscard]] WINNOW_INLINE SampledPair search_row(const Weights& weights) const {
    const float top_p = max_key == infinity_key ? 1.0F : settings.top_p;
    const KeyIndex max_pair = get_max_pair(max_key);
    // The values below this one have at most the dropped fraction of the mass, if that is 64 times the largest weight.
    const float dropped = top_p < 1 ? 1 - top_p : static_cast<float>(~settings.word) * 0x1p-32F;
    const KeyIndex likely_pair = get_pair_below(weights, 64 * dropped * fast_reciprocal(static_cast<float>(rows.size)));
    const bool has_k = settings.k < rows.size;
    bool counts = has_k;
    bool is_exact = top_p == 1 || weights.has_min_p();
    const auto get_weight = [&](float value) { return counts ? 1 : weights(value); };
    WeightedSelect select(collectives, source, get_weight, rows.size - 1, scratch);
    MassBounds total{};
    WINNOW_UNROLL_BY(1)
    for (KeyIndex low = has_k || source.threshold > min_pair ? source.threshold : likely_pair;;) {
      if (!Source::is_resident || has_k || total.upper > 0) {
        const std::uint64_t mass = select.build_histogram({low, max_pair});
        if (has_k) total = {mass, mass};
      }
      if (!has_k && total.upper == 0) {
        if constexpr (Source::is_resident) {
          total.lower = total.upper =
              select.scan_histogram(source.fill_histogram(scratch.histogram, weights, {low, max_pair}));
        } else {
          total = source.bound_total(weights, is_exact);
        }
      }
      std::uint64_t limit = counts ? settings.k : total.upper;
      if (!counts && weights.has_min_p()) limit = sum_min_p_weights(weights, has_k ? low : min_pair);
      std::uint64_t kept_mass = counts ? limit : min(get_nucleus_target(total.lower, top_p), limit);
      const std::uint64_t token_target = counts ? limit : get_sample_target(settings, kept_mass);
      if (select.get_mass() < (kept_mass == limit ? token_target : kept_mass)) [[unlikely]] {
        const PairRange range = select.get_range();
        const KeyIndex next_low = range.has_one_key() ? get_min_pair(max_key) : likely_pair;
        low = next_low < range.low ? next_low : min_pair;
        counts &= range.low > min_pair;  // Otherwise the row has fewer than k pairs.
        continue;
      }
      const std::uint64_t max_weight = select.bound_weight(kept_mass);
      const PrefixSum token = find_token(select, token_target, kept_mass, max_weight, limit);
      if (counts) {
        low = token.pair;
        counts = false;
        continue;
      }
      // The upper bound nearly always gives the same nucleus, or else the same token.
      if (Source::is_resident || total.lower == total.upper) return {token.pair, kept_mass};
      const std::uint64_t max_target = get_nucleus_target(total.upper, top_p);
      if (kept_mass >= max_target ||
          (!params.logprobs && get_sample_target(settings, max_target + max_weight) <= token.mass))
        return {token.pair, kept_mass};
      total = {};
      is_exact = true;
    }
  }

  /// `kept_mass` is initially a target, for which the token's is `target`. The nucleus ends at the first prefix sum
  /// that is at least that, which exceeds it by less than `max_weight`, and so rarely changes the token. `limit` is a
  /// prefix sum that is at least `kept_mass`.
  template <class Select>
  WINNOW_INLINE PrefixSum find_token(Select& select, std::uint64_t target, std::uint64_t& kept_mass,
                                     std::uint64_t max_weight, std::uint64_t limit) const {
    PrefixSum token{};
    WINNOW_UNROLL_BY(1)
    for (bool finds_token = speculates || kept_mass == limit;; finds_token = !finds_token) {
      const PrefixSum found = select.find_prefix_sum(finds_token ? target : kept_mass, finds_token);
      if (finds_token) {
        token = found;
        if (kept_mass == limit || token.mass >= kept_mass) return token;
      } else {
        limit = kept_mass = found.mass;
      }
      target = get_sample_target(settings, min(kept_mass + max_weight, limit));
      if (target <= token.mass) return token;
    }
  }

  /// Returns a pair below the largest key, and at most about the value whose weight is `ratio` times the largest.
  [[nodiscard]] WINNOW_INLINE KeyIndex get_pair_below(const Weights& weights, float ratio) const {
    const RadixKey key = min(to_key(weights.estimate_value(min(ratio, 0.5F))), max_key);
    return get_min_pair(max(key, Rows::min_sampled_key + 1) - 1);
  }

  [[nodiscard]] WINNOW_INLINE std::uint64_t sum_min_p_weights(const Weights& weights, KeyIndex last_pair) const {
    std::uint64_t mass = 0;
    const PairRange range{max(get_pair_below(weights, settings.min_p / 2), last_pair), get_max_pair(max_key)};
    source.get_pairs(range).for_each_array(collectives.team, [&](const auto& pairs) {
      WINNOW_UNROLL
      for (const KeyIndex pair : pairs) {
        if (range.contains(pair) && weights.passes_min_p(get_value(pair))) mass += weights(get_value(pair));
      }
    });
    return collectives.template reduce<Scope::cluster>(mass, Sum{});
  }
};

}  // namespace winnow::detail
