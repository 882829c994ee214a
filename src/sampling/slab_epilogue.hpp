// The epilogue of the kernels that sort a row's top k: it samples the token, and writes the outputs.
#pragma once

#include "sampling/params.hpp"
#include "top_k/candidate_buffer.hpp"

namespace winnow::detail {

/// A CDF (inverse_cdf.hpp) of sorted pairs and their inclusive prefix sums, which one warp searches.
template <class Team, class Weights>
struct SortedCdf {
  const Team& team;
  PairList sorted;
  const std::uint64_t* prefix_masses;
  const Weights& weights;

  [[nodiscard]] WINNOW_INLINE std::uint64_t get_nucleus_mass(float top_p) const {
    return prefix_masses[find_position(get_nucleus_target(prefix_masses[sorted.size - 1], top_p))];
  }
  [[nodiscard]] WINNOW_INLINE std::uint64_t get_min_p_mass() const {
    if (!weights.has_min_p()) return ~std::uint64_t{0};
    const auto fails = [&](int i) { return !weights.passes_min_p(get_value(sorted.pairs[i])); };
    return prefix_masses[warp_search(team, sorted.size, fails) - 1];
  }
  [[nodiscard]] WINNOW_INLINE KeyIndex find_pair(std::uint64_t mass) const { return sorted.pairs[find_position(mass)]; }
  [[nodiscard]] WINNOW_INLINE int find_position(std::uint64_t mass) const {
    return warp_search(team, sorted.size, [&](int i) { return prefix_masses[i] >= mass; });
  }
};

template <class Rows, int Capacity = max_slab_entries>
struct SlabEpilogue {
  Rows rows;
  SamplingParams params;

  [[nodiscard]] WINNOW_INLINE RadixKey get_min_key() const {
    return params.writes_slab ? Rows::min_slab_key : Rows::min_sampled_key;
  }

  /// An invalid setting empties `slab`. `temporary` has one word per pair.
  template <class Team>
  WINNOW_INLINE RowResult sample_from_slab(Collectives<Team>& collectives, int row, PairList& slab,
                                           const RowSettings& settings, std::uint64_t* temporary) const {
    if (settings.k == 0) [[unlikely]] {
      slab.size = 0;
      return {-1, Fault::bad_setting};
    }
    return params.tokens ? sample(collectives, row, slab, settings, temporary) : RowResult{};
  }

  template <class Team>
  WINNOW_INLINE void finish_row(Collectives<Team>& collectives, int row, PairList slab, const RowResult& result) const {
    if (params.writes_slab) write_slab(collectives.team, row, slab);
    params.finish_row(collectives, row, result);
  }

  template <class Team>
  WINNOW_INLINE RowResult sample(Collectives<Team>& collectives, int row, PairList slab, const RowSettings& settings,
                                 std::uint64_t* prefix_masses) const {
    constexpr int max_warp_scan = 64;
    const Team& team = collectives.team;
    if (slab.size == 0 || get_key(slab.pairs[0]) < Rows::min_sampled_key) [[unlikely]] {
      if (params.renorm_out) for_each_strided(team, slab.size, [&](int i) { params.renorm_out(row, i) = 0; });
      return {-1, Fault::nothing_to_sample};
    }
    using Weights = typename Rows::Weights;
    const Weights weights(get_value(slab.pairs[0]), settings);
    const auto get_weight = [&](int i) { return weights(get_value(slab.pairs[i])); };
    if (slab.size > max_warp_scan) {
      collectives.template scan<Capacity>(slab.size, prefix_masses, get_weight);
      team.barrier();
    }
    const SampledPair sampled = collectives.broadcast_from_first_warp([&] {
      if (slab.size <= max_warp_scan) warp_scan<max_warp_scan>(team, slab.size, prefix_masses, get_weight);
      const SortedCdf<Team, Weights> cdf{team, slab, prefix_masses, weights};
      return sample_inverse_cdf(cdf, settings, get_key(slab.pairs[0]));
    });
    if (params.renorm_out) {
      for_each_strided(team, slab.size, [&](int i) {
        params.renorm_out(row, i) =
            get_probability(prefix_masses[i] <= sampled.kept_mass ? get_weight(i) : 0, sampled.kept_mass);
      });
    }
    return params.make_result(rows, sampled, weights);
  }

  template <class Team>
  WINNOW_INLINE void write_slab(const Team& team, int row, PairList slab) const {
    if (params.slab_counts && team.rank() == 0) params.slab_counts.store(slab.size, row);
    for_each_strided(team, max(slab.size, params.padded_slab_width), [&](int i) {
      const bool is_valid = i < slab.size;
      if (params.slab_values) params.slab_values(row, i) = is_valid ? get_value(slab.pairs[i]) : -infinity;
      if (!params.slab_indices) return;
      params.slab_indices.store(is_valid ? rows.get_token(get_index(slab.pairs[i])) : -1, row, i);
    });
  }
};

}  // namespace winnow::detail
