// A team's slice of a row, and the pass that collects its candidates.
#pragma once

#include "top_k/candidate_buffer.hpp"
#include "top_k/dense_row.hpp"

namespace winnow::detail {

struct IgnoreValues {
  template <int N>
  WINNOW_INLINE void operator()(const Floats<N>& /*values*/) const {}
};

/// Maps a team's chunk indices to the row's, where each iteration has one chunk for each of its `Threads`.
template <int Threads>
struct RoundRobinChunks {
  int offset;
  int stride;

  WINNOW_INLINE int operator()(unsigned i) const {
    return offset + static_cast<int>(i / Threads * stride + i % Threads);
  }
};

/// The chunks `get_chunk(i)` for i < `count`, and optionally the remainder elements, as a source (radix_select.hpp).
template <class Row, class GetChunk>
struct RowSlice {
  static constexpr int width = Row::width;
  /// The number of chunks whose values have one bit each in a 32-bit mask.
  static constexpr int full_depth = 32 / width;

  const Row& row;
  int count;
  GetChunk get_chunk;
  bool has_remainder;

  template <class Team>
  WINNOW_INLINE void prefetch(const Team& team) const {
    for_each_strided(team, count, [&](int i) { detail::prefetch(row.aligned_data + get_chunk(i) * width); });
  }

  template <class Team, class Visit>
  WINNOW_INLINE void for_each(const Team& team, Visit visit) const {
    for_each_vector<min(full_depth, 2)>(team, [&]<int N>(const Floats<N>& values, std::uint32_t start) {
      WINNOW_UNROLL
      for (int j = 0; j < N; ++j) visit(make_key_index(to_key(values[j]), start + j));
    });
  }

  /// Calls `visit(pairs)` with an array for each chunk and remainder element.
  template <class Team, class Visit>
  WINNOW_INLINE void for_each_array(const Team& team, Visit visit) const {
    for_each_vector<(full_depth + 1) / 2>(team, [&]<int N>(const Floats<N>& values, std::uint32_t start) {
      KeyIndex pairs[N];
      WINNOW_UNROLL
      for (int j = 0; j < N; ++j) pairs[j] = make_key_index(to_key(values[j]), start + j);
      visit(pairs);
    });
  }

  /// Calls `visit(values, first_index)` for each chunk and remainder element, with `Depth` unrolled loads in flight.
  template <int Depth, class Team, class Visit>
  WINNOW_INLINE void for_each_vector(const Team& team, Visit visit) const {
    WINNOW_UNROLL_BY(1)
    for (int first = team.rank(); first < count; first += Depth * Team::size) {
      read_batch<Depth, Team>(first, [&](int /*n*/, bool is_valid, int start, const Floats<width>& values) {
        if (is_valid) visit(values, start);
      });
    }
    if (has_remainder)
      row.for_each_remainder(team, [&](KeyIndex pair) { visit(Floats<1>{get_value(pair)}, get_index(pair)); });
  }

  /// Calls `visit(pair)` for the pairs in `range`. Most others cost two comparisons. `range` excludes -inf.
  template <class Team, class Visit>
  WINNOW_INLINE void for_each_in(const Team& team, PairRange range, Visit visit) const {
    constexpr int depth = min(full_depth, 4);
    // A range of one key excludes most batches by their indices.
    const std::int64_t first_index = get_index(range.high);
    const std::int64_t last_index = get_index(range.low);
    const float low = get_value(range.low);
    const float high = get_value(range.high);
    const auto visit_if_in_range = [&](KeyIndex pair) {
      if (range.contains(pair)) visit(pair);
    };
    WINNOW_UNROLL_BY(1)
    for (int first = team.rank(); first < count; first += depth * Team::size) {
      const auto get_start = [&](int n) { return row.get_chunk_start(get_thread_chunk<Team>(first, n)); };
      if (range.has_one_key() && (get_start(0) > last_index || get_start(depth - 1) + width <= first_index)) continue;
      std::uint32_t passed = 0;
      read_batch<depth, Team>(first, [&](int n, bool is_valid, int /*start*/, const Floats<width>& values) {
        const float bound = is_valid ? high : -infinity;
        WINNOW_UNROLL
        for (int j = 0; j < width; ++j) {
          if (values[j] >= low && values[j] <= bound) passed |= 1U << (n * width + j);
        }
      });
      for_each_passed<Team>(first, passed, visit_if_in_range);
    }
    if (has_remainder) row.for_each_remainder(team, visit_if_in_range);
  }

