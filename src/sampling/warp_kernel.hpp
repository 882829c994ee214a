// Sampling of many rows of up to `max_warp_row` values. A team is one warp and takes one row, so an SM overlaps many.
#pragma once

#include "sampling/rows.hpp"
#include "sampling/slab_epilogue.hpp"
#include "sampling/warp_cdf.hpp"
#include "top_k/sort.hpp"
#include "top_k/warp_top_k.hpp"

namespace winnow::detail {

struct WarpSortScratch {
  Arena& arena;
  int filtered_size;
  float* values = arena.allocate<float>(filtered_size);
  std::uint32_t* bitmap = arena.allocate<std::uint32_t>(max_warp_row / 32);
  KeyIndex* candidates = arena.allocate<KeyIndex>(max_pairwise_count);
  KeyIndex* sorted = arena.allocate<KeyIndex>(max_pairwise_count);
};

/// Sorts the top k, for k <= `max_pairwise_count`.
template <class Rows>
struct WarpSortKernel : SlabEpilogue<Rows, max_pairwise_count> {
  using WarpSortKernel::SlabEpilogue::rows, WarpSortKernel::SlabEpilogue::params;
  static constexpr int threads = 32;
  static constexpr int teams_per_sm = 16;

  int wave_rows;  // The number of resident rows.

  template <class Team>
  WINNOW_INLINE void operator()(const Team& team) const {
    Arena arena(team.scratch());
    const WarpSortScratch scratch{arena, rows.is_filtered() ? rows.size : 0};
    Collectives collectives(team, nullptr);  // One warp needs no slots.
    const int row = team.league_rank();
    if (!params.is_active(row)) return this->finish_row(collectives, row, {}, {});

    WarpTopK<Team> select(team, this->get_min_key());
    if (rows.is_filtered()) {
      rows.load_filtered(team, row, scratch.values, scratch.bitmap, params.faults);
      select.load_row(rows.size, [&](int i) { return scratch.values[i]; });
    } else {
      rows.with_row(row, [&](auto load_value) { select.load_row(rows.size, load_value); });
    }
    if (team.rank() == 0)
      prefetch_next_wave(rows.data.bytes, rows.size * (rows.data.is_float ? 4 : 2), row, params.batch, wave_rows);
    RowSettings settings = params.load_settings(row);
    if (!rows.has_valid_settings(row)) settings.k = 0;
    const int k = max(settings.k, 1);
    const int count = select.collect_candidates(k, max_pairwise_count, scratch.candidates);
    sort_in_warp(team, {scratch.candidates, count}, scratch.sorted);
    PairList slab{scratch.sorted, min(k, count)};
    const RowResult result = this->sample_from_slab(collectives, row, slab, settings, scratch.candidates);
    this->finish_row(collectives, row, slab, result);
  }
};

struct WarpSearchScratch {
  float values[max_warp_row];
  std::uint32_t bitmap[max_warp_row / 32];
  WarpHistogram histograms[2];
};

/// Samples by radix select, for any k. It writes no slab.
template <class Rows>
struct WarpSearchKernel {
  static constexpr int threads = 32;
  static constexpr int teams_per_sm = 32;

  Rows rows;
  SamplingParams params;

  template <class Team>
  WINNOW_INLINE void operator()(const Team& team) const {
    auto& scratch = *reinterpret_cast<WarpSearchScratch*>(team.scratch());
    const int row = team.league_rank();
    RowResult result;
    if (params.is_active(row)) {
      rows.load_filtered(team, row, scratch.values, scratch.bitmap, params.faults);
      result = sample(WarpRadixSelect(team, scratch.values, rows.size), row, scratch.histograms);
    }
    Collectives collectives(team, nullptr);
    params.finish_row(collectives, row, result);
  }

  template <class Team>
  WINNOW_INLINE RowResult sample(const WarpRadixSelect<Team>& keys, int row, WarpHistogram* histograms) const {
    const RowSettings settings = params.load_settings(row);
    if (settings.k == 0 || !rows.has_valid_settings(row)) return {-1, Fault::bad_setting};
    const RadixKeyRange key_range = keys.find_key_range({Rows::min_sampled_key, infinity_key});
    if (key_range.low > key_range.high) return {-1, Fault::nothing_to_sample};
    const typename Rows::Weights weights(to_value(key_range.high), settings);
    const WarpCdf cdf(keys, key_range, weights, settings.k, histograms);
    return params.make_result(rows, sample_inverse_cdf(cdf, settings, key_range.high), weights);
  }
};

}  // namespace winnow::detail
