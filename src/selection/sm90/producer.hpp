// The producers of the sm90 scoring kernel, which load keys and scales by TMA or by `cp.async`.
#pragma once

#include "selection/sm90/key_copies.hpp"

namespace winnow::detail::sm90::scoring {

/// One warp. Each lane looks up the page of one box, and issues its copy when the box's stage is free.
template <class Shape>
class TmaProducer {
 public:
  WINNOW_DEVICE TmaProducer(const Parameters& params, Shared<Shape>& shared, int lane)
      : params_(params), keys_(params.scoring.keys), shared_(shared), lane_offset_(lane << params.box_shift) {}

  /// Commits the first loads, which the consumers make themselves.
  WINNOW_DEVICE void skip_loads(int count) {
    shared_.pipeline.producer_commit_if(lane_offset_ >> params_.box_shift, lane_offset_ < count << params_.box_shift);
    loads_ = count;
  }

  WINNOW_DEVICE void load_keys(const ScoreBlock& block) {
    const int warp_keys = 32 << params_.box_shift;
    const int end = block.get_end_key(stage_keys);
    const auto find_page = [&](int key) { return key < end ? keys_.find_page(block.sequence, key) : -1; };
    int next_page = find_page(block.first_tile * stage_keys + lane_offset_);
    for (int first = block.first_tile * stage_keys; first < end; first += warp_keys) {
      const int key = first + lane_offset_;
      const int page = next_page;
      next_page = find_page(key + warp_keys);
#pragma unroll 1
      for (int tile = 0; tile * stage_keys < min(warp_keys, end - first); ++tile) {
        load_stage(lane_offset_ / stage_keys == tile && key < end, page, keys_.get_slot(key));
      }
      if (key < end && page < 0) report_unmapped(params_.scoring, block, key);
    }
  }

 private:
  WINNOW_DEVICE void load_stage(bool has_box, int page, int slot) {
    // Keys that few tokens read would only evict the scores from L2.
    constexpr CachePolicy policy = Shape::shares_tiles ? CachePolicy::normal : CachePolicy::evict_first;
    const int box_keys = 1 << params_.box_shift;
    const int row = lane_offset_ % stage_keys;
    float* scales = &shared_.scales[loads_ % stages][row];
    Mbarrier& barrier = shared_.pipeline.producer_acquire(loads_);
    if (has_box && page < 0) {
#pragma unroll 1
      for (int i = 0; i < box_keys; ++i) scales[i] = not_a_number;
      fence_proxy_async();
    }
    const bool copies = has_box && page >= 0;
    const int boxes = __popc(__ballot_sync(~0U, copies));
    __syncwarp();
    if (lane_offset_ == 0) barrier.arrive_expect_bytes(boxes * box_keys * (key_width + sizeof(float)));
    __syncwarp();
    if (copies) {
      params_.codes.template copy<policy>(shared_.keys[loads_ % stages].bytes + row * key_width, {page, slot, 0, 0},
                                          barrier);
      barrier.copy<policy>(scales, keys_.scales.at(page, slot), box_keys * sizeof(float));
    }
    ++loads_;
  }

  const Parameters& params_;
  const IndexKeys& keys_;
  Shared<Shape>& shared_;
  int lane_offset_;  // Of this lane's box, in keys.
  unsigned loads_ = 0;
};

/// For pages that TMA boxes do not support. Each producer thread looks up one key of a stage.
template <class Shape>
class CpAsyncProducer {
 public:
  static constexpr int arrivals = 2 * stage_keys;

  WINNOW_DEVICE CpAsyncProducer(const Scoring& scoring, Shared<Shape>& shared, int warp, int lane)
      : scoring_(scoring), keys_(scoring.keys), shared_(shared), warp_(warp), lane_(lane) {}

  WINNOW_DEVICE void load_keys(const ScoreBlock& block) {
    constexpr int lookahead = 4 * stage_keys;
    const int end = block.get_end_key(stage_keys);
#pragma unroll 1
    for (int tile = block.first_tile; tile < block.end_tile; ++tile) {
      const int key = tile * stage_keys + 32 * warp_ + lane_;
      if (key + lookahead < end)
        prefetch(keys_.codes.table.entries.at(block.sequence, keys_.codes.table.page_size.quotient(key + lookahead)));
      const int page = key < end ? keys_.find_page(block.sequence, key) : -1;
      Mbarrier& barrier = shared_.pipeline.producer_acquire(loads_);
      KeyCopies(keys_, page, key).start(shared_, loads_++ % stages, 32 * warp_, lane_);
      barrier.arrive_after_copies();
      barrier.arrive();
      if (key < end && page < 0) report_unmapped(scoring_, block, key);
    }
  }

 private:
  const Scoring& scoring_;
  const IndexKeys& keys_;
  Shared<Shape>& shared_;
  int warp_;
  int lane_;
  unsigned loads_ = 0;
};

}  // namespace winnow::detail::sm90::scoring
