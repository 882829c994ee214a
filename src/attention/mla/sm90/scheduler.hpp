// What the sm90 MLA kernels share: the warp roles, a team's work tiles and the kernel's entry.
#pragma once

#include "arch/sm80/accumulator.hpp"
#include "arch/sm90/pipeline.hpp"
#include "attention/mla/sm90/launch.hpp"
#include "primitives/async_copy.hpp"
#include "scheduler/tile_scheduler.hpp"

namespace winnow::detail::sm90 {

inline constexpr int tile_keys = 64;
inline constexpr int warp_keys = 16;
inline constexpr int row_width = specialized_latent + specialized_rotary;

// A team's warps, in order: two PV warpgroups, one QK warpgroup and one producer warpgroup.
inline constexpr int value_warps = 8;
inline constexpr int score_warps = 4;
inline constexpr int load_warps = 4;
inline constexpr int compute_warps = value_warps + score_warps;
inline constexpr int team_threads = 32 * (compute_warps + load_warps);
inline constexpr int launch_registers = 65536 / team_threads;

using ComputeBarrier = NamedBarrier<1, 32 * compute_warps>;
using ValueBarrier = NamedBarrier<2, 32 * value_warps>;
using ScoreBarrier = NamedBarrier<3, 32 * score_warps>;

/// A block of heads against one split of a token's slots.
struct WorkTile {
  int token;
  int first_head;
  int heads;  // The valid ones.
  int split;
  int stored_split;  // The output index of its cluster's result.
};

struct SchedulerParams {
  Attention attention;
  int block_heads;
  Divisor head_blocks;
  Divisor cluster;        // A token's splits that are merged in shared memory.
  Divisor stored_splits;  // Those that are merged in the workspace. One of the two is 1.
  int total_splits;       // Of all the tokens.
  bool multicasts;        // A cluster is two head blocks, which multicast their rows.
  int iteration_count;    // Work tiles per team. Each one's loads overlap the previous epilogue.
  int resident_teams;
  int prefetch_bytes;  // Of `attention.read_next`, for each team of the last wave.
  CachePolicy row_cache_policy;

  static constexpr int query_width = row_width;

  WINNOW_DEVICE static bool is_compressed() { return false; }

  /// Returns `visit(keys)` for the call's index rules, which have the interface of `KeySource`.
  template <class Visit>
  WINNOW_DEVICE auto visit_keys(const Visit& visit) const {
    return visit(attention.keys);
  }
};

/// Consecutive tokens, from `first_slot` of the first to `end_slot` of the last.
struct TokenRange {
  Interval tokens;
  int first_slot;
  int end_slot;
};

/// The tokens as a problem of `StreamKScheduler`: a group is one token, and an iteration is a tile of keys.
struct StreamKTokens {
  using Work = TokenRange;
  struct Group {
    int tile_count;
    int tile_cost;
  };

  const int* key_tiles;
  int token_count;

  WINNOW_DEVICE int get_first_group() const { return 0; }
  WINNOW_DEVICE int get_end_group() const { return token_count; }
  WINNOW_DEVICE Group get_group(int token) const { return {1, key_tiles[token] + stream_k_setup_tiles}; }
  WINNOW_DEVICE bool make_work(int token, Group /*group*/, int /*tile*/, Interval tiles, TokenRange& work) const {
    if (tiles.first >= key_tiles[token]) return false;
    const int end = tiles.first + tiles.count;
    work = {{token, 1}, tiles.first * tile_keys, end < key_tiles[token] ? end * tile_keys : int32_max};
    return true;
  }
};

/// How a team finds its work tiles. A run-time test for that would cost a small batch's decode 2 to 3%.
enum class Schedule {
  uniform,   // Consecutive splits.
  stream_k,  // The tokens of its stream-K partition p. Token t's result is split p + t.
  filtered,  // Those of up to 32 tokens, a league's size apart, that pass `Attention::filter`.
};

union TeamWork {
  TokenRange partition;
  std::uint32_t token_bits;
};

template <class Team, Schedule Kind, class Params>
struct WorkTiles {
  /// Groups of tokens run on a kernel for 64 heads, and the tokens that they leave pending on one for fewer.
  template <int BlockHeads>
  static constexpr bool are_groups = Kind == Schedule::filtered && BlockHeads == sm90_max_block_heads;

  const Team& team;
  const Params& params;
  TeamWork& assigned;  // In shared memory.

  /// A team collective, which uses the start of the scratch. Returns whether the team has work.
  WINNOW_DEVICE bool start() const {
    if constexpr (Kind == Schedule::uniform) return true;
    const Attention& attention = params.attention;
    if (Kind == Schedule::filtered || !attention.keys.follows_writer) team.wait_for_primary_kernel();
    if constexpr (Kind == Schedule::stream_k) {
      auto* key_tiles = reinterpret_cast<int*>(team.scratch());
      for_each_strided(team, attention.tokens, [&](int token) {
        const int slot_count = params.visit_keys([&](const auto& keys) { return keys.estimate_slot_count(token); });
        key_tiles[token] = max(ceil_div(slot_count, tile_keys), 1);
      });
      team.barrier();
      if (team.warp() == 0) find_partition({key_tiles, attention.tokens});
    } else if (team.warp() == 0) {
      const int token = team.league_rank() + team.lane() * team.league_size();
      const std::uint32_t bits = team.ballot(token < attention.tokens && attention.filter[token] != 0);
      if (team.lane() == 0) assigned.token_bits = bits;
    }
    team.barrier();
    return get_count() > 0;
  }

