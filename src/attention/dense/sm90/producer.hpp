// The three producer warps, which issue the TMA loads of each work item.
#pragma once

#include <utility>

#include "attention/dense/sm90/shared.hpp"
#include "primitives/async_copy.hpp"

namespace winnow::detail::sm90::masked {

template <class Scratch, class Team>
class Producer {
  static constexpr int tile_keys = Scratch::tile_keys;

 public:
  WINNOW_DEVICE Producer(const Team& team, const Params& params, Scratch& shared)
      : team_(team), params_(params), shared_(shared) {}

  WINNOW_DEVICE void load_queries_and_keys() {
    unsigned block_index = 0;
    for_each_item([&](const WorkItem& item) {
      bool needs_queries = (make_warp_uniform(item.flags) & WorkItem::first) != 0;
      for_each_tile(item, [&](TileOrigin origin) {
        Mbarrier& full_barrier = shared_.key_pipeline.producer_acquire(tile_index_);
        copy_tile<true>(shared_.keys[tile_index_ % Scratch::stages], origin, full_barrier);
        if (elect_one()) shared_.update_progress(tile_index_);
        if (std::exchange(needs_queries, false)) copy_queries(item.block, block_index++);
      });
    });
    shared_.key_pipeline.producer_acquire(tile_index_).arrive_if(is_leader());
  }

  /// A tile's P V runs one iteration after its Q K^T, so the first iteration has no values.
  WINNOW_DEVICE void load_values() {
    unsigned zero_fill_phase = 0;
    shared_.value_pipeline.producer_acquire(tile_index_++).arrive_if(is_leader());
    for_each_item([&](const WorkItem& item) {
      const int end = make_warp_uniform(item.block.first_key + item.block.key_count);
      const int begin = make_warp_uniform(item.block.first_key + item.block.first_visible_key);
      for_each_tile(item, [&](TileOrigin origin) {
        auto& tile = shared_.values[tile_index_ % Scratch::stages];
        Mbarrier& full_barrier = shared_.value_pipeline.producer_acquire(tile_index_);
        // 0 * NaN is NaN, so rows that are masked for every query are zero-filled. TMA does that past the tensor's end.
        const int end_row = end - origin.token;
        const int first_row = begin - origin.token;
        if (first_row <= 0 && (end_row >= tile_keys || end == params_.attention.sequences.key_count)) {
          return copy_tile<false>(tile, origin, full_barrier);
        }
        copy_tile<false>(tile, origin, shared_.zero_fill_barrier);
        shared_.zero_fill_barrier.wait(zero_fill_phase++);
#pragma unroll 1
        for (int chunk = (first_row > 0 ? 0 : 8 * end_row) + team_.lane(); chunk < 8 * tile_keys; chunk += 32) {
          if (chunk / 8 >= first_row && chunk / 8 < end_row) continue;
          for (auto& block : tile) reinterpret_cast<Fragment*>(block.bytes)[chunk] = {};
        }
        fence_proxy_async();
        __syncwarp();
        full_barrier.arrive_if(is_leader());
      });
    });
  }

  WINNOW_DEVICE void load_bias() {
    if (Scratch::is_expanded || params_.bias_path != BiasPath::tma) return prefetch_bias();
    for_each_item([&](const WorkItem& item) {
      if (!make_warp_uniform(WorkItem::has(item.flags, MaskStrategy::computed))) return;
      const QueryBlock& block = item.block;
      const auto row = static_cast<int>(params_.attention.mask.stored.row_of(block.sequence, block.position));
      TileOrigin origin{make_warp_uniform(block.sequence), make_warp_uniform(row), make_warp_uniform(block.first_head),
                        make_warp_uniform(item.column)};
      const int extra_tiles =
          params_.default_strategy == MaskStrategy::computed ? make_warp_uniform(item.extra_tiles) : 0;
      for (int i = 0; i <= extra_tiles; ++i, ++tile_index_, origin.column += tile_keys) {
        copy_bias(0, origin);
        copy_bias(1, origin);
      }
    });
  }

 private:
  WINNOW_DEVICE bool is_leader() const { return team_.lane() == 0; }

