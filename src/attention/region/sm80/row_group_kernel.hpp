// Region attention with key sharing, for up to 16 heads. A team loads the union of the regions of four adjacent rows
// once, a stage at a time. Each warp takes one row, and multiplies only the regions that its row selected, so it needs
// no mask and never reads another row's values. Without a union, the rows are left pending.
#pragma once

#include "attention/region/sm80/epilogue.hpp"
#include "attention/region/sm80/region_union.hpp"
#include "attention/region/sm80/transposed_warp.hpp"

namespace winnow::detail::region_sm80 {

/// Two teams fill the shared memory of an H100's SM. A slot holds one segment, of 4 to 6 KB.
template <class Stored, int Width>
struct RowGroupShared {
  static constexpr int slot_shift = Width < max_sm80_width ? 3 : 2;
  static constexpr int slot_keys = 1 << slot_shift;
  static constexpr int tile_slots = region_tile_keys / slot_keys;
  using Warps = Shared<Stored, Width, slot_keys == n_block_keys, 1>;
  static constexpr int slot_bytes = slot_keys * Warps::row_pitch;
  static constexpr int warp_slots = 50 * 1024 / slot_bytes / warps;  // Of a stage, which one warp fills.
  static constexpr int stage_slots = warp_slots * warps;

  union {
    RegionBitmaps bitmaps;
    Warps warp_data;  // The queries, and later the partial results.
    std::uint8_t slots[2][stage_slots][slot_bytes];
  };
  std::uint32_t elements[max_union_regions];
  std::uint32_t warp_counts[warps];
  std::uint8_t headers[2][stage_slots];  // A slot's count of valid tokens, above the mask of its rows.
};

/// Sharing makes E4M3 rows and narrower heads no faster.
template <class Shared>
inline constexpr bool can_share_regions = sizeof(typename Shared::Stored) == 2 && Shared::width >= 128;

/// The team's cp.async pipeline of two stages. Warp w loads slot 4 i + w of the sequence of segments, as its slot
/// number i. Its first slots are those of row w's own region, and the later ones hold the union.
template <class Scratch, class Team>
class RowGroupPipeline {
  using Warps = typename Scratch::Warps;
  static constexpr int round_stages = Team::warp_size / Scratch::warp_slots;  // Of one batch of look-ups.
  static constexpr int burst_slots = 2;                                       // That a warp copies before each tile.

 public:
  WINNOW_DEVICE RowGroupPipeline(const Team& team, const RegionSource& source, const QueryRow& query, Scratch& shared,
                                 int union_size)
      : team_(team),
        source_(source),
        query_(query),
        shared_(shared),
        union_size_(union_size),
        region_shift_(source.region_shift - Scratch::slot_shift),
        stage_count_(
            ceil_div((1 << region_shift_) + ceil_div(union_size << region_shift_, warps), Scratch::warp_slots)) {}

  /// Passes each tile of this warp's row to `warp`. The scratch is free after a barrier.
  template <class Warp>
  WINNOW_DEVICE void attend_all(Warp& warp) {
    WINNOW_UNROLL_BY(1)
    for (int stage = -1; stage < stage_count_; ++stage) {
      wait_for_copies();
      team_.barrier();
      // A warp that starts all its copies at once stalls until most have arrived, so they alternate with the tiles.
      int next_slot = stage + 1 < stage_count_ ? 0 : Scratch::warp_slots;
      if (next_slot == 0) start_stage(stage + 1);
      const unsigned header =
          stage >= 0 && team_.lane() < Scratch::stage_slots ? shared_.headers[stage & 1][team_.lane()] : 0;
      const std::uint32_t address = get_shared_address(shared_.slots[stage & 1]);
      WINNOW_UNROLL_BY(1)
      for (std::uint32_t slots = team_.ballot((header >> team_.warp() & 1) != 0);;) {
        const int end_slot = min(slots != 0 ? next_slot + burst_slots : int32_max, +Scratch::warp_slots);
        WINNOW_UNROLL_BY(1)
        for (; next_slot < end_slot; ++next_slot) copy_slot(stage + 1, next_slot);
        if (slots == 0) break;
        const StagedTile<Warps> tile = pop_tile(slots, header, address);
        if constexpr (Warps::width <= 128) {  // Wider heads have no registers for a pair.
          if (slots != 0) {
            warp.attend_pair(tile, pop_tile(slots, header, address), source_.cache.key_bytes());
            continue;
          }
        }
        warp.attend(tile, source_.cache.key_bytes());
      }
    }
  }

 private:
  /// Removes a tile's slots from the mask `slots`. Lane i has the `header` of slot i of the stage at `address`.
  WINNOW_DEVICE StagedTile<Warps> pop_tile(std::uint32_t& slots, unsigned header, std::uint32_t address) const {
    StagedTile<Warps> tile{address, 0};
    int slot = 0;
    WINNOW_UNROLL
    for (int i = 0; i < Scratch::tile_slots; ++i) {
      // Two slots in one n-block have no bank conflict if one is even and one is odd.
      const std::uint32_t preferred = Warps::whole_blocks ? slots : slots & 0x55555555U << i % 2;
      if (slots != 0) slot = find_highest_bit(preferred != 0 ? preferred : slots);  // A repeat has no valid token.
      const std::uint32_t tokens = team_.shuffle(header, slot) >> group_rows;
      const std::uint32_t valid = Warps::whole_blocks ? tokens << i * StagedTile<Warps>::valid_bits
                                                      : ((1U << tokens) - 1) << i * Scratch::slot_keys;
      tile.valid |= slots != 0 ? valid : 0;
      slots &= ~(1U << slot);
      // The lanes that address this slot's rows do so as if it followed the tile's earlier slots.
      if (team_.lane() % region_tile_keys / Scratch::slot_keys == i) tile.address += (slot - i) * Scratch::slot_bytes;
    }
    return tile;
  }

