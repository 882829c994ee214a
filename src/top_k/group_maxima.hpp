// Threshold estimation by group maxima. One pass reduces each group of consecutive chunks to its maximum. The row's top
// k values lie in the k groups with the largest maxima, so only those groups are read again.
#pragma once

#include "top_k/dense_row.hpp"
#include "top_k/histogram.hpp"

namespace winnow::detail {

/// The consecutive chunks that a warp reads per iteration: eight loads in flight per lane.
inline constexpr int tile_chunks = 256;
/// A group is 2^shift chunks, at most a tile. On a GPU it should be at least half a cache line.
inline constexpr int max_group_shift = 8;
constexpr int get_min_group_shift(bool is_simt) { return is_simt ? 2 : 0; }

/// A warp's rank among the warps that read one row.
struct ReaderRank {
  int rank;
  int count;
};

/// Calls `emit(group, maximum)` for each of this warp's groups; a group of NaNs gives -inf. The row has whole groups,
/// and either no chunks or at least `tile_chunks`. `staging` is `tile_chunks` floats per warp.
template <class Team, class Row, class Emit>
WINNOW_INLINE void find_group_maxima(const Team& team, const Row& row, int shift, ReaderRank readers, float* staging,
                                     Emit emit) {
  constexpr int depth = tile_chunks / Team::warp_size;
  WINNOW_UNROLL_BY(1)
  for (int tile = readers.rank * tile_chunks; tile < row.chunk_count; tile += readers.count * tile_chunks) {
    const int first = min(tile, row.chunk_count - tile_chunks);  // The last tile overlaps its predecessor.
    const int chunk = first + team.lane();
    typename Row::Chunk loaded[depth];
    WINNOW_UNROLL
    for (int n = 0; n < depth; ++n) loaded[n] = row.load_chunk(std::ptrdiff_t{chunk} + n * Team::warp_size);
    team.warp_barrier();  // Keeps the compiler from moving each load down to its use.
    WINNOW_UNROLL
    for (int n = 0; n < depth; ++n) {
      staging[team.lane() + n * Team::warp_size] = row.get_max(loaded[n], chunk + n * Team::warp_size);
    }
    team.warp_barrier();
    WINNOW_UNROLL_BY(1)
    for (int start = tile - first + (team.lane() << shift); start < tile_chunks; start += Team::warp_size << shift) {
      float maximum = Max{}(Max{}(-infinity, staging[start]), staging[start + min(shift, 1)]);
      WINNOW_UNROLL_BY(1)
      for (int i = start; i + 4 <= start + (1 << shift); i += 4) {
        maximum = Max{}(maximum, find_max(load_pack<float, 4, true>(staging + i)));
      }
      emit((first + start) >> shift, maximum);
    }
    team.warp_barrier();
  }
}

/// The scalar team's version, which is vectorized along the row and needs no staging.
template <class Row, class Emit>
WINNOW_INLINE void find_group_maxima(const SerialTeam& /*team*/, const Row& row, int shift, ReaderRank /*readers*/,
                                     float* /*staging*/, Emit emit) {
  for (int first = 0; first < row.chunk_count; first += 1 << shift) {
    float maximum = -infinity;
    for (int chunk = first; chunk < first + (1 << shift); ++chunk) {
      maximum = Max{}(maximum, row.get_max(row.load_chunk(chunk), chunk));
    }
    emit(first >> shift, maximum);
  }
}

/// Bounds the k-th largest group maximum from below, by a histogram in scratch of the distances from the largest key.
class GroupMaximaEstimator : public LogHistogram {
 public:
  WINNOW_INLINE void add_key(RadixKey max_key, RadixKey key) {
    add(get_log_bin(static_cast<float>((max_key - key) / 2 + 1)) - bin_of_one);
  }

  /// Returns a key that at least `k` of the added keys are >=, or `min_key`. Every warp calls it after a barrier.
  template <class Team>
  [[nodiscard]] WINNOW_INLINE RadixKey estimate_threshold(const Team& team, RadixKey max_key, int k,
                                                          RadixKey min_key) const {
    const int bin = find_threshold_bin(team, k);
    if (bin == bin_count || max_key < min_key) return min_key;
    const auto half_distance = static_cast<std::uint32_t>(get_bin_end(bin + bin_of_one));
    return half_distance > (max_key - min_key) / 2 ? min_key : max_key - 2 * half_distance;
  }

 private:
  static constexpr std::uint32_t bin_of_one = 127 * octave_bins;
};

}  // namespace winnow::detail
