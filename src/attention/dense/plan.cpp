// Chooses the kernel of masked attention, the shape and order of its blocks, and whether to build a tile map.
#include "attention/dense/plan.hpp"

#include <winnow/mla.hpp>

#include "attention/common/planning.hpp"
#include "attention/dense/sm90/launch.hpp"
#include "attention/masks/tile_classification.hpp"

namespace winnow::detail {
namespace {

constexpr int min_split_keys = 256;
/// The keys and values of one swizzle group. An H100's L2 holds about 25 MB of data that every SM reads.
constexpr std::int64_t swizzle_bytes = 16 << 20;

const char* find_masked_sm90_reason([[maybe_unused]] const MaskedAttention& attention, const Device& device) {
#ifdef WINNOW_HOPPER
  if (device.runs_sm90) return get_sm90_unsupported_reason(attention);
#endif
  return device.is_gpu ? "a build for compute capability 9.0, and such a device" : "a CUDA context";
}

/// The lengths are on the device, so a ragged batch is planned as if its sequences were equal.
struct TypicalSequence {
  int queries;
  int key_count;

  explicit TypicalSequence(const Sequences& all)
      : queries(ceil_div(all.tokens, all.is_ragged() ? max(all.count, 1) : 1)),
        key_count(ceil_div(all.key_count, all.is_ragged() ? max(all.count, 1) : 1)) {}
};

/// Returns the split count. Decoding sequences that may differ in length get several work tiles per team.
int plan_masked_splits(const MaskedAttention& attention, const Blocking& blocking, int resident_teams) {
  const Sequences& all = attention.sequences;
  const TypicalSequence typical(all);
  const double blocks =
      1.0 * all.count * ceil_div(typical.queries, blocking.block_tokens) * attention.key_heads * blocking.group_blocks;
  const int window = attention.mask.sliding_window_size();
  const bool lengths_vary = (all.is_ragged() || all.key_lengths) && all.count > 1 && resident_teams > 1;
  return plan_splits(
      {.work_count = static_cast<std::int64_t>(min(blocks, 0x1p40)),
       .resident_teams = resident_teams,
       .max_splits = (window > 0 ? min(typical.key_count, window) : typical.key_count) / min_split_keys,
       .balancing_teams = lengths_vary && typical.queries <= blocking.block_tokens ? 8 * resident_teams : 0});
}

/// A tile map is profitable if attention would read the tensor more than once, and there is more than one tile to skip.
bool is_tile_map_profitable(const MaskedAttention& attention) {
  const StoredMask& stored = attention.mask.stored;
  const bool shared = stored.heads < attention.heads || stored.batches < attention.sequences.count ||
                      (stored.stored_rows == 1 && attention.sequences.tokens > map_tile);
  return stored.is_tensor() && stored.tiles == nullptr && shared && stored.columns > 2 * map_tile;
}

/// A per-head mask tensor streams through L2, and would evict keys before their next block. If no tile is skipped, all
/// blocks take equally long, so running one KV head at a time costs nothing.
std::int64_t get_swizzle_kv_heads(const MaskedAttention& attention, const Device& device) {
  const StoredMask& stored = attention.mask.stored;
  const bool streams =
      stored.is_tensor() && stored.heads > 1 && stored.tiles == nullptr && !is_tile_map_profitable(attention);
  if (!device.is_gpu || (streams && attention.mask.ranges_are(0))) return 1;
  const int key_width = attention.key_tail ? expanded_value_width : attention.width;  // All heads share the tail.
  const std::int64_t key_head_bytes =
      std::int64_t{2} * attention.sequences.key_count * (key_width + attention.value_width);
  return max<std::int64_t>(swizzle_bytes / max<std::int64_t>(key_head_bytes, 1), 1);
}

}  // namespace

Blocking plan_blocking(const Checks& checks, const Device& device, const MaskedAttention& attention, bool uses_sm90,
                       int split_count) {
  const Sequences& all = attention.sequences;
  const TypicalSequence typical(all);
  const int group = attention.heads / attention.key_heads;
  Blocking blocking{.block_tokens = uses_sm90 ? sm90_block_rows : get_portable_block_rows(device)};
  while (1 << blocking.head_shift < group && blocking.block_tokens / 2 >= max(typical.queries, 1)) {
    ++blocking.head_shift;
    blocking.block_tokens /= 2;
  }
  blocking.group_blocks = ceil_div(group, 1 << blocking.head_shift);
  blocking.query_blocks = all.is_ragged() ? all.tokens / blocking.block_tokens + all.count + 1
                                          : ceil_div(all.tokens, blocking.block_tokens);
  const int teams = device.sm_count * (device.is_gpu && !uses_sm90 ? 2 : 1);
  blocking.split_count = split_count > 0 ? split_count : plan_masked_splits(attention, blocking, teams);

  const std::int64_t kv_head_splits = std::int64_t{blocking.group_blocks} * blocking.split_count;
  const std::int64_t head_splits = min<std::int64_t>(kv_head_splits * attention.key_heads, 1 << 30) * all.batch_count;
  checks.in_range("blocks of queries x splits",
                  min<std::int64_t>(head_splits, 1LL << 31) * max(blocking.query_blocks, 1), 0, 1 << 30);
  if (blocking.split_count > 1) {
    const std::int64_t tokens = std::int64_t{all.batch_count} * all.tokens;
    checks.in_range("tokens x heads", min<std::int64_t>(tokens, 1LL << 40) * attention.heads, 0, int32_max);
  }
  blocking.head_splits = static_cast<int>(head_splits);
  blocking.swizzle_size = static_cast<int>(
      max<std::int64_t>(min(get_swizzle_kv_heads(attention, device) * kv_head_splits, head_splits), 1));
  return blocking;
}

MaskedPlan plan_masked(const Checks& checks, const Device& device, const MaskedAttention& attention, Path path,
                       int split_count) {
  checks.in_range("num_partitions", split_count, 0, max_partitions);
  const bool uses_sm90 = selects_sm90(checks, path, find_masked_sm90_reason(attention, device));
  const Blocking blocking = plan_blocking(checks, device, attention, uses_sm90, split_count);
  const bool builds_map = is_tile_map_profitable(attention);
  if (builds_map) check_tile_count(checks, attention.mask.stored);
  return {uses_sm90 ? Path::hopper : Path::portable, blocking, builds_map};
}

}  // namespace winnow::detail
