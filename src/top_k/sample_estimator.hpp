// Estimates of a row's k-th largest value from a sample. A poor estimate costs time, but cannot change the result.
#pragma once

#include "primitives/pin.hpp"
#include "top_k/dense_row.hpp"
#include "top_k/histogram.hpp"
#include "top_k/row_tile.hpp"

namespace winnow::detail {

/// Returns a sample rank whose value k values exceed with high probability, if `expected` of the top k are sampled.
WINNOW_INLINE float get_safe_rank(float expected) { return expected + 3.5F * sqrtf(expected) + 4; }

/// The sample for a threshold that slightly more than k values exceed: one value in 256, and at least 2048.
struct ThresholdSample {
  static constexpr int min_size = 2048;

  int size;
  float spacing;
  float rank;  // Of the threshold.

  WINNOW_INLINE ThresholdSample(int row_size, int k)
      : size(max(row_size / 256, +min_size)),
        spacing(static_cast<float>(row_size) * fast_reciprocal(static_cast<float>(size))),
        rank(get_safe_rank(static_cast<float>(k) * fast_reciprocal(spacing))) {}

  /// Returns whether the row is larger than the sample, and the threshold drops at least half of it.
  [[nodiscard]] WINNOW_INLINE bool is_selective() const { return spacing > 1 && 2 * rank < static_cast<float>(size); }
};

struct SampleHistograms {
  ValueHistogram counts;
  Histogram<32, RadixKey> group_maxima;
  Histogram<32> bisection_counts;

  template <class Team>
  WINNOW_INLINE void clear(const Team& team) {
    counts.clear(team);
    group_maxima.clear(team);
    bisection_counts.clear(team);
  }
};

template <class T, class Team>
class SampleEstimator {
  using Row = DenseRow<T, 16 / sizeof(T)>;
  static constexpr int group_count = 32;
  static constexpr int max_group_size = 8 * Row::width;  // One chunk from each warp.

 public:
  /// `k` is less than the row's size, and the row has a whole chunk. `warp` is this warp's rank.
  WINNOW_INLINE SampleEstimator(const Team& team, int warp, const RowSpan<T>& row, int k)
      : team_(team), warp_(warp), row_(Row::make(row.data, row.size)), is_past_median_(2 * k > row.size) {
    // The maximum of a group of this size exceeds the k-th value with probability 1/2.
    const float ideal_size = ln_2 * static_cast<float>(row.size) * fast_reciprocal(static_cast<float>(k)) + 0.15F;
    group_size_ = clamp(static_cast<int>(ideal_size), 1, +max_group_size);
    // The maxima span about five octaves of rank. The margin adds those that `group_size_` lacks, and half of one.
    margin_ = 1.125F + 0.2F * static_cast<float>(max(get_exponent(ideal_size * (1.5F / max_group_size)), 0));
    // Adjacent values may be correlated, so a small group takes them from separate chunks.
    group_chunks_ = max((group_size_ + Row::width - 1U) / Row::width, min<unsigned>(group_size_, 4));
    first_address_ = pin_global_address(get_address(team.rank()));
  }

  /// `sample_size` is that of the `ThresholdSample` if `estimate_threshold` follows, and otherwise 0.
  WINNOW_INLINE void start_loading(int sample_size) {
    if (sample_size > 0 || warp_ < group_chunks_) first_ = load_chunk(first_address_);
    if (sample_size > Team::size * Row::width) second_ = load_chunk(get_address(team_.rank() + Team::size));
  }

