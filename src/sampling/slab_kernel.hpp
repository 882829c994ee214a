// Sampling by sorted top-k, for k <= 1024. A cluster of 512-thread teams reads a row (sorted_top_k.hpp), and its first
// team sorts the top k and samples from them.
#pragma once

#include "sampling/slab_epilogue.hpp"
#include "top_k/sorted_top_k.hpp"

namespace winnow::detail {

struct SlabScratch {
  Arena& arena;
  std::size_t row_bytes;
  int max_groups;
  std::byte* slots = arena.allocate<std::byte>(collective_scratch_bytes);
  RowSettings* settings = arena.allocate<RowSettings>(1);
  RadixHistogram* histograms = arena.allocate<RadixHistogram>(2);
  SortedTopKScratch* top_k = arena.allocate<SortedTopKScratch>(1);
  std::byte* rows = arena.allocate<std::byte>(row_bytes);
  float* maxima = arena.allocate<float>(max_groups);
};

template <class Rows>
struct SlabKernel : SlabEpilogue<Rows> {
  using SlabEpilogue<Rows>::rows, SlabEpilogue<Rows>::params;
  static constexpr int threads = 512;
  static constexpr bool waits_for_primary_kernel = true;

  SortedTopKPlan plan;
  int prefetched_tiles;  // Per warp.

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    Arena arena(team.scratch());
    const SlabScratch scratch{arena, rows.get_scratch_bytes(), plan.max_groups};
    const int row = team.league_rank() / team.cluster_size();
    auto source = rows.make_row(team, row, scratch.rows);
    RadixSelect select(team, scratch.slots, scratch.histograms);
    SortedTopK top_k(select, source, plan, *scratch.top_k, scratch.maxima);
    top_k.prefetch(source, prefetched_tiles);
    team.cluster_sync_scratch();  // A team's scratch must be initialized before a peer writes to it.
    team.wait_for_primary_kernel();

    RowResult result;
    PairList slab{};
    if (params.is_active(row)) [[likely]] {
      rows.load_filter(team, source, params.faults);
      if (team.cluster_rank() == 0 && team.rank() == Team::size - 1) {
        *scratch.settings = params.load_settings(row);
        if (!rows.has_valid_settings(row)) scratch.settings->k = 0;
      }
      top_k.read_row(source);
      if (team.cluster_rank() != 0) return;

      const RowSettings& settings = *scratch.settings;
      slab = top_k.select_top_k(source, max(settings.k, 1), this->get_min_key());
      result = this->sample_from_slab(select, row, slab, settings, top_k.get_temporary());
    }
    if (team.cluster_rank() != 0) return;
    this->finish_row(select, row, slab, result);
  }
};

/// The same kernel in half the registers. It is slower for one row, but overlaps one row's sort with another's loads.
template <class Kernel>
struct TwoTeamsPerSm : Kernel {
  static constexpr int teams_per_sm = 2;
};

}  // namespace winnow::detail
