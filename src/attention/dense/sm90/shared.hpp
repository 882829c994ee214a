// The parameters and shared memory of the sm90 kernel.
#pragma once

#include "arch/sm90/pipeline.hpp"
#include "arch/sm90/tensor_map.hpp"
#include "arch/sm90/wgmma.hpp"
#include "attention/common/tile_softmax.hpp"
#include "attention/dense/sm90/launch.hpp"
#include "attention/dense/sm90/work_item.hpp"

namespace winnow::detail::sm90::masked {

inline constexpr int block_rows = sm90_block_rows;
inline constexpr int group_rows = 64;  // Of one warpgroup.
inline constexpr int consumer_warps = 8;
inline constexpr int producer_warps = 3;

/// How a stored mask's values reach the scores. A 16-bit tensor passes through shared memory.
enum class BiasPath : std::uint8_t { direct, consumer_staged, tma };

struct Params {
  TensorMap queries;
  TensorMap keys;
  TensorMap values;
  TensorMap bias{};
  TensorMap output{};
  TensorMap query_tail{};  // The last 64 columns, for the expanded widths.
  TensorMap key_tail{};
  MaskedAttention attention;
  Blocking blocking;
  ScoreUnit unit;
  std::uint32_t* block_counter;  // Is 0 before and after the kernel.
  int cluster;                   // 2 if adjacent blocks visit the same tiles, and multicast them.
  int query_stages = 1;
  BiasPath bias_path = BiasPath::direct;
  MaskStrategy default_strategy = MaskStrategy::none;  // Of a work item's tiles after the first.
  bool stores_by_tma = false;
  bool has_only_window = false;        // A window, causal or null mask, and lengths.
  bool scheduler_reads_memory = true;  // Finding a block's tiles reads global memory.
  std::uint32_t zero = 0;              // Opaque to the compiler.

  /// Returns the state of the query pipeline, which uses `query_stages` of its stages, for a team's block `n`.
  WINNOW_DEVICE PipelineState<2> get_query_state(unsigned n) const {
    return {n & (query_stages - 1), n >> (query_stages - 1)};
  }
};

template <int Width, int ValueWidth>
struct Shared {
  static constexpr int width = Width;
  static constexpr int value_width = ValueWidth;
  /// The expanded widths have tiles of 128 keys, which leave no shared memory for a second Q or for a bias.
  static constexpr bool is_expanded = Width == expanded_key_width && ValueWidth == expanded_value_width;
  static constexpr int tile_keys = ValueWidth <= 128 ? 128 : 64;
  static constexpr int column_blocks = Width / 64;
  static constexpr int stages = 2;
  static constexpr int queued_items = 8;
  static constexpr bool fits_two_queries = Width < 256 && !is_expanded;
  static constexpr int bias_blocks = is_expanded ? 0 : tile_keys / 64;
  using BiasTile = SwizzledTile<group_rows>[tile_keys / 64];

  /// The first Q, and after it a second Q or a bias tile for each warpgroup.
  SwizzledTile<block_rows> queries[column_blocks + max(fits_two_queries ? column_blocks : 0, +bias_blocks)];
  SwizzledTile<16> output_staging[consumer_warps][Width == 64 || !fits_two_queries ? 1 : 2];
  SwizzledTile<tile_keys> keys[stages][column_blocks];
  SwizzledTile<tile_keys> values[stages][ValueWidth / 64];
  WorkItem items[queued_items];

  Pipeline<queued_items> item_pipeline;
  Pipeline<stages> key_pipeline;
  Pipeline<stages> value_pipeline;
  Pipeline<2> query_pipeline;
  Pipeline<1> bias_pipelines[2];  // By warpgroup.
  Mbarrier zero_fill_barrier;     // For a tile with keys masked for all queries.
  unsigned started_tiles;

  WINNOW_DEVICE void init_barriers(int cluster) {
    item_pipeline.init(32 * (consumer_warps + producer_warps));
    key_pipeline.init(consumer_warps * cluster);
    value_pipeline.init(consumer_warps * cluster);
    query_pipeline.init(consumer_warps);
    for (Pipeline<1>& pipeline : bias_pipelines) pipeline.init(consumer_warps / 2);
    zero_fill_barrier.init(1);
    started_tiles = 0;
    cuda::ptx::fence_mbarrier_init(cuda::ptx::sem_release, cuda::ptx::scope_cluster);
  }

  WINNOW_DEVICE SwizzledTile<block_rows>* get_queries(int buffer) { return queries + buffer * column_blocks; }
  WINNOW_DEVICE BiasTile& get_bias(int group) { return reinterpret_cast<BiasTile*>(get_queries(1))[group]; }
  WINNOW_DEVICE WorkItem& get_item(unsigned n) { return items[n % queued_items]; }

  WINNOW_DEVICE const WorkItem& wait_for_item(unsigned n) {
    item_pipeline.consumer_wait(n);
    return get_item(n);
  }

  /// Raises the count of started tile loads to at least `tile`, and returns its previous value.
  WINNOW_DEVICE unsigned update_progress(unsigned tile = 0) { return atomicMax(&started_tiles, tile); }
};

/// Calls `visit(i, origin)` for `Count` TMA boxes of 64 columns each.
template <int Count, class Visit>
WINNOW_DEVICE void for_each_box(TileOrigin origin, const Visit& visit) {
#pragma unroll
  for (int i = 0; i < Count; ++i, origin.column += 64) visit(i, origin);
}

/// Calls `visit(map, i, origin)` for each box of a query or key row, whose last box may come from `tail`.
template <class Scratch, class Visit>
WINNOW_DEVICE void for_each_key_box(const TensorMap& map, const TensorMap& tail, TileOrigin origin,
                                    const Visit& visit) {
  constexpr int count = Scratch::column_blocks - (Scratch::is_expanded ? 1 : 0);
  for_each_box<count>(origin, [&](int i, TileOrigin at) { visit(map, i, at); });
  if constexpr (Scratch::is_expanded) visit(tail, count, origin);
}

}  // namespace winnow::detail::sm90::masked
