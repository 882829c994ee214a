// Weighted radix select on a short row in scratch, by a team of one warp. Each lane reads four adjacent keys per
// iteration. The histograms are small, so that one SM holds those of many rows.
#pragma once

#include "primitives/pack.hpp"
#include "top_k/histogram.hpp"
#include "top_k/radix_key.hpp"

namespace winnow::detail {

using WarpHistogram = Histogram<128, std::uint64_t>;

template <class Team>
class WarpRadixSelect {
 public:
  /// Converts `values` to keys in place. Its capacity is `size` rounded up to a multiple of 128.
  WINNOW_INLINE WarpRadixSelect(const Team& team, float* values, int size)
      : team(team), size(size), keys_(reinterpret_cast<RadixKey*>(values)) {
    for_each_vector([&](int start, KeyVector vector) {
      WINNOW_UNROLL
      for (int i = 0; i < 4; ++i) vector.words[i] = start + i < size ? to_key(bit_cast<float>(vector.words[i])) : 0;
      *reinterpret_cast<KeyVector*>(keys_ + start) = vector;
    });
    team.barrier();
  }

  struct Threshold {
    RadixKey key;
    int earlier_ties;         // Equal keys with a lower index.
    std::uint64_t inclusive;  // The inclusive prefix sum.
  };

  template <class GetWeight>
  [[nodiscard]] WINNOW_INLINE std::uint64_t sum_weights(RadixKeyRange range, const GetWeight& get_weight) const {
    std::uint64_t sum = 0;
    for_each_in(range, [&](RadixKey key) { sum += get_weight(to_value(key)); });
    return warp_all_reduce(team, sum, Sum{});
  }

  /// Fills `histogram` with the prefix sums of the weights in `range`, from the largest key down.
  template <class GetWeight>
  WINNOW_INLINE void build_histogram(WarpHistogram& histogram, RadixKeyRange range, const GetWeight& get_weight) const {
    team.barrier();
    histogram.clear(team);
    team.barrier();
    const int shift = get_bin_shift(range);
    for_each_in(range, [&](RadixKey key) { histogram.add((range.high - key) >> shift, get_weight(to_value(key))); });
    team.barrier();
    Collectives collectives(team, nullptr);
    histogram.scan(collectives, WarpHistogram::bin_count);
  }

  /// Returns the first element whose prefix sum is >= `target`. `initial`, the histogram of `range`, may be
  /// `temporary`.
  template <class GetWeight>
  WINNOW_INLINE Threshold refine_threshold(const WarpHistogram& initial, WarpHistogram& temporary, RadixKeyRange range,
                                           std::uint64_t target, const GetWeight& get_weight) const {
    std::uint64_t remaining = target;  // Without the weight above `range`.
    WINNOW_UNROLL_BY(1)
    for (const std::uint64_t* sums = initial.bins;; sums = temporary.bins) {
      const unsigned bin = warp_search(team, WarpHistogram::bin_count, [&](int i) { return sums[i] >= remaining; });
      if (bin > 0) remaining -= sums[bin - 1];
      const int shift = get_bin_shift(range);
      const RadixKey high = range.high - (bin << shift);
      range = find_key_range({high - min((1U << shift) - 1, high - range.low), high});
      if (range.low == range.high) break;
      build_histogram(temporary, range, get_weight);
    }
    const std::uint64_t weight = get_weight(to_value(range.high));
    const std::uint64_t earlier_ties = remaining <= weight ? 0 : (remaining - 1) / weight;
    return {range.high, static_cast<int>(earlier_ties), target - remaining + (earlier_ties + 1) * weight};
  }

  /// Returns the smallest subrange of `range` with all of the row's keys in it; `low > high` if there are none.
  [[nodiscard]] WINNOW_INLINE RadixKeyRange find_key_range(RadixKeyRange range) const {
    // For a key outside a bound, the unsigned distance wraps around and is large.
    RadixKey to_low = range.high - range.low + 1;
    RadixKey to_high = to_low;
    for_each_key([&](RadixKey key) {
      to_low = min(to_low, key - range.low);
      to_high = min(to_high, range.high - key);
    });
    return {range.low + ~warp_all_reduce(team, ~to_low, Max{}), range.high - ~warp_all_reduce(team, ~to_high, Max{})};
  }

  /// Returns the index of the element with `key` that `earlier_ties` equal keys precede.
  [[nodiscard]] WINNOW_INLINE std::uint32_t find_index(RadixKey key, int earlier_ties) const {
    int index = 0;
    for_each_vector([&](int start, const KeyVector& vector) {
      std::uint32_t ties = 0;
      WINNOW_UNROLL
      for (const RadixKey other : vector.words) ties += other == key ? 1 : 0;
      if (team.ballot(ties != 0) == 0) return;
      int ties_to_skip = earlier_ties - static_cast<int>(warp_inclusive_sum(team, ties) - ties);
      WINNOW_UNROLL
      for (int i = 0; i < 4; ++i) {
        if (vector.words[i] == key && ties_to_skip-- == 0) index = start + i;
      }
      earlier_ties -= static_cast<int>(warp_all_reduce(team, ties, Sum{}));
    });
    return warp_all_reduce(team, static_cast<std::uint32_t>(index), Max{});
  }

  const Team& team;
  int size;

 private:
  using KeyVector = Pack<RadixKey, 4>;

  WINNOW_INLINE static int get_bin_shift(RadixKeyRange range) {
    constexpr int bits = std::countr_zero(unsigned{WarpHistogram::bin_count});
    return max(find_highest_bit(range.high - range.low) + 1 - bits, 0);
  }

  /// Calls `visit(first_index, keys)` for each of this lane's vectors.
  template <class Visit>
  WINNOW_INLINE void for_each_vector(Visit visit) const {
    WINNOW_UNROLL_BY(2)
    for (int first = 0; first < size; first += 4 * Team::size) {
      const int start = first + 4 * team.lane();
      visit(start, load_pack<RadixKey, 4, true>(keys_ + start));
    }
  }

  template <class Visit>
  WINNOW_INLINE void for_each_key(Visit visit) const {
    for_each_vector([&](int /*start*/, const KeyVector& vector) {
      WINNOW_UNROLL
      for (const RadixKey key : vector.words) visit(key);
    });
  }

  template <class Visit>
  WINNOW_INLINE void for_each_in(RadixKeyRange range, Visit visit) const {
    for_each_key([&](RadixKey key) {
      if (range.high - key <= range.high - range.low) visit(key);
    });
  }

  RadixKey* keys_;
};

}  // namespace winnow::detail
