// Logits under a token mask and penalties as rows (rows.hpp), without modifying or copying them.
//
// Penalized tokens are masked in the chunks, as disallowed tokens are, and reappear as remainder elements that are
// computed from their table entries. The pass over the row thus needs one bit per logit, and no table look-up.
#pragma once

#include "frequency/penalties.hpp"
#include "primitives/atomics.hpp"
#include "sampling/rows.hpp"
#include "sampling/weights.hpp"

namespace winnow::detail {

/// The row policy of logits.
struct LogitFilter {
  using Transform = std::identity;
  using Weights = LogitWeights;
  static constexpr RadixKey min_sampled_key = minus_infinity_key + 1;
  static constexpr RadixKey min_slab_key = min_sampled_key;
  /// The table entries whose pairs are cached in scratch. Further entries are recomputed on each visit.
  static constexpr int max_cached_pairs = 2048;

  int size;
  std::int32_t first_token;
  std::uint32_t vocab;  // Of all shards.
  Strided<const std::uint32_t, 2> allowed;
  int allowed_words;  // Tokens past these words are excluded.
  PenaltyTables tables;
  std::uint32_t* workspace = nullptr;  // Holds each team's bitmaps if the scratch cannot.

  /// A bitmap's first word covers the elements before chunk 0.
  [[nodiscard]] WINNOW_INLINE int get_bitmap_words() const { return size / 32 + 2; }
  /// A bitmap marks the masked tokens. With a repetition table, two more mark the tokens in both tables and in it.
  [[nodiscard]] WINNOW_INLINE int get_row_words() const {
    return allowed || tables.has_table() ? get_bitmap_words() * (tables.repeated ? 3 : 1) : 0;
  }

  [[nodiscard]] WINNOW_INLINE std::size_t get_cache_bytes() const {
    return tables.has_table() ? max_cached_pairs * sizeof(KeyIndex) : 0;
  }
  [[nodiscard]] WINNOW_INLINE std::size_t get_scratch_bytes() const {
    return get_cache_bytes() + (workspace != nullptr ? 0 : get_row_words() * sizeof(std::uint32_t));
  }
  [[nodiscard]] WINNOW_INLINE bool is_filtered() const { return get_row_words() > 0; }
  [[nodiscard]] WINNOW_INLINE bool has_valid_settings(int row) const { return tables.get_penalty(row).is_valid(); }
  [[nodiscard]] WINNOW_INLINE std::int32_t get_token(std::uint32_t index) const {
    return first_token + static_cast<int>(index);
  }

  /// Returns the mask bits of 32 tokens from `token`. The bits of tokens outside the vocabulary are unspecified.
  [[nodiscard]] WINNOW_INLINE std::uint32_t get_allowed_bits(int row, int token) const {
    const auto word = [&](int i) {
      return allowed.at(row)[clamp(i, 0, allowed_words - 1)] & (i < allowed_words ? ~0U : 0);
    };
    return static_cast<std::uint32_t>((std::uint64_t{word((token >> 5) + 1)} << 32 | word(token >> 5)) >> (token & 31));
  }

  [[nodiscard]] WINNOW_INLINE bool is_allowed(int row, int token) const {
    return !allowed || (token >> 5 < allowed_words && (allowed.at(row)[token >> 5] >> (token & 31) & 1) != 0);
  }

  /// Returns -1 for a token outside this shard.
  [[nodiscard]] WINNOW_INLINE int get_token_index(std::int32_t token) const {
    const std::uint32_t index = static_cast<std::uint32_t>(token) - first_token;
    return index < static_cast<std::uint32_t>(size) ? static_cast<int>(index) : -1;
  }

  /// Calls `visit(index, count)` for a segment's tokens, ends with a barrier, and returns this thread's fault. `visit`
  /// returns whether `index` is a duplicate.
  template <class Team, class Visit>
  [[nodiscard]] WINNOW_INLINE Fault for_each_token(const Team& team, const Segment& segment, Visit visit) const {
    Fault fault = segment.is_valid || team.rank() != 0 ? Fault::none : Fault::bad_offsets;
    segment.for_each_entry<segment_depth<Team>>(team, [&](std::int32_t token, std::int32_t count) {
      if (token >= static_cast<int>(vocab)) fault = max(fault, Fault::token_out_of_range);
      if (const int index = get_token_index(token); index >= 0 && visit(index, count)) fault = Fault::duplicate_token;
    });
    team.barrier();
    return fault;
  }

