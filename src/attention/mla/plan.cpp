// Chooses the MLA kernel, the heads of a team, the split count and key sharing. For sm90 it minimizes a cost model,
// since the head block and the cluster size depend on each other and on the split count.
#include <optional>
#include <utility>

#include "attention/common/planning.hpp"
#include "attention/mla/attention.hpp"
#include "attention/mla/sm90/launch.hpp"

namespace winnow::detail {
namespace {

/// Returns the split count, if the caller's `split` fixes it.
std::optional<int> get_fixed_split_count(const Checks& checks, const KeySource& keys, const Split& split) {
  checks.in_range("split.num_partitions", split.num_partitions, 0, max_partitions);
  checks.in_range("split.split_length", split.split_length, 0, int32_max);
  if (split.split_length == 0) return split.num_partitions > 0 ? std::optional(split.num_partitions) : std::nullopt;
  const int required = max(ceil_div(keys.slots, split.split_length), 1);
  checks.require(split.num_partitions == 0 || split.num_partitions >= required || keys.dense,
                 "split.num_partitions is {}, expected at least {} to cover {} slots with a split_length of {}",
                 split.num_partitions, required, keys.slots, split.split_length);
  if (split.num_partitions > 0) return split.num_partitions;
  checks.require(required <= max_partitions, "split.split_length is {}, which gives {} splits, expected at most {}",
                 split.split_length, required, max_partitions);
  return required;
}

/// Returns whether the lengths in device memory may differ by thousands of slots.
bool lengths_may_vary(const KeySource& keys) { return (keys.dense || keys.lengths) && keys.slots >= 4096; }

/// Returns a launch's time in microseconds, fitted to an H100 and an H200. Only the ranking of plans depends on it.
double estimate_time(const Device& device, const Attention& attention, const AttentionPlan& plan, int tokens) {
  // Inverse bandwidths, since each call evaluates about a hundred plans and division is slow.
  const double memory_us_per_byte = 1 / (0.76 * device.peak_bytes_per_us);
  constexpr double l2_us_per_byte = 1 / 5.5e6;
  constexpr double merge_us_per_byte = 1 / 2.0e6;
  constexpr double sm_us_per_byte = 1 / 43e3;
  const RowLayout& layout = attention.keys.cache.layout;
  const double tile_bytes = slot_granule * row_bytes(layout.format, layout.latent, layout.rotary);
  const int cluster = plan.in_cluster ? plan.split_count : 1;
  const int head_blocks = ceil_div(attention.heads, plan.block_heads);
  const std::int64_t teams = std::int64_t{plan.is_stream_k ? 1 : tokens} * head_blocks * plan.split_count;
  const std::int64_t resident = std::int64_t{device.resident_clusters[cluster]} * cluster;
  const std::int64_t token_tiles = ceil_div(attention.keys.slots, slot_granule);
  const auto tiles = static_cast<double>(
      ceil_div(plan.is_stream_k ? tokens * (token_tiles + stream_k_setup_tiles) : token_tiles, plan.split_count));

  const double heads = plan.block_heads;
  const double start_and_end = 4.2 + 0.036 * heads + (cluster > 1 ? 0.8 + 0.044 * heads : 0);
  const double products = layout.has_block_scales() ? 1.05 + 0.018 * heads : 0.62 + 0.021 * heads;
  const double compute = max(attention.fp8_products ? 0.95 : products, tile_bytes * sm_us_per_byte);
  const double us_per_byte = max(l2_us_per_byte, memory_us_per_byte / head_blocks);
  const auto wave = [&](std::int64_t running) {
    const double load = tile_bytes * static_cast<double>(running) * us_per_byte;
    return start_and_end + tiles * (max(compute, load) + 0.1 * min(compute, load));  // They do not overlap fully.
  };
  const std::int64_t full_waves = teams < resident ? 0 : teams / resident;
  const std::int64_t remainder = teams - full_waves * resident;
  double time = static_cast<double>(full_waves) * wave(resident) + (remainder > 0 ? wave(remainder) : 0);
  if (plan.split_count > cluster) {
    const std::int64_t partials = teams + (plan.is_stream_k ? tokens * head_blocks : 0);
    const double partial_bytes = static_cast<double>(partials) * heads * specialized_latent * sizeof(bfloat16);
    time += (plan.is_stream_k ? 8.5 : 1.65 + 0.075 * plan.split_count) + partial_bytes * merge_us_per_byte;
  }
  return time;
}

class Sm90Planner {
 public:
  Sm90Planner(const Device& device, const Attention& attention)
      : device_(device),
        attention_(attention),
        min_block_heads_(attention.fp8_products ? sm90_max_block_heads : sm90_min_block_heads) {
    while (max_block_heads_ < min(attention.heads, sm90_max_block_heads)) max_block_heads_ *= 2;
  }

