// Stream compaction: one pass over a team's slice of a row that stores the values above a threshold, in index order.
// The warps take adjacent tiles.
#pragma once

#include "top_k/row_tile.hpp"

namespace winnow::detail {

/// Values in a team's scratch, with their indices in the row.
template <class T>
struct CandidateList {
  Arena& arena;
  int capacity;
  T* values = arena.allocate<T>(round_up(capacity, 32 * 32));
  std::int32_t* indices = arena.allocate<std::int32_t>(capacity);
  std::uint32_t* warp_counts = arena.allocate<std::uint32_t>(64);  // A double buffer, for one barrier per iteration.
};

/// Returns the position of value `i` in a sequence of `BlockedTile`. After each lane's values are 16 bytes of padding,
/// so that the lanes read different banks.
template <class T>
WINNOW_INLINE constexpr unsigned get_padded_index(unsigned i) {
  return i + i / 32 * RowSpan<T>::width;
}

/// A warp's tile of a row in scratch. Each lane has 32 consecutive values of it.
template <class T, class Team>
class BlockedTile {
 public:
  static constexpr int size = 32 * Team::warp_size;

  /// The tile from value `first` of `tiles`.
  WINNOW_INLINE BlockedTile(const Team& team, T* tiles, int first)
      : team_(team), data_(tiles + get_padded_index<T>(first)) {}

  /// Starts copying the values from index `first`. Those outside the row become NaN.
  WINNOW_INLINE void copy_async(const RowSpan<T>& row, int first) const {
    constexpr int width = RowSpan<T>::width;
    constexpr int stride = Team::warp_size * width;
    const int start = first + team_.lane() * width;
    T* target = data_ + get_padded_index<T>(team_.lane() * width);
    if (row.contains(first, size)) [[likely]] {
      const T* source = row.data + start;
      WINNOW_UNROLL
      for (int i = 0; i < size; i += stride) copy_async_16(target + get_padded_index<T>(i), source + i, true);
      return;
    }
    WINNOW_UNROLL_BY(1)
    for (int i = 0; i < size; i += stride) {
      if (row.contains(start + i, width)) {
        copy_async_16(target + get_padded_index<T>(i), row.data + (start + i), true);
        continue;
      }
      WINNOW_UNROLL
      for (int j = 0; j < width; ++j) {
        target[get_padded_index<T>(i) + j] = row.contains(start + i + j) ? row.data[start + i + j] : T(not_a_number);
      }
    }
  }

  [[nodiscard]] WINNOW_INLINE Pack<T, 32> load_values() const { return load_pack<T, 32, true>(get_lane_data()); }
  [[nodiscard]] WINNOW_INLINE T load_value(int bit) const { return get_lane_data()[bit]; }

 private:
  [[nodiscard]] WINNOW_INLINE const T* get_lane_data() const { return data_ + team_.lane() * get_padded_index<T>(32); }

  const Team& team_;
  T* data_;
};

template <class T, class Team>
class CompactionPass {
  using Tile = BlockedTile<T, Team>;
  static constexpr int batch_size = Team::warps * Tile::size;

 public:
  /// `tiles` has `stages` for each warp, 1 or 2.
  WINNOW_INLINE CompactionPass(const Team& team, const RowSpan<T>& row, TileRange slice, T* tiles, int stages)
      : team_(team), row_(row), slice_(slice), tiles_(tiles), stages_(stages) {}

  WINNOW_INLINE void start_loading() const {
    WINNOW_UNROLL_BY(1)
    for (int stage = 0; Team::is_simt && stage < stages_; ++stage) copy_tile(slice_.first + stage * batch_size, stage);
  }

  /// Stores the values >= `threshold`, and NaN up to the end of a tile. After the first `k` it may drop those that
  /// equal `threshold`. Returns their number, or -1 if they exceed the capacity. Ends with a barrier.
  WINNOW_INLINE int collect_candidates(RadixKey threshold, int k, const CandidateList<T>& list) {
    const int count = Team::is_simt ? collect_in_batches(threshold, k, list) : collect_serially(threshold, k, list);
    wait_for_copies();
    const int padding = count > list.capacity ? 0 : -count & (Tile::size - 1);
    for_each_strided(team_, padding, [&](int i) { list.values[count + i] = T(not_a_number); });
    team_.barrier();
    return count > list.capacity ? -1 : count;
  }

