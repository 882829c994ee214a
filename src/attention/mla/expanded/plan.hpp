// The expanded route of mla_decode. It up-projects the cached rows to a key and a value per head, and runs dense causal
// attention under a bit mask of the indices: 640 FLOPs per query, key and head, where absorbed attention takes 2176.
// The host only bounds the sizes. A kernel chooses the route, since the lengths are in device memory.
#pragma once

#include "attention/dense/plan.hpp"
#include "attention/mla/decode.hpp"

namespace winnow::detail {

/// The times of both routes in microseconds, fitted to an H100.
struct RouteCostModel {
  float heads;
  float slots;
  float padding_cost;  // Of a slot without a key in absorbed attention, relative to one with a key.
  float head_groups;
  float time_scale;  // An H100's SM count over this device's.

  /// Returns the time that the expanded route saves on a sequence with `new_tokens` after `cached` ones.
  [[nodiscard]] WINNOW_INLINE float estimate_saving(int cached, int new_tokens) const {
    const auto prefix = static_cast<float>(cached);
    const auto tokens = static_cast<float>(new_tokens);
    const float unsaturated_tokens = clamp(slots - prefix, 0.0F, tokens);  // They select every earlier key.
    const float selected_keys =
        unsaturated_tokens * (prefix + unsaturated_tokens / 2) + (tokens - unsaturated_tokens) * slots;
    const float padding = padding_cost * (tokens * slots - selected_keys);
    const float absorbed =
        (selected_keys + padding + 128 * tokens) * max(4e-6F * heads, 110e-6F) + 0.9e-3F * heads * tokens;
    const float block_keys = prefix + tokens / 2 + 192;
    const auto padded_tokens = static_cast<float>(round_up<std::int64_t>(new_tokens, KeyBits::tile_keys));
    return time_scale * (absorbed - heads * (0.5e-3F * (prefix + tokens) + 1e-6F * padded_tokens * block_keys));
  }

  /// Returns the time of its further launches, and of their last waves.
  [[nodiscard]] WINNOW_INLINE float estimate_overhead(int longest_sequence) const {
    return 10 + head_groups * (5 + 5e-3F * static_cast<float>(longest_sequence));
  }
};

struct ExpansionPlan {
  int key_capacity = 0;  // Of all the sequences together. 0 turns the route off.
  int max_length = 0;    // Of one sequence.
  int group_heads = 0;   // Are expanded at a time.
  RouteCostModel costs{};

  explicit operator bool() const { return key_capacity > 0; }
};

/// The predicates of the two routes. The expanded one runs first, and may still request the absorbed one.
struct RouteFlags {
  std::uint32_t is_expanded;
  RetryState absorbed;

  WINNOW_INLINE void select_absorbed() {
    Kokkos::atomic_fetch_and(&is_expanded, 0U);
    Kokkos::atomic_fetch_or(&absorbed.is_requested, 1U);
  }
};

struct ExpansionBuffers {
  ExpansionBuffers(Arena& workspace, const Attention& attention, const ExpansionPlan& plan);

  std::uint32_t* query_offsets;  // [sequences + 1]. These two are all 0 if the planning kernel declines.
  std::uint32_t* key_offsets;
  QueryRange* query_ranges;
  KeyBits key_bits;           // Absent without indices.
  Strided<bfloat16, 2> rows;  // [key, C + R], without the cache's scale.
  // These hold one group of heads, as [token or key, head, column].
  Strided<bfloat16, 3> rotated_q;
  Strided<bfloat16, 3> keys;
  Strided<bfloat16, 3> values;
};

/// For a call on the sm90 path, without a fixed split.
ExpansionPlan plan_expansion(const Device& device, const Attention& attention, std::int64_t query_width);

}  // namespace winnow::detail