  template <class Team, class CopySlice>
  WINNOW_INLINE void materialize_slice(const Team& team, int row, Interval slice, float* values, std::uint32_t* bitmap,
                                       const FaultSink& faults, CopySlice copy_slice) const {
    const Penalty penalty = tables.get_penalty(row);
    const Segment segments[] = {tables.repeated.get_segment(row), tables.counted.get_segment(row)};
    WINNOW_UNROLL
    for (const Segment& segment : segments) {
      if (Team::warps > 1 && 4 * team.rank() < segment.size) prefetch(segment.entries.at(4 * team.rank()));
    }
    copy_slice();
    if (allowed) {
      for_each_strided(team, ceil_div(slice.count, 32),
                       [&](int i) { bitmap[i] = get_allowed_bits(row, get_token(slice.first + 32 * i)); });
      team.barrier();
      WINNOW_UNROLL_BY(4)
      for (int i = team.rank(); i < slice.count; i += Team::size) {
        if ((bitmap[i >> 5] >> (i & 31) & 1) == 0) values[i] = -infinity;
      }
      team.barrier();
    }
    WINNOW_UNROLL
    for (int table = 0; table < 2; ++table) {
      if (segments[table].size == 0 && segments[table].is_valid) continue;
      for_each_strided(team, ceil_div(slice.count, 32), [&](int i) { bitmap[i] = 0; });
      team.barrier();
      const Fault fault = for_each_token(team, segments[table], [&](int index, int count) {
        const std::uint32_t i = index - slice.first;
        if (i >= static_cast<std::uint32_t>(slice.count)) return false;
        if (team_test_and_set(bitmap, i)) return true;
        values[i] = tables.apply_entry(penalty, table == 0, values[i], count);
        return false;
      });
      if (fault != Fault::none) faults.report(row, fault);
    }
  }
};

template <class T, int Width>
struct LogitRow : DenseRow<T, Width> {
  using Dense = DenseRow<T, Width>;
  using Dense::width;

  const LogitFilter& filter;
  int row;
  std::uint32_t* masked;  // Null if nothing is masked.
  KeyIndex* cached_pairs;
  std::uint32_t table_entries = 0;  // Of both tables together.

  [[nodiscard]] WINNOW_INLINE typename Dense::Values decode(const typename Dense::Chunk& loaded, int chunk) const {
    return mask_values(to_floats(loaded), get_chunk_mask(chunk));
  }
  [[nodiscard]] WINNOW_INLINE float get_max(const typename Dense::Chunk& loaded, int chunk) const {
    return find_max(loaded, get_chunk_mask(chunk));
  }

  template <class Team, class Visit>
  WINNOW_INLINE void for_each_remainder(const Team& team, Visit visit) const {
    Dense::for_each_remainder(team, [&](KeyIndex pair) {
      if (masked == nullptr || !is_set(masked, static_cast<int>(get_index(pair)))) visit(pair);
    });
    const auto visit_if_any = [&](KeyIndex pair) {
      if (pair != 0) visit(pair);
    };
    for_each_strided(team, get_cached_count(), [&](int i) { visit_if_any(cached_pairs[i]); });
    if (table_entries > LogitFilter::max_cached_pairs) [[unlikely]] {
      for_each_penalized(team, get_cached_count(), table_entries,
                         [&](std::uint32_t /*i*/, KeyIndex pair) { visit_if_any(pair); });
    }
  }

  [[nodiscard]] WINNOW_INLINE int get_cached_count() const {
    return static_cast<int>(min<std::uint32_t>(table_entries, LogitFilter::max_cached_pairs));
  }
  [[nodiscard]] WINNOW_INLINE std::uint32_t* get_both_bits() const { return masked + filter.get_bitmap_words(); }
  [[nodiscard]] WINNOW_INLINE std::uint32_t* get_repeat_bits() const { return masked + 2 * filter.get_bitmap_words(); }
  [[nodiscard]] WINNOW_INLINE unsigned get_bit_index(int index) const { return 32 + index - this->peel_count; }
  [[nodiscard]] WINNOW_INLINE bool is_set(const std::uint32_t* bitmap, int index) const {
    return (bitmap[get_bit_index(index) / 32] >> get_bit_index(index) % 32 & 1) != 0;
  }
  /// Returns the bit's previous value.
  WINNOW_INLINE bool test_and_set(std::uint32_t* bitmap, int index) const {
    return team_test_and_set(bitmap, get_bit_index(index));
  }
  [[nodiscard]] WINNOW_INLINE std::uint32_t get_chunk_mask(unsigned chunk) const {
    if (masked == nullptr) return 0;
    if constexpr (width == 32) {
      return masked[1 + chunk];
    } else {
      constexpr unsigned per_byte = 8 / width;
      return reinterpret_cast<const std::uint8_t*>(masked + 1)[chunk / per_byte] >> chunk % per_byte * width;
    }
  }