  /// The consumers read such a tensor themselves. Each tile of it is prefetched into L2 when the tile's keys are
  /// loaded.
  WINNOW_DEVICE void prefetch_bias() {
    const StoredMask& stored = params_.attention.mask.stored;
    for_each_item([&](const WorkItem& item) {
      const unsigned tile = std::exchange(tile_index_, tile_index_ + 1 + make_warp_uniform(item.extra_tiles));
      if (!stored.is_tensor() || !make_warp_uniform(WorkItem::has(item.flags, MaskStrategy::computed))) return;
      while (make_warp_uniform(is_leader() && shared_.update_progress() < tile)) __nanosleep(200);
      const QueryBlock& block = item.block;
      const int element_bytes = stored.with_element([](auto element) { return int{sizeof(element)}; });
#pragma unroll 1
      for (int row = team_.lane(); row < block_rows; row += 32) {
        const auto [token, head] = params_.blocking.get_row(row);
        const MaskSegment segment =
            stored.segment({block.sequence, block.first_head + head, block.position + token, item.column});
        const int bytes =
            token < block.tokens && head < block.heads ? min(segment.count, +tile_keys) * element_bytes : 0;
#pragma unroll 1
        for (int byte = 0; bytes > 0 && byte < bytes + 63; byte += 64) {
          prefetch(static_cast<const std::uint8_t*>(segment.data) + min(byte, bytes - 1));
        }
      }
    });
  }

  template <class Visit>
  WINNOW_DEVICE void for_each_item(const Visit& visit) const {
    for (unsigned n = 0;; ++n) {
      const WorkItem& item = shared_.wait_for_item(n);
      if ((make_warp_uniform(item.flags) & WorkItem::end) != 0) return;
      visit(item);
      shared_.item_pipeline.consumer_release(n);
    }
  }

  template <class Visit>
  WINNOW_DEVICE void for_each_tile(const WorkItem& item, const Visit& visit) {
    TileOrigin origin = get_key_origin(item.block, item.column);
    origin = {make_warp_uniform(origin.batch_index), make_warp_uniform(origin.token), make_warp_uniform(origin.head),
              0};
    for (const unsigned end = tile_index_ + 1 + make_warp_uniform(item.extra_tiles); tile_index_ != end;
         ++tile_index_) {
      visit(origin);
      origin.token += tile_keys;
    }
  }

  WINNOW_DEVICE void copy_queries(const QueryBlock& block, unsigned n) const {
    Mbarrier& full_barrier = shared_.query_pipeline.producer_acquire(params_.get_query_state(n));
    if (!elect_one()) return;
    full_barrier.arrive_expect_bytes(Scratch::column_blocks * sizeof(SwizzledTile<block_rows>));
    SwizzledTile<block_rows>* queries = shared_.get_queries(params_.get_query_state(n).stage);
    for_each_key_box<Scratch>(params_.queries, params_.query_tail, get_query_origin(block),
                              [&](const TensorMap& map, int i, TileOrigin at) {
                                map.copy<CachePolicy::evict_first>(queries + i, at, full_barrier);
                              });
  }

  /// Each team of a multicast cluster loads half of the rows for both.
  template <bool IsKey, int Boxes>
  WINNOW_DEVICE void copy_tile(SwizzledTile<tile_keys> (&tile)[Boxes], TileOrigin origin,
                               Mbarrier& full_barrier) const {
    if (!elect_one()) return;
    full_barrier.arrive_expect_bytes(sizeof(tile));
    const auto copy_boxes = [&](const auto& copy) {
      if constexpr (IsKey) {
        for_each_key_box<Scratch>(params_.keys, params_.key_tail, origin, copy);
      } else {
        for_each_box<Boxes>(origin, [&](int i, TileOrigin at) { copy(params_.values, i, at); });
      }
    };
    if (params_.cluster == 1) {
      return copy_boxes([&](const TensorMap& map, int i, TileOrigin at) { map.copy(&tile[i], at, full_barrier); });
    }
    const int row = team_.cluster_rank() * tile_keys / 2;
    origin.token += row;
    copy_boxes(
        [&](const TensorMap& map, int i, TileOrigin at) { map.copy_multicast(tile[i].at(row, 0), at, full_barrier); });
  }

  WINNOW_DEVICE void copy_bias(int group, TileOrigin origin) const {
    Mbarrier& full_barrier = shared_.bias_pipelines[group].producer_acquire(tile_index_);
    if (!elect_one()) return;
    full_barrier.arrive_expect_bytes(sizeof(typename Scratch::BiasTile));
    origin.token += group * group_rows;
    for_each_box<tile_keys / 64>(origin, [&](int i, TileOrigin at) {
      params_.bias.template copy<CachePolicy::evict_first>(&shared_.get_bias(group)[i], at, full_barrier);
    });
  }

  const Team& team_;
  const Params& params_;
  Scratch& shared_;
  unsigned tile_index_ = 0;  // Tiles that this warp has loaded.
};

}  // namespace winnow::detail::sm90::masked
