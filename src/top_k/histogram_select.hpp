// Top-k for any k, in index order: a histogram select by a team or a cluster. Each warp takes consecutive tiles.
//
// 1. The cluster's histogram gives the bin of the k-th value: the boundary.
// 2. If the boundary is small, its values are collected and ranked pairwise.
// 3. If it is large and has equal values, the first are taken. If they differ, step 1 repeats over their radix keys.
// 4. Each warp writes its indices.
#pragma once

#include "top_k/row_tile.hpp"
#include "top_k/select_scratch.hpp"

namespace winnow::detail {

/// A team's values: a range of a row, or of a list of candidates from it.
template <class T>
struct SelectSource {
  RowSpan<T> values;
  TileRange range;
  const std::int32_t* indices;  // The candidates', in the row.
  bool is_compacted;
};

/// A short row's time is the latency of its instructions. So the usual case has a second, shorter instance of each
/// step: each warp has one tile, which is `Resident` in registers, and the first boundary is small.
template <class T, class Team>
class HistogramSelect {
 public:
  using Tile = RowTile<T, Team>;

  /// `buffer` has a tile of floats for each warp.
  WINNOW_INLINE HistogramSelect(const Team& team, TeamRanks ranks, HistogramSelectScratch& scratch, std::byte* buffer,
                                int k)
      : team_(team),
        ranks_(ranks),
        scratch_(scratch),
        buffer_(buffer + ranks.warp * Tile::size * sizeof(float)),
        k_(k) {}

  /// The usual case of `select_top_k`, for this warp's `values`. If it returns false, `select_top_k` must follow.
  template <class Store>
  WINNOW_INLINE bool try_resident(const SelectSource<T>& source, const LaneValues& values, const LinearBins& bins,
                                  Store store) {
    const int first = source.range.first + ranks_.warp * Tile::size;
    const bool has_tile = first < source.range.end;
    if (has_tile) count_values(values, bins);
    has_boundary_ = true;
    if (!find_boundary(bins)) [[unlikely]] {
      return false;
    }
    Masks masks{};
    if (has_tile) masks = compare_values<false>(values);
    collect_pairs(values, masks.inside, 0);
    scratch_.masks[team_.rank()] = Tile::to_blocked_mask(team_, masks.above);
    gather_boundary(count_bits(masks.above));
    rank_boundary<true>();
    write_tile(source, first, scratch_.masks[team_.rank()], get_ranked_position(), store);
    return true;
  }

  /// `select_top_k` for one team whose source is resident, and has at most k values.
  template <class Store>
  WINNOW_INLINE int select_all(const SelectSource<T>& source, const LaneValues& values, Store store) {
    const int first = source.range.first + ranks_.warp * Tile::size;
    const std::uint32_t numbers = first < source.range.end ? get_mask_of_numbers(values) : 0;
    gather_boundary(count_bits(numbers));
    write_tile(source, first, Tile::to_blocked_mask(team_, numbers), get_ranked_position(), store);
    return total_.above;
  }

  /// Calls `store(i, index)` for each of the top k, and returns their number. `bins` is equal in the whole cluster.
  template <class Store>
  WINNOW_INLINE int select_top_k(const SelectSource<T>& source, const LinearBins& bins, Store store) {
    source_ = source;
    tiles_ = source.range.template divide<Tile::size>(ranks_.warp, Team::warps);
    const auto refine_boundary = [&](const auto& next_bins) {
      const float low = next_bins.get_range(1).low;
      for_each_tile([&](const LaneValues& values, int /*first*/) { count_values(values, next_bins, low); });
      return find_boundary(next_bins);
    };
    bool is_ranked = !has_boundary_ && bins.is_valid() && refine_boundary(bins);
    WINNOW_UNROLL_BY(1)
    while (!is_ranked) {
      const RadixKeyRange keys = summarize_boundary();
      if (keys.low == keys.high || total_.above + total_.inside <= k_) break;
      scratch_.histogram.clear(team_);
      team_.barrier();
      is_ranked = refine_boundary(KeyBins(keys));
    }
    if (is_ranked) {
      int count = 0;
      for_each_tile([&](const LaneValues& values, int first) {
        const Masks masks = compare_values(values);
        count += count_bits(masks.above);
        collect_pairs(values, masks.inside, first - tiles_.first);
      });
      gather_boundary(count);
      rank_boundary<false>();
    }
    write_indices(is_ranked, store);
    return min(total_.above + total_.inside, k_);
  }

