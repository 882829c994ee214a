// Sampling by weighted radix select, for any k and any row. A cluster of 512-thread teams takes a row, in round-robin
// chunks.
//
// A sample of the row gives a threshold, and one pass collects the candidates above it. A second pass sums the weights
// of the whole row if that is needed. The searches (search_sampler.hpp) read the candidates, or else the row again.
#pragma once

#include "sampling/rows.hpp"
#include "sampling/search_sampler.hpp"
#include "top_k/radix_select.hpp"
#include "top_k/row_slice.hpp"

namespace winnow::detail {

struct StreamingScratch {
  Arena& arena;
  std::size_t row_bytes;
  int capacity;
  std::byte* slots = arena.allocate<std::byte>(collective_scratch_bytes);
  std::uint32_t* append_count = arena.allocate<std::uint32_t>(1);
  RadixHistogram* histograms = arena.allocate<RadixHistogram>(2);
  WeightedSelectScratch* select = arena.allocate<WeightedSelectScratch>(1);
  KeyIndex* candidates = arena.allocate<KeyIndex>(capacity);
  std::byte* rows = arena.allocate<std::byte>(row_bytes);
};

/// A sum in double, in independent chains that the host vectorizes.
template <int Chains>
struct DoubleSum {
  double sums[Chains] = {};

  template <int N>
  WINNOW_INLINE void add(const Floats<N>& values) {
    constexpr int chains = min(N, Chains);
    WINNOW_LANES
    for (int j = 0; j < chains; ++j) {
      double sum = values[j];
      WINNOW_UNROLL
      for (int i = 1; i < N / chains; ++i) sum += values[j + i * chains];
      sums[j] += sum;
    }
  }

  [[nodiscard]] WINNOW_INLINE double get_total() const {
    double total = sums[0];
    for (int j = 1; j < Chains; ++j) total += sums[j];
    return total;
  }
};

/// A team's slice of a row, with a copy of its pairs that are at least `threshold`.
template <class Team, class Slice>
struct StreamingSource {
  static constexpr bool is_resident = false;

  Collectives<Team>& collectives;
  const Slice& slice;
  KeyIndex threshold;
  CandidateBuffer candidates;
  double sum = 0;  // Of this thread's values, if the weights are proportional to them.

  [[nodiscard]] WINNOW_INLINE TeamPairs<Slice> get_pairs(PairRange range) const {
    return {slice, candidates.get_list(), range.low >= threshold && !candidates.has_overflowed()};
  }

  /// The bounds save the exact weights of the row, and for proportional weights the whole pass.
  template <class Weights>
  WINNOW_INLINE MassBounds bound_total(const Weights& weights, bool is_exact) const {
    if (!is_exact) {
      double estimate = sum;
      if constexpr (!Weights::is_proportional) {
        slice.template for_each_vector<Slice::full_depth>(
            collectives.team,
            [&](const auto& values, std::uint32_t /*start*/) { estimate += weights.estimate_sum(values); });
      }
      estimate = collectives.template reduce<Scope::cluster>(estimate, Sum{});
      // Each weight is rounded down by less than 1, and each addition was off by at most 2^-53 of the sum.
      const double mass = estimate * weights.get_factor();
      const double error = (slice.row.size + 64) * (1 + mass * 0x1p-52) + mass * Weights::estimate_error;
      // In a flat row the error nears the largest weight, so the two bounds would often give different tokens.
      const bool is_flat = estimate * Weights::estimate_error > 1.0 / 32;
      if (mass > 2 * error && !is_flat)
        return {static_cast<std::uint64_t>(mass - error), static_cast<std::uint64_t>(mass + error)};
    }
    std::uint64_t total = 0;
    slice.template for_each_vector<(Slice::full_depth + 3) / 4>(
        collectives.team, [&]<int N>(const Floats<N>& values, std::uint32_t /*start*/) {
          std::uint64_t masses[N];
          WINNOW_LANES
          for (int j = 0; j < N; ++j) masses[j] = weights(values[j]);
          total += sum_masses(masses);
        });
    total = collectives.template reduce<Scope::cluster>(total, Sum{});
    return {total, total};
  }
};

template <class Rows>
struct StreamingKernel {
  static constexpr int threads = 512;
  static constexpr bool waits_for_primary_kernel = true;
  /// Without a k, the candidates are about one value in this many.
  static constexpr int nucleus_divisor = 16;
  static constexpr int sampled_values = 4096;

  Rows rows;
  SamplingParams params;
  int capacity;   // Of one team's candidate buffer.
  int wave_rows;  // The number of resident rows.

