// The parameters and plan of region attention, between its entry point and its two kernels.
#pragma once

#include "attention/common/epilogue.hpp"
#include "attention/region/regions.hpp"
#include "core/call.hpp"

namespace winnow::detail {

/// Both kernels take blocks of this many heads of one row and group. Splits are assigned in tiles of keys.
inline constexpr int region_block_heads = 16;
inline constexpr int region_tile_keys = 16;
/// Adjacent rows that load the regions which they share once.
inline constexpr int group_rows = 4;

/// The work tile of one team. A row's tiles are assigned to its splits round-robin, which is balanced for any length.
struct RegionWork {
  int row;
  int group;
  int first_head;
  int split;

  /// Returns the work of the team's head block `block`.
  [[nodiscard]] WINNOW_INLINE RegionWork get_block_work(int block) const {
    return {row, group, first_head + block * region_block_heads, split};
  }
};

struct RegionAttention {
  DynamicFloatTensor<4> q;
  RegionSource source;
  int heads;                      // Of a group.
  Interval rows{0, source.rows};  // Of this launch.
  float scale = 1;
  int split_count = 1;
  int team_blocks = 1;          // Head blocks that share a team's keys. A power of two.
  bool shares_regions = false;  // A team takes `group_rows` rows, and each is one of its blocks.
  /// [row, group, head, column], or with several splits, [split, row of the launch x group, head, column].
  AttentionOutput output{};
  /// By group of rows. A launch that shares regions writes it, and if it is set, another launch takes only those rows.
  std::uint8_t* is_pending = nullptr;

  [[nodiscard]] WINNOW_INLINE std::uint8_t& get_pending_flag(const RegionWork& work) const {
    return is_pending[work.row / group_rows * source.cache.groups + work.group];
  }
  [[nodiscard]] WINNOW_INLINE int get_warp_block(int warp) const { return warp & (team_blocks - 1); }
  [[nodiscard]] WINNOW_INLINE int get_team_heads() const { return team_blocks * region_block_heads; }
  [[nodiscard]] WINNOW_INLINE int get_head_teams() const { return ceil_div(heads, get_team_heads()); }
  [[nodiscard]] std::int64_t get_total_heads() const { return std::int64_t{source.rows} * source.cache.groups * heads; }
  [[nodiscard]] std::int64_t get_teams_per_split() const {
    return std::int64_t{rows.count} * source.cache.groups * get_head_teams();
  }

  /// The group varies slowest, so that concurrent teams read the regions of one group, for L2 locality.
  [[nodiscard]] WINNOW_INLINE RegionWork get_work(unsigned team) const {
    const int first_head = pop_digit(team, get_head_teams()) * get_team_heads();
    const int split = pop_digit(team, split_count);
    const int row = rows.first + pop_digit(team, rows.count);
    return {row, static_cast<int>(team), first_head, split};
  }

  /// `head` counts from the work tile's first.
  [[nodiscard]] WINNOW_INLINE OutputIndex get_output_index(const RegionWork& work, int head) const {
    return {split_count > 1 ? work.split : work.row,
            split_count > 1 ? (work.row - rows.first) * source.cache.groups + work.group : work.group,
            work.first_head + head, head < region_block_heads && work.first_head + head < heads};
  }
};

/// A kernel's occupancy limits, and the tiles that one team processes concurrently.
struct TeamShape {
  std::size_t scratch_bytes;
  int max_resident;
  int tiles_at_once;
  int max_blocks = 1;  // Of heads.
  bool can_share_regions = false;
};

struct RegionSplits {
  int split_count = 1;
  Interval rows{};  // The last rows, which are split. Those before them have one split.
  int team_blocks = 1;
  bool on_tensor_cores = false;
  int grouped_rows = 0;  // The first rows, which share regions.
};

/// `fixed_splits` is 0 unless the caller has fixed the split count.
RegionSplits plan_region_splits(RegionAttention attention, const Device& device, const TeamShape& team,
                                int fixed_splits);

TeamShape get_portable_team_shape(const KvRows& cache, const Device& device);
template <class Exec>
void launch_portable_region_attention(const Call<Exec>& call, const RegionAttention& attention);

/// The sm80 kernel supports heads up to this width.
inline constexpr int max_sm80_width = 256;
TeamShape get_sm80_team_shape(const RegionSource& source, const Device& device);
template <class Exec>
void launch_sm80_region_attention(const Call<Exec>& call, const RegionAttention& attention);

}  // namespace winnow::detail