 private:
  /// Of the values above the boundary, and of those in it.
  template <class Value>
  struct Partition {
    Value above;
    Value inside;
  };
  using Masks = Partition<std::uint32_t>;
  using Summary = HistogramSelectScratch::Summary;

  /// Calls `visit(values, first_index)` for each of this warp's tiles.
  template <class Visit>
  WINNOW_INLINE void for_each_tile(Visit visit) const {
    WINNOW_UNROLL_BY(1)
    for (int first = tiles_.first; first < tiles_.end; first += Tile::size) {
      Tile tile;
      tile.load(team_, source_.values, first);
      if (Team::is_simt && team_.lane() == 0 && !source_.is_compacted) {
        source_.values.prefetch({first + Tile::size, tiles_.end}, Tile::size);
      }
      visit(tile.get_values(), first);
    }
  }

  /// A boundary that includes -inf needs `IsGeneral`.
  template <bool IsGeneral = true>
  [[nodiscard]] WINNOW_INLINE Masks compare_values(const LaneValues& values) const {
    const std::uint32_t above = get_mask_above(values, boundary_.high, boundary_.scale);
    const bool has_low = !IsGeneral || boundary_.low >= -infinity;
    return {above,
            ~above & (has_low ? get_mask_above(values, boundary_.low, boundary_.scale) : get_mask_of_numbers(values))};
  }

  /// Calls `visit(bit, pair)` for the values in `mask`, of the tile at `offset` in this warp's range.
  template <class Visit>
  WINNOW_INLINE void for_each_pair(const LaneValues& values, std::uint32_t mask, int offset, Visit visit) const {
    // Registers cannot be indexed, so the chunks go through scratch.
    auto* copy = reinterpret_cast<float*>(buffer_);
    WINNOW_UNROLL
    for (int i = 0; Team::is_simt && i < lane_values; i += 4) {
      const Floats<4> chunk{{values[i], values[i + 1], values[i + 2], values[i + 3]}};
      if ((mask & 15U << i) != 0)
        *reinterpret_cast<Pack<float, 4>*>(copy + Tile::get_offset(team_, i)) = to_pack<float>(chunk);
    }
    const int position = ((ranks_.team * Team::warps + ranks_.warp) << BoundaryPair::offset_bits) + offset;
    for_each_bit(mask, [&](int bit) {
      const int index = Tile::get_offset(team_, bit);
      visit(bit, BoundaryPair::make(Team::is_simt ? copy[index] : values[bit], position + index));
    });
  }

  /// Sets the counts from those that lane i passes for team i.
  WINNOW_INLINE void sum_team_counts(int above, int inside) {
    const bool precedes = team_.lane() < ranks_.team;
    total_ = {sum_over_warp(team_, above), sum_over_warp(team_, inside)};
    preceding_ = {sum_over_warp(team_, precedes ? above : 0), sum_over_warp(team_, precedes ? inside : 0)};
  }

  /// A host core skips the values of bin 0, which are at most `low`, unless that is NaN.
  template <class Bins>
  WINNOW_INLINE void count_values(const LaneValues& values, const Bins& bins, float low = 0) const {
    const auto add_value = [&](int i) { scratch_.histogram.add(bins.get_bin(values[i])); };
    if constexpr (Team::is_simt) {
      WINNOW_UNROLL
      for (int i = 0; i < lane_values; ++i) add_value(i);
    } else {
      for_each_bit(low >= -infinity ? get_mask_above(values, low) : ~0U, add_value);
    }
  }

