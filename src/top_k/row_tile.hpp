// A warp's tile of a row, in registers.
#pragma once

#include "primitives/async_copy.hpp"
#include "top_k/value_bins.hpp"

namespace winnow::detail {

/// Calls `visit(bit)` for each set bit, from the highest down.
template <class Visit>
WINNOW_INLINE void for_each_bit(std::uint32_t mask, Visit visit) {
  WINNOW_UNROLL_BY(1)
  while (mask != 0) {
    const int bit = find_highest_bit(mask);
    mask ^= 1U << bit;
    visit(bit);
  }
}

/// Calls `visit(first + i, bit)` for the i-th set bit, in any order and at least once. A GPU takes two bits per
/// iteration, since an iteration's latency is mostly its branch.
template <class Visit>
WINNOW_INLINE void expand_bits(std::uint32_t mask, int first, Visit visit) {
#ifdef WINNOW_SIMT
  WINNOW_UNROLL_BY(1)
  for (int last = first + count_bits(mask) - 1; first <= last; ++first, --last) {
    const int highest = find_highest_bit(mask);
    visit(first, find_highest_bit(mask & (0 - mask)));
    visit(last, highest);
    mask &= (mask - 1) & ~(1U << highest);
  }
#else
  for (; mask != 0; mask &= mask - 1) visit(first++, std::countr_zero(mask));
#endif
}

/// The indices [`first`, `end`) of a row. `first` is at a 16-byte boundary, which may precede the row.
struct TileRange {
  int first;
  int end;

  /// Returns the `part`-th of `part_count` equal ranges of whole tiles.
  template <unsigned TileSize>
  [[nodiscard]] WINNOW_INLINE TileRange divide(int part, unsigned part_count) const {
    const unsigned tiles = (max(end - first, 0) + TileSize - 1) / TileSize;
    const int length = static_cast<int>((part_count == 1 ? tiles : (tiles + part_count - 1) / part_count) * TileSize);
    return {first + part * length, min(first + (part + 1) * length, end)};
  }
};

/// A row at any alignment.
template <class T>
struct RowSpan {
  static constexpr int width = 16 / sizeof(T);

  const T* data;
  int size;

  [[nodiscard]] WINNOW_INLINE TileRange get_range() const {
    return {-static_cast<int>(reinterpret_cast<std::uintptr_t>(data) % 16 / sizeof(T)), size};
  }

  [[nodiscard]] WINNOW_INLINE bool contains(int first, int count) const { return first >= 0 && first + count <= size; }
  [[nodiscard]] WINNOW_INLINE bool contains(unsigned index) const { return index < static_cast<unsigned>(size); }

  /// Prefetches up to `max_count` values from the start of `range`, which is in global memory. One thread calls it.
  WINNOW_INLINE void prefetch(TileRange range, int max_count) const {
    const int first = range.first < 0 ? range.first + width : range.first;
    const int count = min(range.end, range.first + max_count) - first;
    if (count >= width) prefetch_bulk(data + first, count / width * 16);
  }
};

/// Each lane has 32 values, in chunks of four, and one bit of a mask for each. Adjacent lanes have adjacent chunks:
/// a striped arrangement.
template <class T, class Team>
class RowTile {
 public:
  static constexpr int size = lane_values * Team::warp_size;

  /// Starts loading a whole tile from an aligned address.
  WINNOW_INLINE void load(const Team& team, const T* data) {
    WINNOW_UNROLL
    for (int i = 0; i < lane_values; i += width) {
      chunks_[i / width] = load_pack<T, width, true>(data + get_offset(team, 0) + i * Team::warp_size);
    }
  }

  /// The same from index `first` of a row. The values outside it become NaN.
  WINNOW_INLINE void load(const Team& team, const RowSpan<T>& row, int first) {
    if (row.contains(first, size)) [[likely]] {
      return load(team, row.data + first);
    }
    const int start = first + get_offset(team, 0);
    const T* data = row.data + start;
    WINNOW_UNROLL
    for (int i = 0; i < lane_values; i += width) {
      T values[width];
      WINNOW_UNROLL
      for (int j = 0; j < width; ++j) {
        const int offset = i * Team::warp_size + j;
        values[j] = row.contains(start + offset) ? data[offset] : T(not_a_number);
      }
      chunks_[i / width] = bit_cast<Pack<T, width>>(values);
    }
  }

  [[nodiscard]] WINNOW_INLINE LaneValues get_values() const {
    return to_floats(bit_cast<Pack<T, lane_values>>(chunks_));
  }

  /// Returns the offset in the tile of this lane's value `bit`.
  [[nodiscard]] WINNOW_INLINE static int get_offset(const Team& team, unsigned bit) {
    return static_cast<int>((bit / width * Team::warp_size + team.lane()) * width + bit % width);
  }

  /// A warp collective. Returns the bits of the 32 consecutive values from offset 32 * lane.
  [[nodiscard]] WINNOW_INLINE static std::uint32_t to_blocked_mask(const Team& team, std::uint32_t striped) {
    if constexpr (!Team::is_simt) return striped;
    const unsigned first_chunk = team.lane() * (lane_values / width);
    std::uint32_t blocked = 0;
    WINNOW_UNROLL
    for (int i = 0; i < lane_values / width; ++i) {
      blocked |= (team.shuffle(striped, first_chunk % 32 + i) >> first_chunk / 32 * width & 15) << i * width;
    }
    return blocked;
  }

 private:
  static constexpr int width = 4;

  Pack<T, width> chunks_[lane_values / width];
};

}  // namespace winnow::detail