  WINNOW_DEVICE int get_count() const {
    if constexpr (Kind == Schedule::stream_k) return make_warp_uniform(assigned.partition.tokens.count);
    if constexpr (Kind == Schedule::filtered) return make_warp_uniform(count_bits(assigned.token_bits));
    const int first = params.head_blocks.quotient(team.league_rank()) * params.iteration_count;
    return min(params.iteration_count, params.total_splits - first);
  }

  WINNOW_DEVICE int get_cluster_splits() const { return Kind == Schedule::uniform ? params.cluster.value() : 1; }

  /// A cluster holds the splits of one head block. Blocks that read the same rows are adjacent.
  WINNOW_DEVICE WorkTile get_work(int iteration, int team_offset = 0) const {
    const int rank = team.league_rank() + team_offset;
    const int block = params.cluster.quotient(rank);
    const int first_head = params.head_blocks.remainder(block) * params.block_heads;
    const int heads = min(params.block_heads, params.attention.heads - first_head);
    if constexpr (Kind == Schedule::filtered) {
      std::uint32_t bits = team_offset == 0 ? assigned.token_bits : 1;
#pragma unroll 1
      for (int i = 0; i < iteration; ++i) bits &= bits - 1;
      const int token = rank + find_highest_bit(bits & -bits) * team.league_size();
      return {token, 0, params.attention.get_head_count(token), 0, 0};
    } else if constexpr (Kind == Schedule::stream_k) {
      const int token = assigned.partition.tokens.first + iteration;
      const int split = params.head_blocks.quotient(block) + token;
      return {token, first_head, heads, split, split};
    } else {
      const int split = params.head_blocks.quotient(block) * params.iteration_count + iteration;
      const int stored = params.stored_splits.remainder(split);
      return {params.stored_splits.quotient(split), first_head, heads, stored + params.cluster.remainder(rank), stored};
    }
  }

  /// A warp collective.
  template <class Keys>
  WINNOW_DEVICE SlotRange get_slots(const Keys& keys, const WorkTile& work, int iteration) const {
    if constexpr (Kind != Schedule::stream_k) return keys.get_slots(team, work.token, work.split);
    const TokenRange& partition = assigned.partition;
    return keys.select_slots(team, work.token, [&](int slot_count) {
      const int first = min(iteration == 0 ? partition.first_slot : 0, slot_count);
      return Interval{
          first, min(iteration + 1 == partition.tokens.count ? partition.end_slot : int32_max, slot_count) - first};
    });
  }

  /// Is called by the producers near the end of a work tile. The teams of a wave start together and would all stall on
  /// memory at once, so this prefetches into L2 the first inputs of the work that is likely to run next on this SM.
  template <class Keys>
  WINNOW_DEVICE void prefetch_next_work(const Keys& keys, int iteration) const {
    const Attention& attention = params.attention;
    const int thread = team.rank() - 32 * compute_warps;
    const int later_teams = team.league_size() - 1 - team.league_rank();
    const bool has_next = iteration + 1 < get_count();
    if (!has_next && later_teams < params.resident_teams) {
      const int bytes = params.prefetch_bytes;
      if (thread == 0 && bytes > 0)
        prefetch_bulk(attention.read_next.data() + std::int64_t{later_teams} * bytes, bytes);
      return;
    }
    const WorkTile next = get_work(has_next ? iteration + 1 : 0, has_next ? 0 : params.resident_teams);
    if (thread < next.heads)
      prefetch_bulk(attention.q.at(next.token, next.first_head + thread), 2 * Params::query_width);
    keys.prefetch_indices(next.token, thread);
  }

  /// Leaves a group's tokens pending unless this thread's accumulators are finite.
  template <int N, int Count>
  WINNOW_DEVICE void check_finite(const WorkTile& work, const Accumulator<N> (&accumulators)[Count]) const {
    float probes[4] = {};
#pragma unroll
    for (int i = 0; i < Count * N / 2; ++i)
      probes[i % 4] = fmaf(accumulators[i / (N / 2)].values[i % (N / 2)], 0, probes[i % 4]);
    if (probes[0] + probes[1] + probes[2] + probes[3] != 0) params.attention.groups.set_pending(work.token);
  }

 private:
  /// The first of a partition's teams also records the splits that start or end a token.
  WINNOW_DEVICE void find_partition(const StreamKTokens& problem) const {
    StreamKScheduler scheduler(problem);
    scheduler.start(team, params.head_blocks.value());
    if (team.lane() > 0) return;
    TokenRange all{};
    for (TokenRange work{}; scheduler.get_next_work(work);) {
      if (all.tokens.count++ == 0) all = work;
      all.end_slot = work.end_slot;
      if (params.head_blocks.remainder(team.league_rank()) > 0) continue;
      const int split = params.head_blocks.quotient(team.league_rank()) + work.tokens.first;
      if (work.first_slot == 0) params.attention.token_splits[work.tokens.first].first = split;
      if (work.end_slot == int32_max) params.attention.token_splits[work.tokens.first].end = split + 1;
    }
    assigned.partition = all;
  }
};

/// Every kernel. `Shared` selects the overload of `run_warp_role`.
template <class Shared, Schedule Kind, class Params>
struct AttentionKernel : Params {
  static constexpr int threads = team_threads;
  static constexpr bool waits_for_primary_kernel = true;

  template <class Team>
  WINNOW_DEVICE void operator()(const Team& team) const {
    auto& shared = *reinterpret_cast<Shared*>(team.scratch());
    const WorkTiles<Team, Kind, Params> tiles{team, *this, shared.assigned};
    if (this->attention.predicate.is_disabled(team) || !tiles.start()) return;
    if (team.rank() == 0) shared.init_barriers();
    Shared::may_multicast&& this->multicasts ? team.cluster_sync_scratch() : team.barrier();
    run_warp_role(team, shared, tiles, make_warp_uniform(team.warp()));
  }
};

}  // namespace winnow::detail::sm90