  /// Sets the boundary to the bin of the cluster's k-th value, and returns whether that can be ranked. It is a barrier.
  template <class Bins>
  WINNOW_INLINE bool find_boundary(const Bins& bins) {
    team_.barrier();
    const int bin = team_.cluster_size() == 1 ? scratch_.histogram.find_bin_of_rank(team_, k_) : find_cluster_bin();
    team_boundary_size_ = scratch_.histogram.get_count(bin);
    if (team_.cluster_size() == 1) total_.inside = team_boundary_size_;
    boundary_ = bins.get_range(bin);
    return team_.ballot(bin > 0 && total_.inside <= max_pairwise_count) != 0;
  }

  /// Sets the counts too. The teams exchange those of the groups of bins, and then those of one group's bins.
  WINNOW_INLINE int find_cluster_bin() {
    constexpr int group_bins = ValueHistogram::group_bins;
    const int lane = team_.lane();
    const int lane_sum = scratch_.histogram.sum_group(lane);
    const int inclusive = warp_inclusive_sum(team_, lane_sum);
    scratch_.group_counts.exchange(team_, ranks_, inclusive, round_);
    const int group = min(count_bits(team_.ballot(scratch_.group_counts.sum_words(lane) < k_)), 31);
    const int above = team_.shuffle(inclusive - lane_sum, group) + scratch_.histogram.sum_group(group, lane);
    scratch_.bin_counts.exchange(team_, ranks_, above, round_++);
    const bool is_higher = scratch_.bin_counts.sum_words(lane % group_bins + 1) < k_;
    const int offset = count_bits(team_.ballot(is_higher) & ((1U << group_bins) - 1));
    const int team_above = scratch_.bin_counts.get_lane_word(team_, offset);
    sum_team_counts(team_above, scratch_.bin_counts.get_lane_word(team_, min(offset + 1, group_bins)) - team_above);
    return top_value_bin - group * group_bins - offset;
  }

  /// Counts the values above the boundary and in it, and returns the smallest and largest key in it.
  WINNOW_INLINE RadixKeyRange summarize_boundary() {
    Partition<std::uint32_t> counts{};
    Floats<2> negated_min_and_max{{-infinity, -infinity}};
    for_each_tile([&](const LaneValues& values, int /*first*/) {
      const auto [above, inside] = compare_values(values);
      counts = {counts.above + count_bits(above), counts.inside + count_bits(inside)};
      if (inside == 0) return;
      WINNOW_UNROLL
      for (int i = 0; i < lane_values; ++i) {
        if ((inside & 1U << i) == 0) continue;
        negated_min_and_max = {{Max{}(negated_min_and_max[0], -values[i]), Max{}(negated_min_and_max[1], values[i])}};
      }
    });
    const auto reduce = [&](const Summary& terms) {
      return Summary{{warp_all_reduce(team_, terms.words[0], Sum{}), warp_all_reduce(team_, terms.words[1], Sum{}),
                      warp_all_reduce(team_, terms.words[2], Max{}), warp_all_reduce(team_, terms.words[3], Max{})}};
    };
    Summary summary =
        reduce({{counts.above, counts.inside, to_key(negated_min_and_max[0]), to_key(negated_min_and_max[1])}});
    if (team_.lane() == 0) scratch_.warp_summaries[ranks_.warp] = summary;
    team_.barrier();
    summary = reduce(team_.lane() < Team::warps ? scratch_.warp_summaries[team_.lane()] : Summary{});
    total_ = {static_cast<int>(summary.words[0]), static_cast<int>(summary.words[1])};
    if (team_.cluster_size() > 1) {
      std::uint32_t word = 0;
      WINNOW_UNROLL
      for (int i = 0; i < 4; ++i) word = team_.lane() == i ? summary.words[i] : word;
      scratch_.summaries.exchange(team_, ranks_, static_cast<int>(word), summary_count_++);
      WINNOW_UNROLL
      for (int i = 0; i < 4; ++i) summary.words[i] = scratch_.summaries.get_lane_word(team_, i);
      sum_team_counts(static_cast<int>(summary.words[0]), static_cast<int>(summary.words[1]));
      summary = reduce(summary);
    }
    return {0 - summary.words[2], summary.words[3]};
  }