 private:
  WINNOW_INLINE int collect_in_batches(RadixKey threshold, int k, const CandidateList<T>& list) {
    int count = 0;
    int stage = 0;
    int buffer = 0;
    WINNOW_UNROLL_BY(1)
    for (int batch = slice_.first; batch < slice_.end; batch += batch_size) {
      stages_ == 1 ? wait_for_copy_groups<0>() : wait_for_copy_groups<1>();
      team_.warp_barrier();
      const int first = batch + team_.warp() * Tile::size;
      const Tile tile = get_tile(stage);
      std::uint32_t passed = 0;
      Interval slots{count, 0};
      // If the ties overflow, a second attempt drops those of the lanes after the k-th candidate.
      WINNOW_UNROLL_BY(1)
      for (int attempt = 0; attempt < 2; ++attempt) {
        const float bound = to_value(slots.first < k ? threshold - 1 : threshold);
        passed = get_mask_above(tile.load_values(), bound) & (first < slice_.end ? ~0U : 0);
        const auto sums = scan_team<Team, std::uint32_t>(team_, count_bits(passed), list.warp_counts + (buffer ^= 32));
        slots = {count + static_cast<int>(sums.before), static_cast<int>(sums.total)};
        if (count + slots.count <= list.capacity) [[likely]] {
          break;
        }
      }
      count += slots.count;
      if (count > list.capacity) break;
      store_candidates(tile, first, passed, slots.first, list);
      team_.warp_barrier();
      copy_tile(batch + stages_ * batch_size, stage);
      stage ^= stages_ - 1;
    }
    return count;
  }

  /// The loop above takes a host core twice as long, since each tile's bound waits for the preceding tile's count.
  [[nodiscard]] WINNOW_INLINE int collect_serially(RadixKey threshold, int k, const CandidateList<T>& list) const {
    int count = 0;
    int first = slice_.first;
    for (int phase = 0; phase < 2; ++phase) {
      const bool keeps_ties = phase == 0;
      const float bound = to_value(keeps_ties ? threshold - 1 : threshold);
      for (; first < slice_.end && (count < k || !keeps_ties); first += Tile::size) {
        // A core's own prefetcher stops at each page's end.
        constexpr int distance = 2048 / sizeof(T);
        for (int i = 0; i < Tile::size; i += 64 / sizeof(T)) prefetch(row_.data + min(first + i + distance, row_.size));
        const bool is_whole = row_.contains(first, Tile::size);
        const Tile tile(team_, is_whole ? const_cast<T*>(row_.data + first) : tiles_, 0);
        if (!is_whole) tile.copy_async(row_, first);
        const std::uint32_t passed = get_mask_above(tile.load_values(), bound);
        if (passed == 0) continue;
        count += count_bits(passed);
        if (count > list.capacity) return count;
        store_candidates(tile, first, passed, count - count_bits(passed), list);
      }
    }
    return count;
  }

  WINNOW_INLINE void store_candidates(const Tile& tile, int first, std::uint32_t passed, int first_slot,
                                      const CandidateList<T>& list) const {
    expand_bits(passed, first_slot, [&](int slot, int bit) {
      list.indices[slot] = first + 32 * team_.lane() + bit;
      list.values[slot] = tile.load_value(bit);
    });
  }

  [[nodiscard]] WINNOW_INLINE Tile get_tile(int stage) const {
    return {team_, tiles_, stage * batch_size + team_.warp() * Tile::size};
  }

  WINNOW_INLINE void copy_tile(int batch, int stage) const {
    const int first = batch + team_.warp() * Tile::size;
    if (first < slice_.end) get_tile(stage).copy_async(row_, first);
    commit_copies();
  }

  const Team& team_;
  RowSpan<T> row_;
  TileRange slice_;
  T* tiles_;
  int stages_;
};

}  // namespace winnow::detail
