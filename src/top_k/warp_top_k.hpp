// Top-k of a row of up to `max_warp_row` values by one warp. Lane l holds the values 32 i + l in registers, and the
// threshold is found by bisection on the radix key: first over group maxima, and then over the values.
#pragma once

#include "primitives/pack.hpp"
#include "top_k/radix_key.hpp"

namespace winnow::detail {

inline constexpr int max_warp_row = 1024;

template <class Team>
class WarpTopK {
 public:
  /// NaNs, and values whose key is less than `min_key`, are never selected.
  WINNOW_INLINE WarpTopK(const Team& team, RadixKey min_key) : team_(team), min_key_(min_key) {}

  template <class LoadValue>
  WINNOW_INLINE void load_row(int size, LoadValue load_value) {
    WINNOW_UNROLL
    for (int i = 0; i < depth; ++i) values_[i] = get_column(i) < size ? load_value(get_column(i)) : not_a_number;
  }

  /// Calls `visit(position, index, value)` for the top `k` in index order, and returns their number.
  template <class Visit>
  WINNOW_INLINE int select_top_k(int k, Visit visit) const {
    return select_above(estimate_threshold(k), k, visit);
  }

  /// Faster: stores a superset of the top `k` in `list`, in any order, and returns its size, at most `capacity`.
  WINNOW_INLINE int collect_candidates(int k, int capacity, KeyIndex* list) const {
    const RadixKey threshold_key = estimate_threshold(k);
    const float threshold = to_value(threshold_key);
    const std::uint32_t lane_count = count_in_lane(values_, threshold);
    const std::uint32_t inclusive = warp_inclusive_sum(team_, lane_count);
    int total = static_cast<int>(team_.shuffle(inclusive, 31));
    // The pairs first hold the values' bits, so that only the candidates are converted to keys.
    const auto pack_bits = [](int index, float value) { return make_key_index(bit_cast<std::uint32_t>(value), index); };
    if (total <= capacity) [[likely]] {
      KeyIndex* next = list + (inclusive - lane_count);
      WINNOW_UNROLL
      for (int i = 0; i < depth; ++i) {
        if (values_[i] >= threshold) *next++ = pack_bits(get_column(i), values_[i]);
      }
    } else {
      total = select_above(threshold_key, k, [&](int i, int index, float value) { list[i] = pack_bits(index, value); });
    }
    team_.warp_barrier();
    const auto to_pair = [](KeyIndex raw) {
      return make_key_index(to_key(bit_cast<float>(get_key(raw))), get_index(raw));
    };
    for_each_strided(team_, total, [&](int i) { list[i] = to_pair(list[i]); });
    team_.warp_barrier();
    return total;
  }

 private:
  static constexpr int depth = max_warp_row / 32;

  [[nodiscard]] WINNOW_INLINE int get_column(int i) const { return 32 * i + team_.lane(); }

  template <class Visit>
  WINNOW_INLINE int select_above(RadixKey threshold, int k, Visit visit) const {
    const RadixKey kth_key = refine_threshold(values_, k, threshold);
    const float kth = to_value(kth_key);
    const std::uint32_t earlier_lanes = (1U << team_.lane()) - 1;
    int ties_left = k - count_in_warp(values_, kth_key + 1);
    int count = 0;
    WINNOW_UNROLL
    for (int i = 0; i < depth; ++i) {
      const std::uint32_t ties = team_.ballot(values_[i] == kth);
      const bool is_selected = values_[i] > kth || (values_[i] == kth && count_bits(ties & earlier_lanes) < ties_left);
      const std::uint32_t lanes = team_.ballot(is_selected);
      if (is_selected) visit(count + count_bits(lanes & earlier_lanes), get_column(i), values_[i]);
      ties_left -= count_bits(ties);
      count += count_bits(lanes);
    }
    return count;
  }

  /// Counts the values >= `threshold`, in float because the comparisons occupy the integer unit.
  template <int N>
  [[nodiscard]] WINNOW_INLINE static std::uint32_t count_in_lane(const Floats<N>& values, float threshold) {
    constexpr float magic = 0x1p23F;  // Leaves the count in the low bits.
    float count = magic;
    WINNOW_UNROLL
    for (int i = 0; i < N; ++i) {
      if (values[i] >= threshold) ++count;
    }
    return bit_cast<std::uint32_t>(count) - bit_cast<std::uint32_t>(magic);
  }

  template <int N>
  [[nodiscard]] WINNOW_INLINE int count_in_warp(const Floats<N>& values, RadixKey threshold) const {
    return static_cast<int>(warp_all_reduce(team_, count_in_lane(values, to_value(threshold)), Sum{}));
  }

  /// Returns a key that `k` group maxima are >=. There are four times fewer groups than values.
  [[nodiscard]] WINNOW_INLINE RadixKey estimate_threshold(int k) const {
    constexpr int groups = 8;  // Of a lane.
    if (k > 32 * groups) return min_key_;
    Floats<groups> maxima;
    Floats<2> halves{{-infinity, -infinity}};
    WINNOW_UNROLL
    for (int group = 0; group < groups; ++group) {
      maxima[group] = -infinity;
      WINNOW_UNROLL
      for (int i = group; i < depth; i += groups) maxima[group] = Max{}(maxima[group], values_[i]);
      halves[group % 2] = Max{}(halves[group % 2], maxima[group]);
    }
    // Two groups of each lane are >= this, which gives the bisection a tight lower bound.
    const float lane_bound = min(halves[0], halves[1]);
    const RadixKey low = k <= 2 * 32 ? ~warp_all_reduce(team_, ~to_key(lane_bound), Max{}) : min_key_;
    return refine_threshold(maxima, k, max(low, min_key_));
  }

  /// Returns a key >= `low` that at least `k` values are >= and at most `k` exceed, or `low` if there are fewer.
  template <int N>
  [[nodiscard]] WINNOW_INLINE RadixKey refine_threshold(const Floats<N>& values, int k, RadixKey low) const {
    float maximum = -infinity;
    WINNOW_UNROLL
    for (int i = 0; i < N; ++i) maximum = Max{}(maximum, values[i]);
    RadixKey high = warp_all_reduce(team_, to_key(maximum), Max{});
    while (low < high) {
      const RadixKey middle = high - (high - low) / 2;
      const int count = count_in_warp(values, middle);
      if (count >= k) low = middle;
      if (count <= k) high = middle - 1;
    }
    return low;
  }

  const Team& team_;
  RadixKey min_key_;
  Floats<depth> values_;
};

}  // namespace winnow::detail