  WINNOW_INLINE void collect_pairs(const LaneValues& values, std::uint32_t mask, int offset) const {
    if (mask == 0) return;
    BoundaryPair* pairs = team_.cluster_size() > 1 ? scratch_.team_boundary : scratch_.boundary;
    pairs += team_fetch_add(scratch_.team_boundary_size, count_bits(mask));
    for_each_pair(values, mask, offset, [&](int /*bit*/, BoundaryPair pair) { *pairs++ = pair; });
  }

  /// Gathers the cluster's pairs in every team. Each lane has `count` values above them. It is a barrier.
  WINNOW_INLINE void gather_boundary(int count) {
    count = sum_over_warp(team_, count);
    if (team_.lane() == 0) scratch_.selected_counts[ranks_.warp + 1] = scratch_.above_counts[ranks_.warp] = count;
    team_.barrier();
    if (team_.cluster_size() == 1) {
      total_.above = sum_over_warp(team_, team_.lane() < Team::warps ? scratch_.above_counts[team_.lane()] : 0);
      return;
    }
    WINNOW_UNROLL_BY(1)
    for (int i = team_.lane(); i < team_boundary_size_; i += Team::warp_size) {
      const std::int64_t bits = scratch_.team_boundary[i].bits;
      for_each_receiver(team_, ranks_, [&](int receiver) {
        scratch_.boundary_channel.send(team_, receiver, &scratch_.boundary[preceding_.inside + i].bits, bits);
      });
    }
    scratch_.boundary_channel.receive(team_, total_.inside * sizeof(BoundaryPair));
  }

  /// Adds the boundary's selected values to their warps' counts, and sets their bits or the threshold. It is a barrier.
  template <bool Resident>
  WINNOW_INLINE void rank_boundary() const {
    constexpr int lanes = max(Team::size / 64, 1);
    const int quota = k_ - total_.above;
    const auto is_larger = [&](BoundaryPair pair, int i) { return pair.is_less(scratch_.boundary[i]); };
    const auto select_pair = [&](int /*i*/, BoundaryPair pair, int rank) {
      const unsigned position = pair.get_position();
      const int warp = Team::is_simt ? (position >> BoundaryPair::offset_bits) - ranks_.team * Team::warps : 0;
      if (!Resident && rank == quota - 1) scratch_.threshold = pair;
      if (rank >= quota || warp >= Team::warps) return;
      team_fetch_add(scratch_.selected_counts[max(warp + 1, 0)], 1);
      if (Resident && warp >= 0) {
        team_fetch_or(scratch_.masks[warp * Team::warp_size + position % Tile::size / lane_values],
                      1U << position % lane_values);
      }
    };
    rank_pairwise<lanes, Team::is_simt ? 32 / lanes : 16>(team_, ranks_.warp, scratch_.boundary, total_.inside,
                                                          is_larger, select_pair);
  }

  /// Returns the number of selected values before this warp's, after `rank_boundary`.
  [[nodiscard]] WINNOW_INLINE int get_ranked_position() const {
    const int lane = team_.lane();
    return preceding_.above + sum_over_warp(team_, lane <= ranks_.warp ? scratch_.selected_counts[lane] : 0);
  }