  [[nodiscard]] AttentionPlan make_plan(std::optional<int> fixed) const {
    // A fixed split count applies to any batch, for which large clusters would leave many SMs idle.
    if (fixed) {
      return {Path::hopper, max_block_heads_, *fixed, 0,
              *fixed <= device_.portable_cluster && may_cluster(max_block_heads_, *fixed)};
    }
    const int head_blocks = max(ceil_div(attention_.heads, max_block_heads_), 1);
    // With more tokens, the hardware's block scheduler balances the load. With fewer, each token has many SMs anyway.
    const int resident = max(2 * device_.resident_clusters[2] / head_blocks, 1);
    const AttentionPlan stream_k{
        .path = Path::hopper, .block_heads = max_block_heads_, .split_count = resident, .is_stream_k = true};
    const bool may_use_stream_k =
        attention_.tokens >= 4 && attention_.tokens <= min(4 * resident, +max_stream_k_tokens);
    if (may_use_stream_k && lengths_may_vary(attention_.keys)) return stream_k;
    TimedPlan fastest = find_fastest_launch(attention_.tokens);
    // Beyond one wave, a second launch is faster, since it merges only the remainder.
    if (may_use_stream_k && attention_.tokens < resident) {
      const double time = estimate_time(device_, attention_, stream_k, attention_.tokens);
      if (time < fastest.time) fastest = {stream_k, time};
    }
    TimedPlan remainder_plan;
    for (int split_count = 1, planned = 0;
         split_count == 1 || (split_count == 2 && may_cluster(max_block_heads_, split_count)); ++split_count) {
      const int wave_tokens = device_.resident_clusters[split_count] / head_blocks;
      const int remainder = wave_tokens > 0 ? attention_.tokens % wave_tokens : 0;
      if (remainder == 0 || remainder == attention_.tokens) continue;
      if (std::exchange(planned, remainder) != remainder) remainder_plan = find_fastest_launch(remainder);
      TimedPlan two_launches = remainder_plan;
      two_launches.plan.full_waves = {attention_.tokens - remainder, max_block_heads_, split_count};
      two_launches.time +=
          second_kernel_us + estimate_time(device_, attention_,
                                           {Path::hopper, max_block_heads_, split_count, 0, split_count > 1},
                                           two_launches.plan.full_waves.tokens);
      // The margin accounts for what one launch gains from several work tiles per team.
      if (1.04 * two_launches.time < fastest.time) fastest = two_launches;
    }
    return fastest.plan;
  }

 private:
  /// Two large kernels in sequence take this much longer than the sum of their times.
  static constexpr double second_kernel_us = 9;

  struct TimedPlan {
    AttentionPlan plan;
    double time = infinity;
  };

  [[nodiscard]] bool may_cluster(int block_heads, int split_count) const {
    return split_count > 1 && split_count <= max_cluster_splits && device_.resident_clusters[split_count] > 0 &&
           !attention_.fp8_products &&
           !(attention_.has_specialized_widths() &&
             uses_shared_operands(attention_.keys.cache.layout.format, block_heads));
  }

  [[nodiscard]] TimedPlan find_fastest_launch(int tokens) const {
    const int granules = ceil_div(attention_.keys.slots, slot_granule);
    const int max_splits = clamp(granules, 1, device_.sm_count);
    TimedPlan fastest;
    const auto consider = [&](const AttentionPlan& plan) {
      if (const double time = estimate_time(device_, attention_, plan, tokens); time < fastest.time)
        fastest = {plan, time};
    };
    for (int block_heads = max_block_heads_; block_heads >= min_block_heads_; block_heads /= 2) {
      for (int split_count = 1; split_count <= max_splits;
           split_count += split_count < max_cluster_splits ? 1 : split_count) {
        // Beyond a few waves, splits gain little and need a large workspace.
        const std::int64_t teams = std::int64_t{tokens} * ceil_div(attention_.heads, block_heads) * split_count;
        if (split_count > 1 && teams > 8 * std::int64_t{device_.sm_count}) break;
        // One more split cannot be faster unless it shortens the longest.
        if (split_count > 1 && split_count <= max_cluster_splits &&
            ceil_div(granules, split_count) == ceil_div(granules, split_count - 1))
          continue;
        consider({Path::hopper, block_heads, split_count, 0, false});
        if (may_cluster(block_heads, split_count)) consider({Path::hopper, block_heads, split_count, 0, true});
      }
    }
    return fastest;
  }