  /// Resolves this warp's slot number `number`.
  WINNOW_DEVICE void resolve_slot(int number) {
    segment_ = 0;
    mask_ = 1U << team_.warp();
    const int index = (number - (1 << region_shift_)) * warps + team_.warp();
    if (index < 0) {
      const unsigned key = number * Scratch::slot_keys;
      segment_ = make_segment(source_.find_token_row(query_, key, source_.load_region(query_.row, query_.group, key)),
                              min(source_.count_tokens(query_, key), +Scratch::slot_keys));
    } else if (index < union_size_ << region_shift_) {
      // The regions are interleaved, a tile at a time, so that a stage has work for every row.
      const int tile_shift = min(region_shift_, find_highest_bit(Scratch::tile_slots));
      const int tile = index >> tile_shift;
      const int region_slot = (tile / union_size_ << tile_shift) + (index & ((1 << tile_shift) - 1));
      const std::uint32_t element = shared_.elements[tile % union_size_];
      mask_ = element % (1U << group_rows);
      const int position =
          (static_cast<int>(element >> group_rows) << source_.region_shift) + region_slot * Scratch::slot_keys;
      segment_ = make_segment(source_.cache.row(query_.sequence, query_.group, position), Scratch::slot_keys);
      WINNOW_UNROLL_BY(1)
      for (int i = 0; segment_ == 0 && i < group_rows; ++i) {
        if ((mask_ >> i & 1) != 0) source_.faults.report(query_.row - team_.warp() + i, Fault::unmapped_page);
      }
    }
  }

  WINNOW_DEVICE void start_stage(int stage) {
    const int first_lane = stage % round_stages * Scratch::warp_slots;
    if (first_lane == 0) resolve_slot(stage * Scratch::warp_slots + team_.lane());
    if (const int i = team_.lane() - first_lane; i >= 0 && i < Scratch::warp_slots) {
      shared_.headers[stage & 1][i * warps + team_.warp()] =
          segment_ != 0 ? get_token_count(segment_) << group_rows | mask_ : 0;
    }
  }

  /// Starts copying this warp's slot `i` of a stage.
  WINNOW_DEVICE void copy_slot(int stage, int i) const {
    const Segment segment = team_.shuffle(segment_, stage % round_stages * Scratch::warp_slots + i);
    if (segment == 0) return;
    copy_rows<Warps, Scratch::slot_keys>(source_.cache, team_.lane(),
                                         get_shared_address(shared_.slots[stage & 1][i * warps + team_.warp()]),
                                         Scratch::slot_keys, [=](int /*token*/) { return segment; });
  }

  const Team& team_;
  const RegionSource& source_;
  const QueryRow& query_;
  Scratch& shared_;
  int union_size_;
  int region_shift_;  // log2 of the slots of a region.
  int stage_count_;
  Segment segment_ = 0;
  std::uint32_t mask_ = 0;
};

template <class Scratch, bool IsTransposed>
struct RowGroupKernel {
  static constexpr int threads = warps * 32;
  static constexpr int teams_per_sm = 2;

  RegionAttention attention;

  template <class Team>
  WINNOW_DEVICE void operator()(const Team& team) const {
    using Warps = typename Scratch::Warps;
    auto& shared = *reinterpret_cast<Scratch*>(team.scratch());
    unsigned group = team.league_rank();
    const int first_row = attention.rows.first + pop_digit(group, attention.rows.count / group_rows) * group_rows;
    const auto get_row_work = [&](int i) { return RegionWork{first_row + i, static_cast<int>(group), 0, 0}; };
    if (team.lane() < attention.heads) {
      const auto* q = attention.q.bytes.at(first_row + team.warp(), group, team.lane());
      for (int byte = 0; byte < attention.source.cache.key_bytes(); byte += 128) prefetch(q + byte);
    }
    const QueryRow query = attention.source.load_query(first_row + team.warp(), static_cast<int>(group));
    const int union_size =
        find_region_union(team, attention.source, query, shared.bitmaps, shared.elements, shared.warp_counts);
    if (team.rank() == 0) attention.get_pending_flag(get_row_work(0)) = union_size == 0 ? 1 : 0;
    if (union_size == 0) return;

    std::conditional_t<IsTransposed, TransposedWarpAttention<Warps, Team>, WarpAttention<Warps, Team>> warp(team);
    distribute_queries(team, attention, shared.warp_data, warp, attention.scale * query.scales.key * log2_e, 0,
                       get_row_work);
    RowGroupPipeline<Scratch, Team>(team, attention.source, query, shared, union_size).attend_all(warp);
    team.barrier();
    warp.store_partials(shared.warp_data);
    team.barrier();
    WINNOW_UNROLL_BY(1)
    for (int i = 0; i < group_rows; ++i) merge_warps(team, attention, shared.warp_data, i, get_row_work(i), query);
  }
};

}  // namespace winnow::detail::region_sm80
