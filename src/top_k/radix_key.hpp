// Radix keys: floats as unsigned integers with the same order.
#pragma once

#include <winnow/types.hpp>

#include "primitives/collectives.hpp"

namespace winnow::detail {

/// -0 and +0 have the same key. A NaN's key is outside the range from -inf's to +inf's.
using RadixKey = std::uint32_t;
/// A key-index pair: the key above the inverted index, so that among equal keys the lowest index ranks first.
using KeyIndex = std::uint64_t;

inline constexpr RadixKey zero_key = 0x80000000;
inline constexpr RadixKey infinity_key = zero_key + infinity_bits;
inline constexpr RadixKey minus_infinity_key = zero_key - infinity_bits;

/// Flips the top bit, or negates if `negates` is all ones. A select would wait 13 cycles for its predicate on a GPU.
WINNOW_INLINE std::uint32_t flip_or_negate(std::uint32_t bits, std::uint32_t negates) {
  return (bits ^ (negates | zero_key)) - negates;
}

WINNOW_INLINE RadixKey to_key(float value) {
  return flip_or_negate(bit_cast<std::uint32_t>(value), bit_cast<std::int32_t>(value) >> 31);
}

WINNOW_INLINE float to_value(RadixKey key) {
  return bit_cast<float>(flip_or_negate(key, static_cast<std::int32_t>(~key) >> 31));
}

WINNOW_INLINE constexpr KeyIndex make_key_index(RadixKey key, std::uint32_t index) {
  return KeyIndex{key} << 32 | ~index;
}
WINNOW_INLINE constexpr KeyIndex get_min_pair(RadixKey key) { return KeyIndex{key} << 32; }
WINNOW_INLINE constexpr KeyIndex get_max_pair(RadixKey key) { return make_key_index(key, 0); }

WINNOW_INLINE RadixKey get_key(KeyIndex pair) { return static_cast<RadixKey>(pair >> 32); }
WINNOW_INLINE float get_value(KeyIndex pair) { return to_value(get_key(pair)); }
WINNOW_INLINE std::uint32_t get_index(KeyIndex pair) { return ~static_cast<std::uint32_t>(pair); }

/// An inclusive range.
struct RadixKeyRange {
  RadixKey low;
  RadixKey high;
};

/// The minimum and maximum of a set of keys, initially empty.
struct KeyBounds {
  RadixKey inverted_min_key = 0;
  RadixKey max_key = 0;

  [[nodiscard]] WINNOW_INLINE RadixKey get_min() const { return ~inverted_min_key; }
  /// A `mask` of 0 skips the key without a branch.
  WINNOW_INLINE void include(RadixKey key, std::uint32_t mask) {
    inverted_min_key = max(inverted_min_key, ~key & mask);
    max_key = max(max_key, key & mask);
  }
};

template <class Team>
WINNOW_INLINE KeyBounds warp_all_reduce(const Team& team, KeyBounds bounds, Max combine) {
  return {warp_all_reduce(team, bounds.inverted_min_key, combine), warp_all_reduce(team, bounds.max_key, combine)};
}

}  // namespace winnow::detail
