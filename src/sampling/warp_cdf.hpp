// A CDF (inverse_cdf.hpp) of a short, unsorted row: each query is a weighted radix select by one warp.
#pragma once

#include "sampling/inverse_cdf.hpp"
#include "top_k/warp_radix_select.hpp"

namespace winnow::detail {

template <class Team, class Weights>
class WarpCdf {
 public:
  /// `range` contains the keys that can be sampled. `histograms` points to two.
  WINNOW_INLINE WarpCdf(const WarpRadixSelect<Team>& row, RadixKeyRange range, const Weights& weights, int k,
                        WarpHistogram* histograms)
      : row_(row), range_(range), weights_(weights), k_(k), row_masses_(histograms[0]), temporary_(histograms[1]) {
    row.build_histogram(row_masses_, range, weights);
  }

  [[nodiscard]] WINNOW_INLINE std::uint64_t get_nucleus_mass(float top_p) const {
    const std::uint64_t total = compute_top_k_mass();
    const std::uint64_t target = get_nucleus_target(total, top_p);
    return target == total ? total : row_.refine_threshold(row_masses_, temporary_, range_, target, weights_).inclusive;
  }

  [[nodiscard]] WINNOW_INLINE std::uint64_t get_min_p_mass() const {
    if (!weights_.has_min_p()) return ~std::uint64_t{0};
    return row_.sum_weights(range_, [&](float value) { return weights_.passes_min_p(value) ? weights_(value) : 0; });
  }

  [[nodiscard]] WINNOW_INLINE KeyIndex find_pair(std::uint64_t mass) const {
    const auto threshold = row_.refine_threshold(row_masses_, temporary_, range_, mass, weights_);
    return make_key_index(threshold.key, row_.find_index(threshold.key, threshold.earlier_ties));
  }

 private:
  [[nodiscard]] WINNOW_INLINE std::uint64_t compute_top_k_mass() const {
    const std::uint64_t row_mass = row_masses_.bins[WarpHistogram::bin_count - 1];
    if (k_ >= row_.size) return row_mass;
    const auto unit_weight = [](float /*value*/) { return std::uint64_t{1}; };
    row_.build_histogram(temporary_, range_, unit_weight);
    if (temporary_.bins[WarpHistogram::bin_count - 1] <= static_cast<std::uint64_t>(k_)) return row_mass;
    const auto last = row_.refine_threshold(temporary_, temporary_, range_, k_, unit_weight);
    const auto get_weight_above = [&](float value) { return value > to_value(last.key) ? weights_(value) : 0; };
    return row_.sum_weights({last.key, range_.high}, get_weight_above) +
           (last.earlier_ties + 1) * weights_(to_value(last.key));
  }

  const WarpRadixSelect<Team>& row_;
  RadixKeyRange range_;
  const Weights& weights_;
  int k_;
  WarpHistogram& row_masses_;
  WarpHistogram& temporary_;
};

}  // namespace winnow::detail
