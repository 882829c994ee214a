// Sampling by weighted radix select, for any k, from a row that fits in the scratch of a cluster of 512-thread teams.
//
// Each team copies a contiguous slice of the row to its scratch, as floats, and applies the mask and penalties there.
// One pass finds the maximum, and a second builds the histogram that the searches start from (search_sampler.hpp).
#pragma once

#include "launch/prefetch_parameters.hpp"
#include "primitives/cluster_channel.hpp"
#include "sampling/rows.hpp"
#include "sampling/search_sampler.hpp"
#include "top_k/row_slice.hpp"

namespace winnow::detail {

struct ResidentScratch {
  /// The floats before a slice's first aligned chunk.
  static constexpr int max_peel = 8;

  /// Returns the vectors of four floats per lane index. It is odd, so that a warp's loads have no bank conflicts.
  WINNOW_INLINE static int get_lane_vectors(int slice_size) { return ceil_div(slice_size + max_peel, 4 * 32) | 1; }

  Arena& arena;
  int lane_vectors;
  std::byte* slots = arena.allocate<std::byte>(collective_scratch_bytes);
  ClusterChannel* channel = arena.allocate<ClusterChannel>(1);
  KeyIndex* maxima = arena.allocate<KeyIndex>(2 * max_cluster_size);  // The teams', and then the warps'.
  RowSettings* settings = arena.allocate<RowSettings>(1);
  WeightedSelectScratch* select = arena.allocate<WeightedSelectScratch>(1);
  float* values = arena.allocate<float>(4 * 32 * lane_vectors);
  std::uint32_t* bitmap = arena.allocate<std::uint32_t>(4 * lane_vectors);
};

using ResidentRow = DenseRow<float, 4>;

/// Gives a warp's lanes distant chunks, which rarely share a bin even in a smooth row.
struct TransposedChunks {
  int lane_chunks;

  WINNOW_INLINE int operator()(unsigned i) const { return static_cast<int>(i % 32 * lane_chunks + i / 32); }
};

/// A team's slice in scratch.
template <class Team>
struct ResidentSource {
  using Slice = RowSlice<ResidentRow, TransposedChunks>;
  static constexpr bool is_resident = true;

  const Team& team;
  const Slice& slice;
  KeyIndex threshold;

  [[nodiscard]] WINNOW_INLINE TeamPairs<Slice> get_pairs(PairRange /*range*/) const { return {slice}; }

  /// The last group of bins takes the values below the range, one bin per lane. So the pass has no divergent branch,
  /// and the histogram's total is the row's.
  template <class Weights>
  WINNOW_INLINE RadixBinning fill_histogram(MassHistogram& histogram, const Weights& weights, PairRange range) const {
    constexpr std::uint32_t bin_count = radix_bin_count - group_bins;
    const RadixBinning binning = RadixBinning::make_exact(range, bin_count, get_key(threshold));
    slice.template for_each_vector<1>(team, [&]<int N>(const Floats<N>& values, std::uint32_t /*start*/) {
      std::uint32_t bins[N];
      std::uint64_t masses[N];
      WINNOW_UNROLL
      for (int j = 0; j < N; ++j) {
        bins[j] = min(binning.get_key_bin(to_key(values[j])), bin_count + team.lane());
        masses[j] = weights(values[j]);
      }
      histogram.add(team, bins, masses);
    });
    return binning;
  }
};

template <class Rows>
struct ResidentKernel {
  static constexpr int threads = 512;
  static constexpr bool waits_for_primary_kernel = true;
  /// Beyond this, some row would probably need three searches, where each needs two without speculation.
  static constexpr int max_speculative_batch = 12;

  Rows rows;
  SamplingParams params;
  int slice_size;  // A multiple of 8.

  template <class Team>
  WINNOW_INLINE void operator()(const Team& team) const {
    constexpr int max_peel = ResidentScratch::max_peel;
    Arena arena(team.scratch());
    const ResidentScratch scratch{arena, ResidentScratch::get_lane_vectors(slice_size)};
    Collectives collectives(team, scratch.slots);
    const int row = team.league_rank() / team.cluster_size();
    // The slices start at aligned addresses, but the first also has the values before that.
    const int element_shift = rows.data.is_float ? 2 : 1;
    const std::uint8_t* bytes = rows.data.bytes.at(row);
    const int peel_count = static_cast<int>((0 - reinterpret_cast<std::uintptr_t>(bytes)) % 16) >> element_shift;
    const int aligned_first = peel_count + team.cluster_rank() * slice_size;
    const int first = team.cluster_rank() == 0 ? 0 : aligned_first;
    const Interval slice{first, max(min(aligned_first + slice_size, rows.size) - first, 0)};
    const int aligned_count = max(first + slice.count - aligned_first, 0);
    if (team.rank() == 0) {
      if (aligned_count >= 8)
        prefetch_bulk(bytes + (aligned_first << element_shift), (aligned_count & -8) << element_shift);
      scratch.channel->init();
    }
    scratch.select->clear(team);
    for_each_strided(team, 4 * 32 * scratch.lane_vectors - aligned_count, [&](int i) {
      scratch.values[i < max_peel ? i : i + aligned_count] = to_value(Rows::min_sampled_key - 1);
    });
    prefetch_parameters(*this, scratch.settings->k);
    synchronize_cluster(team);
    team.wait_for_primary_kernel();

    RowResult result;
    if (params.is_active(row)) [[likely]] {
      float* aligned_values = scratch.values + max_peel;
      float maximum = -infinity;
      const auto copy_row = [&] {
        if (team.warp() < Team::warps - 1) {
          rows.with_elements(row, [&](const auto* elements) {
            maximum = copy_slice(team, elements + aligned_first, {first - aligned_first, slice.count}, aligned_values);
          });
        } else if (team.lane() == 0) {
          *scratch.settings = params.load_settings(row);
          if (!rows.has_valid_settings(row)) scratch.settings->k = 0;
        }
        team.barrier();
      };
      rows.materialize_slice(team, row, slice, aligned_values + first - aligned_first, scratch.bitmap, params.faults,
                             copy_row);
      const ResidentRow values{scratch.values, aligned_first - max_peel, 32 * scratch.lane_vectors, rows.size};
      result = sample(collectives, values, maximum, scratch);
    }
    if (team.cluster_rank() == 0) params.finish_row(collectives, row, result);
  }

