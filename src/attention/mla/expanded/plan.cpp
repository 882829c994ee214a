#include "attention/mla/expanded/plan.hpp"

#include "attention/dense/sm90/launch.hpp"

namespace winnow::detail {

ExpansionBuffers::ExpansionBuffers(Arena& workspace, const Attention& attention, const ExpansionPlan& plan) {
  constexpr int row_width = specialized_latent + specialized_rotary;
  const std::int64_t sequences = attention.keys.batch.sequences;
  const std::int64_t tokens = attention.tokens;
  const std::int64_t heads = plan.group_heads;
  const std::int64_t head_stride = std::int64_t{plan.key_capacity} * expanded_value_width;
  query_offsets = workspace.allocate<std::uint32_t>(sequences + 1);
  key_offsets = workspace.allocate<std::uint32_t>(sequences + 1);
  query_ranges = workspace.allocate<QueryRange>(tokens / sm90_block_rows + sequences + 1);
  if (!attention.keys.dense) {
    key_bits.row_words = KeyBits::count_words(plan.max_length);
    key_bits.words = workspace.allocate<std::uint32_t>(tokens * key_bits.row_words);
  }
  rows = {workspace.allocate<bfloat16>(std::int64_t{plan.key_capacity} * row_width), {row_width, 1}};
  rotated_q = {workspace.allocate<bfloat16>(tokens * heads * specialized_rotary),
               {heads * specialized_rotary, specialized_rotary, 1}};
  keys = {workspace.allocate<bfloat16>(heads * head_stride), {expanded_value_width, head_stride, 1}};
  values = {workspace.allocate<bfloat16>(heads * head_stride), {expanded_value_width, head_stride, 1}};
}

ExpansionPlan plan_expansion(const Device& device, const Attention& attention, std::int64_t query_width) {
  constexpr int min_mean_tokens = 16;   // Of a sequence. Decoding, also with draft tokens, is never profitable.
  constexpr int max_bit_row = 1 << 15;  // Keys, whose bits a warp collects in scratch.
  const KeySource& keys = attention.keys;
  const int sequences = keys.batch.sequences;
  const std::int64_t tokens = attention.tokens;
  if (query_width != expanded_key_width || !keys.causal || keys.filters || attention.heads == 0 || sequences == 0 ||
      tokens / sequences < min_mean_tokens) {
    return {};
  }
  // Beyond these bounds on the cached prefixes and on a length, absorbed attention does less work.
  const std::int64_t slots = keys.dense ? int32_max : keys.slots;
  const std::int64_t max_keys = tokens + min(4 * tokens, 3 * slots);
  const std::int64_t max_length =
      std::min<std::int64_t>({max_keys, 8 * slots, max_bit_row, keys.cache.table.get_capacity()});
  if (max_length == 0) return {};

  ExpansionPlan plan{static_cast<int>(std::min<std::int64_t>({max_keys, sequences * max_length, 1 << 20})),
                     static_cast<int>(max_length)};
  const std::size_t shared_bytes = Arena::alignment + get_layout_bytes<ExpansionBuffers>(attention, plan);
  plan.group_heads = 1;
  const std::size_t head_bytes = Arena::alignment + get_layout_bytes<ExpansionBuffers>(attention, plan) - shared_bytes;
  if (shared_bytes + head_bytes > max_decode_workspace_bytes) return {};
  // A power of two divides the SMs evenly in the up-projection.
  const auto fitting_heads = static_cast<int>((max_decode_workspace_bytes - shared_bytes) / head_bytes);
  const int head_groups =
      fitting_heads >= attention.heads ? 1 : ceil_div(attention.heads, 1 << find_highest_bit(fitting_heads));
  plan.group_heads = ceil_div(attention.heads, head_groups);
  plan.costs = {static_cast<float>(attention.heads), static_cast<float>(slots), keys.dense || keys.lengths ? 0 : 0.55F,
                static_cast<float>(head_groups), 132.0F / static_cast<float>(device.sm_count)};

  // A call that takes the absorbed route still makes the launches of this one. That is likely if sequences may be long.
  const float margin = keys.cache.table.get_capacity() > max_length ? 4 : 1;
  // The best case is whole prompts: of equal lengths, or as few as possible.
  const auto is_profitable = [&](std::int64_t prompt_count) {
    const auto length = static_cast<int>(tokens / prompt_count);
    return length <= max_length && prompt_count <= sequences &&
           static_cast<float>(prompt_count) * plan.costs.estimate_saving(0, length) >
               margin * plan.costs.estimate_overhead(length);
  };
  return is_profitable(sequences) || is_profitable(ceil_div(tokens, max_length)) ? plan : ExpansionPlan{};
}

}  // namespace winnow::detail
