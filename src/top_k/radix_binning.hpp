// The ranges and bins of the radix select.
#pragma once

#include "top_k/radix_key.hpp"

namespace winnow::detail {

inline constexpr int radix_bits = 10;
inline constexpr int radix_bin_count = 1 << radix_bits;

/// An inclusive range.
struct PairRange {
  KeyIndex low;
  KeyIndex high;

  /// The range from `low` to +inf, which excludes NaNs.
  WINNOW_INLINE static PairRange starting_at(KeyIndex low) { return {low, get_max_pair(infinity_key)}; }
  [[nodiscard]] WINNOW_INLINE bool contains(KeyIndex pair) const { return pair - low <= high - low; }
  [[nodiscard]] WINNOW_INLINE bool has_one_key() const { return get_key(low) == get_key(high); }
};

/// Returns the smallest subrange of `range` with all keys in it of a source that has `for_each_array`, or
/// `low > high` if there are none.
template <Scope Level = Scope::team, class Team, class Source>
WINNOW_INLINE PairRange find_key_range(Collectives<Team>& collectives, const Source& source, PairRange range) {
  KeyBounds keys;
  source.for_each_array(collectives.team, [&](const auto& pairs) {
    WINNOW_UNROLL
    for (const KeyIndex pair : pairs) keys.include(get_key(pair), range.contains(pair) ? ~0U : 0);
  });
  keys = collectives.template reduce<Level>(keys, Max{});
  return {max(range.low, get_min_pair(keys.get_min())), min(range.high, get_max_pair(keys.max_key))};
}

/// Partitions a range into at most `radix_bin_count` bins, in descending order. Equal keys share a bin unless the range
/// has only one key; the bins then partition the indices up to `last_index`.
class RadixBinning {
 public:
  RadixBinning() = default;
  WINNOW_INLINE RadixBinning(PairRange range, std::uint32_t last_index) : range_(range) {
    std::uint32_t low = get_key(range.low);
    std::uint32_t high = get_key(range.high);
    by_index_ = low == high;
    if (by_index_) {
      high = static_cast<std::uint32_t>(range.high);
      low = min(max(static_cast<std::uint32_t>(range.low), ~last_index), high);
    }
    shift_ = get_shift(high - low);
    top_ = high;
    span_ = high - low;
  }

  /// Returns the bins of keys that `range` would have, but `count` of them, or as many as reach `min_key`.
  WINNOW_INLINE static RadixBinning make_exact(PairRange range, std::uint32_t count, RadixKey min_key) {
    RadixBinning bins;
    bins.top_ = get_key(range.high);
    bins.shift_ = get_shift(bins.top_ - get_key(range.low));
    bins.span_ = min((count << bins.shift_) - 1, bins.top_ - min_key);
    bins.range_ = {get_min_pair(bins.top_ - bins.span_), range.high};
    bins.by_index_ = false;
    return bins;
  }

  [[nodiscard]] WINNOW_INLINE PairRange get_range() const { return range_; }
  [[nodiscard]] WINNOW_INLINE int get_bin_count() const { return static_cast<int>(span_ >> shift_) + 1; }
  [[nodiscard]] WINNOW_INLINE int get_bin(KeyIndex pair) const {
    return static_cast<int>((top_ - (by_index_ ? static_cast<std::uint32_t>(pair) : get_key(pair))) >> shift_);
  }
  /// As `get_bin`, for bins of keys. It continues below the range.
  [[nodiscard]] WINNOW_INLINE std::uint32_t get_key_bin(RadixKey key) const { return (top_ - key) >> shift_; }
  /// As `get_bin`, for a pair that may be above the range or have its lowest key.
  [[nodiscard]] WINNOW_INLINE int get_clamped_bin(KeyIndex pair) const {
    return pair > range_.high ? 0 : min(get_bin(pair), get_bin_count() - 1);
  }
  [[nodiscard]] WINNOW_INLINE PairRange get_range(int bin) const {
    const std::uint32_t first = static_cast<std::uint32_t>(bin) << shift_;
    const std::uint32_t high = top_ - first;
    const std::uint32_t low = high - min((1U << shift_) - 1, span_ - first);
    if (by_index_) return {make_key_index(get_key(range_.low), ~low), make_key_index(get_key(range_.low), ~high)};
    return {max(get_min_pair(low), range_.low), min(get_max_pair(high), range_.high)};
  }

 private:
  WINNOW_INLINE static int get_shift(std::uint32_t span) { return max(find_highest_bit(span) + 1 - radix_bits, 0); }

  PairRange range_;
  std::uint32_t top_;
  std::uint32_t span_;
  int shift_;
  bool by_index_;
};

}  // namespace winnow::detail