  template <class Team>
  WINNOW_INLINE void operator()(const Team& team) const {
    Arena arena(team.scratch());
    const StreamingScratch scratch{arena, rows.get_scratch_bytes(), capacity};
    RadixSelect select(team, scratch.slots, scratch.histograms);
    if (team.rank() == 0) *scratch.append_count = 0;
    scratch.select->clear(team);
    const int row = team.league_rank() / team.cluster_size();
    auto source = rows.make_row(team, row, scratch.rows);
    if (Team::is_simt && is_sampled(source)) make_sample_slice(source).prefetch(team);
    team.barrier();
    team.wait_for_primary_kernel();

    RowResult result;
    if (params.is_active(row)) {
      const RowSettings settings = params.load_settings(row);
      const Fault fault = rows.load_filter(team, source, params.faults);
      // The weights of a repeated token could overflow a sum, so its row gives no token.
      const bool has_duplicate = rows.is_filtered() && team.any(fault == Fault::duplicate_token);
      if (settings.k == 0 || !rows.has_valid_settings(row)) {
        result.fault = Fault::bad_setting;
      } else if (!has_duplicate) {
        result = sample(select, source, settings, scratch);
      }
    }
    if (team.cluster_rank() == 0) params.finish_row(select, row, result);
  }

  template <class Team, class Row>
  WINNOW_INLINE RowResult sample(RadixSelect<Team>& select, const Row& row, const RowSettings& settings,
                                 const StreamingScratch& scratch) const {
    const Team& team = select.team;
    const auto slice = make_team_slice(team, row);
    StreamingSource<Team, decltype(slice)> source{select,
                                                  slice,
                                                  estimate_threshold(select, row, settings.k),
                                                  {scratch.candidates, capacity, scratch.append_count}};
    DoubleSum<Team::is_simt ? 1 : 8> sum;
    const bool needs_sum = Rows::Weights::is_proportional && (Team::is_simt || settings.k >= rows.size);
    slice.collect_candidates(team, source.threshold, source.candidates, [&](const auto& values) {
      if (needs_sum) sum.add(values);
    });
    source.sum = sum.get_total();
    team.barrier();
    if (Team::is_simt && team.rank() == 0)
      prefetch_next_wave(rows.data, rows.size, team.league_rank(), params.batch, wave_rows);
    const PairRange range = PairRange::starting_at(source.threshold);
    const RadixKey max_key = get_key(find_key_range<Scope::cluster>(select, source.get_pairs(range), range).high);
    if (max_key < Rows::min_sampled_key) {
      synchronize_cluster(team);  // The peers have read this team's scratch.
      return {-1, Fault::nothing_to_sample};
    }
    return SearchSampler<Rows, Team, decltype(source)>{rows,   params,          settings, select,
                                                       source, *scratch.select, max_key,  false}
        .sample();
  }

  template <class Row>
  [[nodiscard]] WINNOW_INLINE bool is_sampled(const Row& row) const {
    return row.size > min(capacity, +sampled_values);
  }

  /// Evenly spaced cache lines, the same for every team.
  template <class Row>
  WINNOW_INLINE static auto make_sample_slice(const Row& row) {
    constexpr int vector = max<int>(128 / sizeof(typename Row::Chunk), 1);  // The chunks of a cache line.
    const int chunks = min(row.chunk_count, sampled_values / Row::width);
    const int spacing = row.chunk_count / chunks;
    const auto get_chunk = [=](unsigned i) { return static_cast<int>(i / vector * vector * spacing + i % vector); };
    return make_row_slice(row, chunks, get_chunk, false);
  }

  /// Runs a radix select on the sample: `SampleEstimator` cannot apply a mask or penalties. It affects only the time.
  template <class Team, class Row>
  WINNOW_INLINE KeyIndex estimate_threshold(RadixSelect<Team>& select, const Row& row, int k) const {
    constexpr int prefetch_chunks = 6 << 10;  // About what memory delivers while the sample is searched.
    const KeyIndex min_pair = get_min_pair(Rows::min_sampled_key);
    if (!is_sampled(row)) return min_pair;
    const auto sample = make_sample_slice(row);
    const float usable_capacity = 0.8F * static_cast<float>(capacity * select.team.cluster_size());
    const float target = k < row.size ? 1.25F * static_cast<float>(k) : static_cast<float>(row.size) / nucleus_divisor;
    const float fraction = static_cast<float>(sample.count) / static_cast<float>(row.chunk_count);
    constexpr float margin = 12;  // For the variance of a small count.
    const int rank = static_cast<int>(min(target * fraction + margin, usable_capacity * fraction)) + 1;
    const PairRange key_range = find_key_range(select, sample, PairRange::starting_at(min_pair));
    if (Team::is_simt && select.team.rank() == 0 && select.team.cluster_size() == 1) row.prefetch(0, prefetch_chunks);
    return select.refine_threshold(sample, min_pair, key_range, row.get_last_index(), rank, rank / 8);
  }
};

}  // namespace winnow::detail
