// Key sharing. A group of adjacent tokens with few heads attends to the union of their keys as one token with all their
// heads, so each row is loaded once. A mask per key hides it from the heads of the tokens that did not select it.
#pragma once

#include "attention/mla/keys.hpp"
#include "core/arena.hpp"

namespace winnow::detail {

/// A bit of a mask applies to this many consecutive heads of a group.
inline constexpr int heads_per_mask_bit = 8;
/// The limits of the union kernel: its hash table packs an index with a mask, and fits 99 KB of scratch.
inline constexpr int union_index_bits = 24;
inline constexpr int max_union_keys = 11264;

struct SharingPlan {
  int group_tokens = 0;  // 0 turns sharing off.
  int block_heads = 0;   // Of the kernel for the groups.
  /// A union is profitable up to this fraction of its tokens' keys.
  float max_union_fraction = 0;
  int capacity = 0;    // Of a union, a multiple of `slot_granule`.
  int max_groups = 0;  // Of one launch.

  WINNOW_INLINE explicit operator bool() const { return group_tokens > 0; }
};

/// The workspace of key sharing, which the union kernel fills.
struct TokenGroups : SharingPlan {
  std::int32_t* indices = nullptr;     // [group][slot], physical.
  std::uint8_t* masks = nullptr;       // [group][get_mask_offset(slot)]
  std::int32_t* lengths = nullptr;     // By group; 0 if it shares nothing.
  std::int32_t* is_pending = nullptr;  // By token: it must be computed without its group.
  float* sinks = nullptr;              // By head of a group.
  int total_heads = 0;                 // Of all the tokens. The last group may have fewer than the others.

  TokenGroups() = default;
  TokenGroups(Arena& workspace, const SharingPlan& plan)
      : SharingPlan(plan),
        indices(workspace.allocate<std::int32_t>(max_groups * capacity)),
        masks(workspace.allocate<std::uint8_t>(max_groups * capacity)),
        lengths(workspace.allocate<std::int32_t>(max_groups)),
        is_pending(workspace.allocate<std::int32_t>(max_groups * group_tokens)),
        sinks(workspace.allocate<float>(block_heads)) {}

  [[nodiscard]] WINNOW_INLINE std::uint8_t* get_masks(int group) const { return masks + group * capacity; }

  /// The masks of each 64 slots are transposed as an 8 x 8 matrix, so that those of one lane's scores are adjacent.
  WINNOW_INLINE static unsigned get_mask_offset(unsigned slot) { return slot / 64 * 64 + slot % 8 * 8 + slot / 8 % 8; }

  /// A weight of 0 does not cancel a NaN, so a group whose result is not finite is left pending too.
  WINNOW_INLINE void set_pending(int group, bool value = true) const {
    WINNOW_UNROLL_BY(1)
    for (int i = 0; i < group_tokens; ++i) is_pending[group * group_tokens + i] = value ? 1 : 0;
  }
};

}  // namespace winnow::detail
