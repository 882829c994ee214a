// The paged KV gather, with dequantization from `Stored` to `Output`. A team takes `team_tokens` consecutive tokens of
// one row.
#pragma once

#include "attention/region/regions.hpp"
#include "core/divisor.hpp"
#include "primitives/async_copy.hpp"
#include "primitives/rounding.hpp"
#include "primitives/streaming.hpp"

namespace winnow::detail {

inline constexpr int max_segment_size = 8;

struct Gather {
  RegionSource source;
  Strided<const std::int32_t, 1> cu_kv;  // From `first_row` on.
  Strided<std::uint8_t, 2> keys;
  Strided<std::uint8_t, 2> values;
  int capacity;  // The outputs' rows.
  int first_row;
  int rows;
  int group;
  Divisor token_vectors{};  // Of a key.
  int team_tokens = 0;      // Counted from the row's end, as its entries are.
  Divisor teams_per_row{};

  /// The host copies a region in segments of this many tokens.
  [[nodiscard]] WINNOW_INLINE int get_segment_size() const { return min(source.layout.region_size, max_segment_size); }
};

struct alignas(16) GatheredToken {
  const std::uint8_t* row;   // Null gives zeros.
  std::uint8_t* outputs[2];  // Null if there is no such token.
  KvScales scales;

  [[nodiscard]] WINNOW_INLINE float get_scale(int half) const { return half == 0 ? scales.key : scales.value; }
};

/// On a GPU, a thread copies one vector of a key and one of its value. The usual widths leave no thread idle.
inline constexpr int gather_threads = 192;
inline constexpr int gather_vector_size = 8;
static_assert(max_kv_width <= gather_threads * gather_vector_size);
inline constexpr int host_team_segments = 128;

template <class Stored, class Output, bool Aligned>
struct GatherKernel : Gather {
  static constexpr int threads = gather_threads;
  static constexpr int teams_per_sm = Aligned ? 2048 / threads : 1;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    if constexpr (Team::is_simt) {
      // Finding a token takes several times the instructions of copying a vector, so one thread finds it for all.
      auto* tokens = reinterpret_cast<Token*>(team.scratch());
      if (team.rank() < team_tokens)
        tokens[team_tokens - 1 - team.rank()] = find_token(team.league_rank(), team.rank());
      team.barrier();
      const int team_index = token_vectors.quotient(team.rank());
      if (team_index >= team_tokens || tokens[team_index].outputs[0] == nullptr) return;
      if constexpr (Aligned) {
        copy_vector(tokens[team_index], gather_vector_size * token_vectors.remainder(team.rank()));
      } else {
        copy_elements(tokens[team_index], token_vectors.remainder(team.rank()));
      }
    } else {
      const auto [index, team_index] = get_task(team.league_rank());
      const Row row = load_row(index, team_index == 0);
      copy_segments(row, static_cast<unsigned>(team_index) * team_tokens);
    }
  }

 private:
  using Token = GatheredToken;

  struct Task {
    int index;       // Among this call's rows.
    int team_index;  // Among the row's teams.
  };

  /// Memory bandwidth is highest when rows are written in order. Rows of one sequence are interleaved instead: they
  /// advance through their ascending regions together, so that the regions which they share hit in the cache.
  [[nodiscard]] WINNOW_INLINE Task get_task(int rank) const {
    constexpr int band_rows = 512;
    const int in_order = teams_per_row.quotient(rank);
    const int first = in_order / band_rows * band_rows;
    const unsigned band = min(band_rows, rows - first);
    const unsigned in_band = rank - first * teams_per_row.value();
    const int middle = first_row + first + static_cast<int>(band / 2);
    const Task interleaved{first + static_cast<int>(in_band % band), static_cast<int>(in_band / band)};
    return source.shares_sequence(middle) ? interleaved : Task{in_order, teams_per_row.remainder(rank)};
  }

  struct Row {
    QueryRow query;  // It has no keys if it has no valid range in the outputs.
    std::int64_t start;
  };

  [[nodiscard]] WINNOW_INLINE Row load_row(int index, bool reports) const {
    const std::int64_t start = std::int64_t{cu_kv(index)} - cu_kv(0);
    const std::int64_t end = std::int64_t{cu_kv(index + 1)} - cu_kv(0);
    QueryRow query = source.load_query(first_row + index, group);
    if (query.position < 0 || start < 0 || end - start != source.get_length(query) || end > capacity) {
      if (reports) source.faults.report(query.row, query.position < 0 ? query.fault : Fault::bad_offsets);
      query.key_count = 0;
    } else if (reports && query.fault != Fault::none) {
      source.faults.report(query.row, query.fault);
    }
    if (!query.scales.valid()) query.scales = {0, 0};
    return {query, start};
  }

  [[nodiscard]] WINNOW_INLINE Token make_token(const Row& row, unsigned key, std::int64_t region) const {
    if (source.count_tokens(row.query, key) <= 0) return {};
    const std::int64_t output = row.start + source.get_token_index(row.query, key);
    return {source.find_token_row(row.query, key, region), {keys.at(output), values.at(output)}, row.query.scales};
  }

  [[nodiscard]] WINNOW_INLINE Token find_token(int team, int index_in_team) const {
    const auto [index, team_index] = get_task(team);
    const unsigned from_end = static_cast<unsigned>(team_index) * team_tokens + index_in_team;
    const std::int64_t region = source.load_region(first_row + index, group, from_end);
    return make_token(load_row(index, from_end == 0), source.reverse_offset(from_end), region);
  }