  /// Calls `visit(i, pair)` for the entries [`first`, `end`) of the two tables concatenated. The pair is 0 for padding,
  /// for a token that is disallowed or outside the row, and for a token's second table.
  template <class Team, class Visit>
  WINNOW_INLINE void for_each_penalized(const Team& team, std::uint32_t first, std::uint32_t end, Visit visit) const {
    const PenaltyTables& tables = filter.tables;
    const Penalty penalty = tables.get_penalty(row);
    const Segment counted = tables.counted.get_segment(row);
    const Segment repeated = tables.repeated.get_segment(row);
    struct LoadedEntry {
      TokenCount entry;
      RadixKey logit;
    };
    const auto is_in_counted = [&](std::uint32_t i) { return i < static_cast<std::uint32_t>(counted.size); };
    const auto load = [&](std::uint32_t i) {
      const Segment segment{is_in_counted(i) ? counted.entries : repeated.entries};
      const TokenCount entry = segment.load_entry(static_cast<int>(is_in_counted(i) ? i : i - counted.size));
      return LoadedEntry{entry, to_key(this->load_value(max(filter.get_token_index(entry.token), 0)))};
    };
    for_each_loaded<2, Team::size>(first + team.rank(), end, load, [&](std::uint32_t i, const LoadedEntry& loaded) {
      const auto [token, count] = loaded.entry;
      visit(i, count > 0 ? penalize(penalty, token, to_value(loaded.logit), is_in_counted(i) ? count : 0) : 0);
    });
  }

  /// `count` is 0 for a token of the repetition table.
  [[nodiscard]] WINNOW_INLINE KeyIndex penalize(const Penalty& penalty, int token, float logit, int count) const {
    const int index = filter.get_token_index(token);
    if (index < 0 || !filter.is_allowed(row, token)) return 0;
    const bool is_in_both = !filter.tables.repeated || is_set(get_both_bits(), index);
    if (is_in_both && count == 0) return 0;
    if (is_in_both || count == 0) logit = penalty.apply_repetition(logit);
    return make_key_index(to_key(count > 0 ? penalty.apply_count(logit, count) : logit), index);
  }
};

template <class T>
struct LogitRows : LogitFilter {
  using Policy = LogitFilter;
  using Element = T;

  Strided<const T, 2> data;

  template <class Team>
  WINNOW_INLINE auto make_row(const Team& team, int row, std::byte* scratch) const {
    using Row = LogitRow<T, get_chunk_width<T>(Team::is_simt)>;
    Row result{Row::make(data.at(row), size), *this, row, nullptr, reinterpret_cast<KeyIndex*>(scratch)};
    if (workspace != nullptr) {
      result.masked = workspace + std::int64_t{team.league_rank()} * get_row_words();
    } else if (get_row_words() > 0) {
      result.masked = reinterpret_cast<std::uint32_t*>(scratch + get_cache_bytes());
      clear_bitmaps(team, result);
    }
    return result;
  }

  template <class Team, class Row>
  WINNOW_INLINE Fault load_filter(const Team& team, Row& row, const FaultSink& faults) const {
    if (row.masked == nullptr) return Fault::none;
    const Segment counted = tables.counted.get_segment(row.row);
    if (workspace != nullptr) [[unlikely]] {
      clear_bitmaps(team, row);  // The primary kernel may have used the workspace until now.
      team.barrier();
    }
    if (allowed) {
      const int start_token = first_token + row.peel_count - 32;
      WINNOW_UNROLL_BY(4)
      for (int i = team.rank(); i < get_bitmap_words(); i += Team::size) {
        row.masked[i] = ~get_allowed_bits(row.row, start_token + 32 * i);
      }
      team.barrier();
    }
    Fault fault = for_each_token(team, counted, [&](int index, int /*count*/) {
      return row.test_and_set(row.masked, index) && is_allowed(row.row, get_token(index));
    });
    row.table_entries = counted.size;
    if (tables.repeated) {
      const Segment repeated = tables.repeated.get_segment(row.row);
      fault = max(fault, for_each_token(team, repeated, [&](int index, int /*count*/) {
                    if (row.test_and_set(row.masked, index)) row.test_and_set(row.get_both_bits(), index);
                    return row.test_and_set(row.get_repeat_bits(), index);
                  }));
      row.table_entries += repeated.size;
    }
    if (team.cluster_rank() != 0) return fault;  // Only the first team visits remainder elements.
    if (fault != Fault::none) faults.report(row.row, fault);
    row.for_each_penalized(team, 0, row.get_cached_count(),
                           [&](std::uint32_t i, KeyIndex pair) { row.cached_pairs[i] = pair; });
    return fault;
  }

  template <class Team, class Row>
  WINNOW_INLINE void clear_bitmaps(const Team& team, const Row& row) const {
    for_each_strided(team, get_row_words(), [&](int i) { row.masked[i] = 0; });
  }
};

}  // namespace winnow::detail