 private:
  /// `maximum` is this thread's before any filter.
  template <class Team>
  WINNOW_INLINE RowResult sample(Collectives<Team>& collectives, const ResidentRow& values, float maximum,
                                 const ResidentScratch& scratch) const {
    const Team& team = collectives.team;
    const RowSettings settings = *scratch.settings;
    if (settings.k == 0) return {-1, Fault::bad_setting};
    const bool is_greedy = settings.k == 1;
    const KeyIndex pair =
        is_greedy || rows.is_filtered() ? find_thread_argmax(team, values) : get_min_pair(to_key(maximum));
    const KeyIndex max_pair = find_cluster_max(team, pair, scratch);
    if (get_key(max_pair) < Rows::min_sampled_key) return {-1, Fault::nothing_to_sample};
    if (is_greedy) return {rows.get_token(get_index(max_pair)), Fault::none, 0};
    const auto slice = make_row_slice(values, values.chunk_count, TransposedChunks{scratch.lane_vectors}, false);
    const ResidentSource<Team> source{team, slice, get_min_pair(Rows::min_sampled_key)};
    const bool speculates = !params.logprobs && params.batch <= max_speculative_batch;
    return SearchSampler<Rows, Team, ResidentSource<Team>>{rows,   params,          settings,          collectives,
                                                           source, *scratch.select, get_key(max_pair), speculates}
        .sample();
  }

  template <class Team>
  WINNOW_INLINE static KeyIndex find_thread_argmax(const Team& team, const ResidentRow& values) {
    float maximum = -infinity;
    int best_chunk = 0;
    WINNOW_UNROLL_BY(4)
    for (int chunk = team.rank(); chunk < values.chunk_count; chunk += Team::size) {
      const float value = find_max(values.load_chunk(chunk));
      if (value > maximum) best_chunk = chunk;
      maximum = Max{}(maximum, value);
    }
    const Floats<4> best = to_floats(values.load_chunk(best_chunk));
    int offset = 0;
    WINNOW_UNROLL
    for (int j = 3; j >= 0; --j) offset = best[j] == maximum ? j : offset;
    return make_key_index(to_key(maximum), values.get_chunk_start(best_chunk) + offset);
  }

  /// Each team sends its maximum to all, which takes half as long as a reduction with remote loads.
  template <class Team>
  WINNOW_INLINE static KeyIndex find_cluster_max(const Team& team, KeyIndex pair, const ResidentScratch& scratch) {
    const auto reduce_pairs = [&](KeyIndex term) {
      const RadixKey key = warp_all_reduce(team, get_key(term), Max{});
      return KeyIndex{key} << 32 |
             warp_all_reduce(team, get_key(term) == key ? static_cast<std::uint32_t>(term) : 0, Max{});
    };
    KeyIndex* warp_maxima = scratch.maxima + max_cluster_size;
    pair = reduce_pairs(pair);
    if (team.lane() == 0) warp_maxima[team.warp()] = pair;
    team.barrier();
    pair = reduce_pairs(warp_maxima[team.lane() % Team::warps]);
    if (team.cluster_size() == 1) return pair;
    static_assert(Team::warps == max_cluster_size);
    if (team.lane() == 0 && team.warp() < team.cluster_size())
      scratch.channel->send(team, team.warp(), scratch.maxima + team.cluster_rank(), pair);
    scratch.channel->receive(team, team.cluster_size() * static_cast<int>(sizeof(KeyIndex)));
    return reduce_pairs(scratch.maxima[min(team.lane(), team.cluster_size() - 1)]);
  }

  /// By all warps but the last: copies `range` of the elements, of which element 0 is aligned, and returns this
  /// thread's maximum. `range.first` is at most 0.
  template <class Team, class T>
  WINNOW_INLINE static float copy_slice(const Team& team, const T* elements, Interval range, float* values) {
    constexpr int width = get_chunk_width<T>(true);
    const int end = range.first + range.count;
    const DenseRow<T, width, typename Rows::Transform> row{elements, 0, max(end, 0) / width, end};
    // One of the few values before and after the chunks.
    const int index = range.first + team.rank() + (team.rank() < -range.first ? 0 : row.chunk_count * width);
    const T element = index < end ? elements[index] : T{};
    float maximum = -infinity;
    for_each_loaded<(width == 4 ? 5 : 3), Team::size - Team::warp_size>(
        team.rank(), row.chunk_count, [&](int i) { return row.load_chunk(i); },
        [&](int i, const Pack<T, width>& chunk) {
          maximum = Max{}(maximum, row.get_max(chunk, i));
          reinterpret_cast<Pack<float, width>*>(values)[i] = to_pack<float>(row.decode(chunk, i));
        });
    if (index >= end) return maximum;
    values[index] = typename Rows::Transform{}(static_cast<float>(element));
    return Max{}(maximum, values[index]);
  }
};

}  // namespace winnow::detail