  WINNOW_INLINE void copy_vector(const Token token, int column) const {
    const int width = source.cache.width;
    const auto key = load<gather_vector_size>(token, column, width - column);
    const auto value = load<gather_vector_size>(token, width + column, width - column);
    store(token, 0, column, width - column, key);
    store(token, 1, column, width - column, value);
  }

  /// Without vector accesses, a token's threads take its elements round-robin, so that their stores still coalesce.
  WINNOW_INLINE void copy_elements(const Token token, int first) const {
    const int width = source.cache.width;
    const auto* row = reinterpret_cast<const Stored*>(token.row);
    Kokkos::Array<Stored, gather_vector_size> stored[2];
    WINNOW_UNROLL
    for (int i = 0; i < 2 * gather_vector_size; ++i) {
      const int column = min(first + i % gather_vector_size * token_vectors.value(), width - 1);
      stored[i / gather_vector_size][i % gather_vector_size] =
          row != nullptr ? row[i / gather_vector_size * width + column] : Stored::from_bits(0);
    }
    WINNOW_UNROLL
    for (int half = 0; half < 2; ++half) {
      const auto decoded = bit_cast<Kokkos::Array<Output, gather_vector_size>>(
          decode(bit_cast<Pack<Stored, gather_vector_size>>(stored[half]), token.get_scale(half)));
      WINNOW_UNROLL
      for (int i = 0; i < gather_vector_size; ++i) {
        const int column = first + i * token_vectors.value();
        if (column < width) reinterpret_cast<Output*>(token.outputs[half])[column] = decoded[i];
      }
    }
  }

  /// Segments are too short for the hardware's prefetcher, so each is fetched while the one before it is copied.
  WINNOW_INLINE void copy_segments(const Row& row, unsigned first_from_end) const {
    const QueryRow& query = row.query;
    if (first_from_end >= query.key_count) return;
    const int width = source.cache.width;
    const int size = get_segment_size();
    constexpr int prefetch_distance = 4;  // Segments by which address translation runs ahead.
    const int count = min(host_team_segments, static_cast<int>(query.key_count - first_from_end) / size);
    const auto get_first_key = [&](int i) { return source.reverse_offset(first_from_end + (i + 1) * size - 1); };
    const std::uint8_t* starts[host_team_segments];  // Looked up together, so that the misses overlap.
    for (int i = 0; i < count; ++i) {
      starts[i] =
          source.find_token_row(query, get_first_key(i), source.load_region(query.row, group, get_first_key(i)));
    }
    Token queued[max_segment_size] = {};
    for (int i = count; i-- >= 0;) {
      if (i >= prefetch_distance) translate_ahead(starts[i - prefetch_distance]);
      const std::int64_t region = i < 0 ? 0 : source.load_region(query.row, group, get_first_key(i));
      for (int offset = 0; offset < size; ++offset) {
        const Token next = i < 0 ? Token{} : make_token(row, get_first_key(i) + offset, region);
        if (queued[offset].outputs[0] != nullptr) copy_token(queued[offset], next.row, width);
        queued[offset] = next;
      }
    }
    finish_streaming();
  }

  /// Touches each virtual-memory page of the segment at this address, assuming that its tokens are contiguous.
  WINNOW_INLINE void translate_ahead(const std::uint8_t* segment) const {
    constexpr int memory_page = 4096;
    const int last = get_segment_size() * 2 * source.cache.key_bytes() - 1;
    for (int byte = 0; segment != nullptr && byte < last + memory_page; byte += memory_page) {
      prefetch(segment + min(byte, last));
    }
  }

  WINNOW_INLINE static void copy_token(const Token token, const std::uint8_t* ahead, int width) {
    constexpr int vector = 64 / sizeof(Stored);
    for (int half = 0; half < 2; ++half) {
      const auto copy = [&](std::int64_t column, int count) {
        const std::int64_t element = half * width + column;
        if (ahead != nullptr) prefetch_for_streaming(ahead + element * sizeof(Stored));
        store(token, half, column, count, load<vector>(token, element, count));
      };
      for (std::int64_t column = 0; column + vector <= width; column += vector) copy(column, vector);
      if (width % vector != 0) copy(width / vector * vector, width % vector);
    }
  }

  template <int N>
  WINNOW_INLINE static Pack<Stored, N> load(const Token& token, std::int64_t element, int count) {
    return load_streamed<Stored, N, Aligned>(token.row + element * sizeof(Stored), token.row != nullptr ? count : 0);
  }

  template <int N>
  WINNOW_INLINE static void store(const Token& token, int half, std::int64_t column, int count,
                                  const Pack<Stored, N>& vector) {
    store_streamed<Aligned>(token.outputs[half] + column * sizeof(Output), decode(vector, token.get_scale(half)),
                            count);
  }

  template <int N>
  WINNOW_INLINE static Pack<Output, N> decode(const Pack<Stored, N>& vector, [[maybe_unused]] float scale) {
    if constexpr (std::is_same_v<Stored, Output>) {
      return vector;
    } else {
      Floats<N> floats = to_floats(vector);
      WINNOW_UNROLL
      for (int i = 0; i < N; ++i) floats[i] = multiply_rounded(floats[i], scale);
      return to_pack<Output>(floats);
    }
  }
};

}  // namespace winnow::detail