  /// Appends every pair >= `threshold`, and up to `width - 1` more with the same key. `observe` sees every value.
  template <class Team, class Observe = IgnoreValues>
  WINNOW_INLINE void collect_candidates(const Team& team, KeyIndex threshold, const CandidateBuffer& buffer,
                                        Observe observe = {}) const {
    // A deep batch costs its instructions even when most of it is empty.
    int first = 0;
    WINNOW_UNROLL_BY(1)
    for (; count - first > full_depth / 2 * Team::size; first += full_depth * Team::size) {
      collect_batch<full_depth, Team>(first + team.rank(), threshold, buffer, observe);
    }
    constexpr int depth = max(full_depth / 4, 1);
    WINNOW_UNROLL_BY(1)
    for (first += team.rank(); first < count; first += depth * Team::size) {
      collect_batch<depth, Team>(first, threshold, buffer, observe);
    }
    if (!has_remainder) return;
    row.for_each_remainder(team, [&](KeyIndex pair) {
      observe(Floats<1>{get_value(pair)});
      buffer.append_if_at_least(threshold, pair);
    });
  }

  /// Most values cost one comparison. Those that pass are recorded in a mask, and reloaded from the cache.
  template <int Depth, class Team, class Observe>
  WINNOW_INLINE void collect_batch(int first, KeyIndex threshold, CandidateBuffer buffer, Observe observe) const {
    const float min_value = get_value(threshold);
    const float min_after_ties = to_value(get_key(threshold) + 1);
    std::uint32_t passed = 0;
    read_batch<Depth, Team>(first, [&](int n, bool is_valid, int start, const Floats<width>& values) {
      const float bound = static_cast<std::uint32_t>(start) <= get_index(threshold) ? min_value : min_after_ties;
      WINNOW_UNROLL
      for (int j = 0; j < width; ++j) {
        if (is_valid && values[j] >= bound) passed |= 1U << (n * width + j);
      }
      if (is_valid) observe(values);
    });
    if (passed == 0) return;
    int slot = buffer.reserve(count_bits(passed));
    if (slot >= 0) for_each_passed<Team>(first, passed, [&](KeyIndex pair) { buffer.pairs[slot++] = pair; });
  }

  /// Reloads the values of a batch whose bits are set.
  template <class Team, class Visit>
  WINNOW_INLINE void for_each_passed(int first, std::uint32_t passed, Visit visit) const {
    WINNOW_UNROLL_BY(1)
    while (passed != 0) {
      const unsigned bit = find_highest_bit(passed);
      passed ^= 1U << bit;
      const int index = row.get_chunk_start(get_thread_chunk<Team>(first, static_cast<int>(bit / width))) + bit % width;
      visit(make_key_index(to_key(row.load_value(index)), index));
    }
  }

  /// Returns a thread's n-th chunk from `first`, clamped to the last. Compilers miss round-robin's constant stride.
  template <class Team>
  [[nodiscard]] WINNOW_INLINE int get_thread_chunk(int first, int n) const {
    if constexpr (std::is_same_v<GetChunk, RoundRobinChunks<Team::size>>) {
      return min(get_chunk(first) + n * get_chunk.stride, get_chunk(count - 1));
    } else {
      return get_chunk(min(first + n * Team::size, count - 1));
    }
  }

  /// Issues all `Depth` loads before the first use, and calls `visit(n, is_valid, first_index, values)`.
  template <int Depth, class Team, class Visit>
  WINNOW_INLINE void read_batch(int first, Visit visit) const {
    typename Row::Chunk loaded[Depth];
    int chunk[Depth];
    WINNOW_UNROLL
    for (int n = 0; n < Depth; ++n) {
      chunk[n] = get_thread_chunk<Team>(first, n);
      loaded[n] = row.load_chunk(chunk[n]);
    }
    WINNOW_UNROLL
    for (int n = 0; n < Depth; ++n) {
      visit(n, first + n * Team::size < count, row.get_chunk_start(chunk[n]), row.decode(loaded[n], chunk[n]));
    }
  }
};

template <class Row, class GetChunk>
WINNOW_INLINE auto make_row_slice(const Row& row, int count, GetChunk get_chunk, bool has_remainder) {
  return RowSlice<Row, GetChunk>{row, count, get_chunk, has_remainder};
}

template <class Row>
WINNOW_INLINE auto make_remainder_slice(const Row& row) {
  return make_row_slice(row, 0, [](int chunk) { return chunk; }, true);
}

/// Returns this team's slice of a row. Round-robin assignment spreads a run of large values over the cluster's teams.
template <class Team, class Row>
WINNOW_INLINE auto make_team_slice(const Team& team, const Row& row) {
  const int stride = team.cluster_size() * Team::size;
  const int offset = team.cluster_rank() * Team::size;
  const int count = row.chunk_count / stride * Team::size + clamp(row.chunk_count % stride - offset, 0, Team::size);
  return make_row_slice(row, count, RoundRobinChunks<Team::size>{offset, stride}, team.cluster_rank() == 0);
}

}  // namespace winnow::detail