  /// Returns bins around the k-th value, for any distribution: among 16 group maxima, some lie on each side of it. Two
  /// sets of 16 make the bounds tighter, and robust to an outlier. `histograms` is cleared. It is a barrier.
  ///
  /// With many NaNs or -infs the row may have at most k other values, and the bins are valid only if `accepts_sparse`.
  WINNOW_INLINE LinearBins estimate_bins(SampleHistograms& histograms, bool accepts_sparse) const {
    auto& maxima = histograms.group_maxima;
    const auto add_chunk = [&](int group, int chunk, Floats<Row::width> terms) {
      WINNOW_UNROLL
      for (int j = 0; j < Row::width; ++j) {
        terms[j] = Max{}(-infinity, chunk + j * group_chunks_ < group_size_ ? terms[j] : -infinity);
      }
      team_max(maxima.bins[group], to_key(reduce_max(terms)));
    };
    if (warp_ < group_chunks_) add_chunk(team_.lane(), warp_, to_floats(first_));
    for (int i = 1; !Team::is_simt && i < group_count * group_chunks_; ++i) {
      add_chunk(i % group_count, i / group_count, to_floats(load_chunk(get_address(i))));
    }
    team_.barrier();
    KeyBounds halves[2];
    int empty_groups = 0;
    for (int first = 0; first < group_count; first += Team::warp_size) {
      const int group = first + team_.lane();
      const RadixKey key = maxima.bins[group];
      empty_groups += count_bits(team_.ballot(key == minus_infinity_key));
      const std::uint32_t is_finite = key > minus_infinity_key && key < infinity_key ? ~0U : 0;
      const std::uint32_t is_first = group < group_count / 2 ? ~0U : 0;
      halves[0].include(key, is_finite & is_first);
      halves[1].include(key, is_finite & ~is_first);
    }
    for (KeyBounds& half : halves) half = warp_all_reduce(team_, half, Max{});
    const bool is_sparse = empty_groups > 3 * group_count / 8;
    const float low_margin = is_sparse ? 1 : is_past_median_ ? 0.5F : 0;
    const float low = to_value(max(halves[0].get_min(), halves[1].get_min()));
    const float span = to_value(min(halves[0].max_key, halves[1].max_key)) - low;
    return {low - low_margin * span, (margin_ + low_margin) * span, accepts_sparse || !is_sparse};
  }

  /// Returns a key that slightly more than k values are >=, or that has many ties. It is a barrier.
  WINNOW_INLINE RadixKey estimate_threshold(const LinearBins& bins, const ThresholdSample& sample,
                                            SampleHistograms& histograms) const {
    static_assert(Team::size * Row::width <= ThresholdSample::min_size);
    const auto for_each_value = [&](auto visit) {
      const auto visit_chunk = [&](int /*i*/, const Floats<Row::width>& values) {
        WINNOW_UNROLL
        for (const float value : values.values) visit(value);
      };
      visit_chunk(team_.rank(), to_floats(first_));
      for_each_later_chunk(sample.size / Row::width, visit_chunk);
    };
    for_each_value([&](float value) { histograms.counts.add(bins.get_bin(value)); });
    team_.barrier();
    const auto rank = static_cast<int>(sample.rank);
    const int bin = histograms.counts.find_bin_of_rank(team_, rank);
    // The sample's lower bound is often a value with many ties.
    if (bin <= 1) return to_key(bins.get_low());
    const ValueRange range = bins.get_range(bin);
    RadixKey low = max(to_key(range.low * fast_reciprocal(range.scale)), minus_infinity_key + 1);
    RadixKey high = to_key(range.high * fast_reciprocal(range.scale));
    // Ties or a heavy tail can fill one bin. A bisection then finds the sample's exact value.
    WINNOW_UNROLL_BY(1)
    for (int step = 0; low < high && 4 * histograms.counts.get_count(bin) > rank; ++step) {
      const RadixKey middle = high - (high - low) / 2;
      std::uint32_t count = 0;
      for_each_value([&](float value) { count += value >= to_value(middle) ? 1 : 0; });
      count = warp_all_reduce(team_, count, Sum{});
      if (team_.lane() == 0) histograms.bisection_counts.add(step, count);
      team_.barrier();
      static_cast<int>(histograms.bisection_counts.bins[step]) >= rank ? low = middle : high = middle - 1;
    }
    return low;
  }

 private:
  /// Multiples of the golden ratio spread any run of samples evenly over the row, and follow no period of it.
  [[nodiscard]] WINNOW_INLINE const T* get_address(std::uint32_t i) const {
    const std::uint64_t position = std::uint64_t{(i + 1) * 0x9E3779B9U} * static_cast<std::uint32_t>(row_.chunk_count);
    return row_.aligned_data + static_cast<std::uint32_t>(position >> 32) * Row::width;
  }

  WINNOW_INLINE static auto load_chunk(const T* address) { return load_pack<T, Row::width, true>(address); }

  template <class Visit>
  WINNOW_INLINE void for_each_later_chunk(int count, Visit visit) const {
    if (team_.rank() + Team::size < count) visit(team_.rank() + Team::size, to_floats(second_));
    for_each_loaded<2, Team::size>(
        team_.rank() + 2 * Team::size, count, [&](int i) { return load_chunk(get_address(i)); },
        [&](int i, const typename Row::Chunk& chunk) { visit(i, to_floats(chunk)); });
  }

  const Team& team_;
  int warp_;
  Row row_;
  bool is_past_median_;
  float margin_;
  int group_size_;
  int group_chunks_;
  // This thread's first two chunks.
  const T* first_address_;
  typename Row::Chunk first_{};
  typename Row::Chunk second_{};
};

}  // namespace winnow::detail