  const Device& device_;
  const Attention& attention_;
  int min_block_heads_;
  int max_block_heads_ = min_block_heads_;
};

/// Load balancing uses a few teams per SM, which cost little while each has at least 2048 slots.
AttentionPlan plan_portable(const Device& device, const Attention& attention, std::optional<int> fixed) {
  const int slots = attention.keys.slots;
  const int block_heads = get_portable_block_heads(attention.keys.cache.layout, device.is_gpu);
  const int split_count =
      plan_splits({.work_count = std::int64_t{attention.tokens} * ceil_div(attention.heads, block_heads),
                   .resident_teams = device.sm_count * (device.is_gpu && !attention.fits_sm80_kernel() ? 2 : 1),
                   .max_splits = ceil_div(slots, slot_granule),
                   .balancing_teams = lengths_may_vary(attention.keys) && device.sm_count > 1 ? 4 * device.sm_count : 0,
                   .max_balancing_splits = slots / 2048});
  return {Path::portable, block_heads, fixed.value_or(split_count)};
}

/// Plans key sharing for the first `tokens` tokens, which `plan` does not split.
SharingPlan plan_sharing(const Device& device, const Attention& attention, const AttentionPlan& plan, int tokens) {
  const KeySource& keys = attention.keys;
  const bool uses_sm90 = plan.path == Path::hopper;
  const int block_heads = uses_sm90 ? sm90_max_block_heads : plan.block_heads;
  const std::int64_t cache_rows = std::int64_t{keys.cache.table.page_count} * keys.cache.table.page_size.value();
  if (attention.compressed || (uses_sm90 && !attention.has_specialized_widths())) return {};
  if (attention.heads == 0 || attention.heads % heads_per_mask_bit != 0 ||
      attention.heads > block_heads / (uses_sm90 ? 2 : 4) || keys.biases || keys.filters || attention.fp8_products ||
      cache_rows > (keys.batch ? int32_max : 1 << union_index_bits) ||
      (device.is_gpu && !uses_sm90 && attention.fits_sm80_kernel())) {
    return {};
  }
  const int group_tokens = block_heads / attention.heads;
  const int groups = ceil_div(tokens, group_tokens);
  const bool is_overlap_known = keys.has_sequence_lists;
  const int sequence_tokens = keys.batch ? keys.batch.rows / max(keys.batch.sequences, 1) : keys.tokens_per_sequence;
  if (is_overlap_known && sequence_tokens <= 1) return {};
  // On sm90 the two extra launches must cost under 3% where nothing is shared.
  const std::int64_t min_sm_slots = is_overlap_known ? 4096 : 8192;
  const bool is_short = keys.slots < 512 || std::int64_t{tokens} * keys.slots < min_sm_slots * device.sm_count;
  if (groups < device.sm_count / 2 + 1 || (uses_sm90 && is_short)) return {};

  // The time of a tile of keys for one token, relative to that for a group, less a margin for the unions.
  const bool is_fp8 = keys.cache.layout.format != CacheFormat::bf16;
  const double sm90_ratio = attention.heads <= 16 ? (is_fp8 ? 0.53 : 0.66) : (is_fp8 ? 0.62 : 0.78);
  const double tile_ratio = uses_sm90 ? sm90_ratio : 0.58;
  const double wave_ratio =
      1.0 * ceil_div(tokens, device.sm_count) / (group_tokens * ceil_div(groups, device.sm_count));
  const double fraction = tile_ratio * wave_ratio;
  const double union_keys = min(fraction * group_tokens * keys.slots, 1.0 * max_union_keys);
  if (union_keys <= (is_overlap_known ? 1.1 : 1.25) * keys.slots) return {};
  const int capacity = round_up(static_cast<int>(union_keys), slot_granule);
  constexpr int max_total_keys = 16 << 20;  // 80 MiB of workspace.
  const int max_groups = max(max_total_keys / capacity / device.sm_count, 1) * device.sm_count;
  return {group_tokens, block_heads, static_cast<float>(fraction), capacity, min(groups, max_groups)};
}

/// With bfloat16 rows a tile takes 1.6 microseconds in the shared-operand kernel, and 1.8 in that for 32 heads, whose
/// start and end are 1.7 shorter. So long splits take the former, although they fill only half of its heads.
void widen_head_block(const Attention& attention, int split_count, int& block_heads) {
  if (attention.keys.cache.layout.format == CacheFormat::bf16 && block_heads == 32 && attention.heads <= 32 &&
      split_count == 1 && attention.keys.slots > 8 * slot_granule) {
    block_heads = sm90_max_block_heads;
  }
}

}  // namespace

AttentionPlan plan_attention(const Checks& checks, const Device& device, const Attention& attention, Path path,
                             const Split& split) {
  const std::optional<int> fixed = get_fixed_split_count(checks, attention.keys, split);
  const bool uses_sm90 = selects_sm90(checks, path, find_mla_sm90_reason(device, attention));
  AttentionPlan plan =
      uses_sm90 ? Sm90Planner(device, attention).make_plan(fixed) : plan_portable(device, attention, fixed);
  plan.split_length = split.split_length;
  const AttentionPlan::FullWaves first_launch = plan.get_first_launch(attention.tokens);
  if (!fixed && !plan.is_stream_k && first_launch.split_count == 1 && first_launch.block_heads >= attention.heads) {
    plan.sharing = plan_sharing(device, attention, plan, first_launch.tokens);
    if (plan.sharing) plan.full_waves = first_launch;
  }
  if (uses_sm90 && !fixed && !plan.sharing && attention.has_specialized_widths()) {
    widen_head_block(attention, plan.split_count, plan.block_heads);
    widen_head_block(attention, plan.full_waves.split_count, plan.full_waves.block_heads);
  }
  if (!uses_sm90 && device.is_gpu) {
    const std::size_t bytes = get_portable_scratch_bytes(attention);
    checks.require(bytes <= device.max_scratch_bytes,
                   "rows of {} values need {} bytes of shared memory, and this device has {}",
                   attention.get_row_width(), bytes, device.max_scratch_bytes);
  }
  const std::int64_t rows = std::int64_t{attention.tokens - plan.full_waves.tokens} * attention.heads;
  checks.in_range("tokens x heads x splits", min<std::int64_t>(rows, 1LL << 40) * plan.split_count, 0, int32_max);
  return plan;
}

void plan_row_conversion(const Device& device, const Attention& attention, const Split& split, AttentionPlan& plan) {
  const KeySource& keys = attention.keys;
  const AttentionPlan::FullWaves first_launch = plan.get_first_launch(attention.tokens);
  if (plan.path != Path::hopper || !attention.has_specialized_widths() ||
      keys.cache.layout.format == CacheFormat::bf16 || attention.fp8_products || split.num_partitions > 0 ||
      split.split_length > 0 || plan.is_stream_k || first_launch.split_count > 1 ||
      first_launch.block_heads < sm90_max_block_heads || keys.batch.sequences > ConvertedRows::max_sequences) {
    return;
  }
  // In microseconds on an H100. Half of the saving is a margin for padding and for conversions that fail.
  const double saving_per_tile = (keys.cache.layout.format == CacheFormat::fp8_scaled ? 0.2 : 0.08) / 2;
  constexpr double launch_time = 8;
  constexpr double time_per_row = 7e-4;
  const int head_blocks = ceil_div(attention.heads, sm90_max_block_heads);
  const double tiles = 1.0 * first_launch.tokens * head_blocks * ceil_div(keys.slots, slot_granule);
  const double profitable_rows = (tiles / device.sm_count * saving_per_tile - launch_time) / time_per_row;
  // With one head block, rows that do not fit in L2 would make the kernel memory-bound.
  const double max_rows = min(head_blocks, 2) * double{40 << 20} / ConvertedRows::row_bytes;
  const PageTable& table = keys.cache.table;
  const auto max_pages = static_cast<int>(clamp(profitable_rows, 0.0, max_rows)) / table.page_size.value();
  const std::int64_t pages = keys.batch ? std::int64_t{keys.batch.sequences} * table.width : table.page_count;
  // The lengths of a batch are in device memory, and may need far fewer pages than its table has entries.
  if (keys.batch ? pages > ConvertedRows::max_table_entries : pages > max_pages) return;
  plan.converted_pages = static_cast<int>(min<std::int64_t>(pages, max_pages));
  if (plan.converted_pages > 0) plan.full_waves = first_launch;
}

}  // namespace winnow::detail
