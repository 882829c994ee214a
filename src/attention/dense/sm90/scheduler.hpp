// The scheduler warp: takes blocks, iterates over their unmasked tiles and enqueues work items, a few tiles ahead.
#pragma once

#include <utility>

#include "attention/dense/sm90/shared.hpp"
#include "attention/masks/tile_iteration.hpp"

namespace winnow::detail::sm90::masked {

template <class Scratch, class Team>
class SchedulerWarp {
  static constexpr int tile_keys = Scratch::tile_keys;

 public:
  WINNOW_DEVICE SchedulerWarp(const Team& team, const Params& params, Scratch& shared)
      : team_(team), params_(params), shared_(shared) {}

  WINNOW_DEVICE void run() {
    const bool is_disabled = Scratch::is_expanded && make_warp_uniform(params_.attention.predicate.is_disabled(team_));
    for (unsigned index = team_.league_rank(); !is_disabled && index < params_.blocking.get_block_count();
         index = get_next_block(index)) {
      const QueryBlock block = params_.blocking.get_block(params_.attention, index, params_.cluster);
      if (block.tokens == 0) continue;
      if (params_.query_stages == 1 && item_index_ > 0) prefetch_queries(block);
      enqueue_block(block);
    }
    enqueue({}, {}, WorkItem::first | WorkItem::end);
  }

 private:
  /// A range is pending until it is known whether it is the last. A block without tiles gets one past its keys.
  WINNOW_DEVICE void enqueue_block(const QueryBlock& block) {
    TileRange pending{block.key_count, 0, MaskStrategy::out_of_bounds};
    int flags = WorkItem::first;
    bool has_pending = false;
    const auto visit_range = [&](TileRange range) {
      if (has_pending) enqueue(block, pending, std::exchange(flags, 0));
      pending = range;
      has_pending = true;
    };
    for_each_tile_range<block_rows, tile_keys>(team_, params_.attention.mask, block, block.split,
                                               params_.blocking.split_count, params_.default_strategy, visit_range);
    enqueue(block, pending, flags | WorkItem::last);
  }

  /// With one query stage, the queries can be loaded only just before they are needed.
  WINNOW_DEVICE void prefetch_queries(const QueryBlock& block) const {
    if (!elect_one()) return;
    for_each_key_box<Scratch>(params_.queries, params_.query_tail, get_query_origin(block),
                              [](const TensorMap& map, int /*i*/, TileOrigin at) { map.prefetch(at); });
  }

  /// A multicast cluster's blocks take equally long, and are assigned round-robin. Others come from an atomic counter:
  /// every block is followed by one increment, so the last of those wraps the counter to 0.
  WINNOW_DEVICE unsigned get_next_block(unsigned index) const {
    // Taking the next block late balances the load.
    constexpr unsigned max_lead_tiles = 4;
    while (make_warp_uniform(team_.lane() == 0 && tile_count_ - shared_.update_progress() > max_lead_tiles))
      __nanosleep(500);
    team_.wait_for_primary_kernel();
    if (params_.cluster == 1) {
      index = team_.shuffle(
          team_.lane() == 0 ? atomicInc(params_.block_counter, params_.blocking.get_block_count() - 1) : 0, 0);
    }
    return index + team_.league_size();
  }

  WINNOW_DEVICE void enqueue(const QueryBlock& block, TileRange range, int flags) {
    WorkItem item{{}, range.column, flags | static_cast<int>(range.strategy), range.extra_tiles, block};
    if (params_.has_only_window && range.strategy != MaskStrategy::none) {
      item.bounds = get_mask_bounds(block, range.column);
      item.flags = flags | (item.bounds.first + block.tokens > 1 ? WorkItem::masks_start : 0) |
                   (min(item.bounds.last, item.bounds.key_count) < tile_keys ? WorkItem::masks_end : 0);
    }
    Mbarrier& full_barrier = shared_.item_pipeline.producer_acquire(item_index_);
    if (team_.lane() == 0) {
      shared_.get_item(item_index_) = item;
      full_barrier.arrive();
    }
    __syncwarp();
    ++item_index_;
    tile_count_ += 1 + range.extra_tiles;
  }

  WINNOW_DEVICE MaskBounds get_mask_bounds(const QueryBlock& block, int column) const {
    const int window = params_.attention.mask.ranges[0].window;
    if (window == 0) return {-block_rows, tile_keys, block.key_count - column};
    const int last = block.position + 1 - column;
    const auto first = max<std::int64_t>(std::int64_t{last} - window, -block_rows);
    return {static_cast<int>(first), last, block.key_count - column};
  }

  const Team& team_;
  const Params& params_;
  Scratch& shared_;
  unsigned item_index_ = 0;
  unsigned tile_count_ = 0;
};

}  // namespace winnow::detail::sm90::masked