  /// Unless the boundary `is_ranked`, its first values are selected.
  template <class Store>
  WINNOW_INLINE void write_indices(bool is_ranked, Store store) const {
    int position = get_ranked_position();
    int quota = 0;  // Of the boundary's first values, from this warp's on.
    if (!is_ranked) {
      const Summary summary = team_.lane() < ranks_.warp ? scratch_.warp_summaries[team_.lane()] : Summary{};
      const int earlier = min(preceding_.inside + sum_over_warp(team_, summary.words[1]), k_ - total_.above);
      position = preceding_.above + sum_over_warp(team_, summary.words[0]) + earlier;
      quota = k_ - total_.above - earlier;
      if (team_.ballot(quota == 0 && scratch_.warp_summaries[ranks_.warp].words[0] == 0) != 0) return;
    }
    for_each_tile([&](const LaneValues& values, int first) {
      Masks masks = compare_values(values);
      if (is_ranked && masks.inside != 0) {
        for_each_pair(values, masks.inside, first - tiles_.first, [&](int bit, BoundaryPair pair) {
          masks.above |= (pair.is_less(scratch_.threshold) ^ 1) << bit;
        });
      }
      std::uint32_t selected = Tile::to_blocked_mask(team_, masks.above);
      if (quota > 0) selected |= keep_first_bits(Tile::to_blocked_mask(team_, masks.inside), quota);
      team_.warp_barrier();
      position += write_tile(source_, first, selected, position, store);
      team_.warp_barrier();
    });
  }

  /// Returns this lane's part of the warp's first `quota` set bits, and subtracts all of the warp's bits from `quota`.
  WINNOW_INLINE std::uint32_t keep_first_bits(std::uint32_t mask, int& quota) const {
    const int inclusive = warp_inclusive_sum(team_, count_bits(mask));
    const int kept = quota - (inclusive - count_bits(mask));
    quota -= team_.shuffle(inclusive, Team::warp_size - 1);
    if (kept >= count_bits(mask)) return mask;
    int length = 0;
    WINNOW_UNROLL
    for (int step = 16; step > 0; step /= 2) length += count_bits(mask << (32 - length - step)) <= kept ? step : 0;
    return mask & ((1U << length) - 1);
  }

  /// Stores the indices of the values in the blocked mask `selected` from `position`, and returns their number.
  template <class Store>
  WINNOW_INLINE int write_tile(const SelectSource<T>& source, int first, std::uint32_t selected, int position,
                               Store store) const {
    const int inclusive = warp_inclusive_sum(team_, count_bits(selected));
    const int count = team_.shuffle(inclusive, Team::warp_size - 1);
    const int lane_first = first + lane_values * team_.lane();
    const auto get_index = [&](int index) { return source.is_compacted ? source.indices[index] : index; };
    if constexpr (Team::is_simt) {
      // Through scratch, so that the stores coalesce.
      auto* staged = reinterpret_cast<int*>(buffer_);
      expand_bits(selected, inclusive - count_bits(selected), [&](int i, int bit) { staged[i] = lane_first + bit; });
      team_.warp_barrier();
      constexpr int depth = 3;
      WINNOW_UNROLL_BY(1)
      for (int batch = 0; batch < count; batch += depth * Team::warp_size) {
        // Repeating the last store costs less than a branch around each.
        const auto get_slot = [&](int n) { return min(batch + n * Team::warp_size + team_.lane(), count - 1); };
        int indices[depth];
        WINNOW_UNROLL
        for (int n = 0; n < depth; ++n) indices[n] = get_index(staged[get_slot(n)]);
        WINNOW_UNROLL
        for (int n = 0; n < depth; ++n) store(position + get_slot(n), indices[n]);
      }
    } else {
      expand_bits(selected, position, [&](int i, int bit) { store(i, get_index(lane_first + bit)); });
    }
    return count;
  }

  const Team& team_;
  TeamRanks ranks_;
  HistogramSelectScratch& scratch_;
  std::byte* buffer_;  // This warp's.
  int k_;
  SelectSource<T> source_{};
  TileRange tiles_{};  // This warp's.
  ValueRange boundary_{};
  bool has_boundary_ = false;
  Partition<int> total_{};      // Of the cluster.
  Partition<int> preceding_{};  // Of the teams before this one.
  int team_boundary_size_ = 0;
  int round_ = 0;
  int summary_count_ = 0;
};

}  // namespace winnow::detail
