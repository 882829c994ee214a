#pragma once

#include "support/generate.hpp"

namespace winnow::perf {

/// Distinct random positions for each token, as physical indices if there is a page table.
struct RandomIndices {
  std::uint64_t seed;
  int slots;
  int context;  // The number of positions.
  int tokens_per_sequence = 1;
  const std::int32_t* page_table = nullptr;
  int page_tokens = 1;
  bool is_correlated = false;

  /// Each slot has its own range of positions, and a token changes a quarter of its predecessor's slots.
  KOKKOS_FUNCTION int get_correlated_position(std::int64_t token, int slot) const {
    while (token % tokens_per_sequence > 0 && test::random_word(seed << 32 | token, slot) % 4 != 0) --token;
    const int range = context / slots;
    return slot * range + static_cast<int>(test::random_word(seed << 32 | token, slot) / 4 % range);
  }

  KOKKOS_FUNCTION std::int32_t operator()(std::int64_t i) const {
    const std::int64_t token = i / slots;
    const int position = is_correlated ? get_correlated_position(token, i % slots)
                                       : test::shuffled(seed << 32 | token, i % slots, context);
    if (page_table == nullptr) return position;
    const std::int32_t* pages = page_table + token / tokens_per_sequence * ((context - 1) / page_tokens + 1);
    return pages[position / page_tokens] * page_tokens + position % page_tokens;
  }
};

}  // namespace winnow::perf
