// The keys that a token may select from.
#pragma once

#include "cache/batch.hpp"
#include "core/divisor.hpp"

namespace winnow::detail {

/// A token's candidates are a prefix of its sequence's keys, or of its regions.
struct Candidates {
  Batch batch;
  bool are_regions = false;
  int table_capacity = 0;      // In candidates.
  int limit = 0;               // That, or the length of a row of scores if it is less.
  Divisor candidate_tokens{};  // The tokens that a candidate stands for.
  int position_offset = 1;     // 1 if the token that completes a candidate may select it, and otherwise 0.
  int key_shift = 0;           // A candidate has 2^key_shift keys.

  [[nodiscard]] WINNOW_INLINE int get_required_count(int position) const {
    return candidate_tokens.quotient(position + position_offset);
  }
  [[nodiscard]] WINNOW_INLINE int get_count(int position) const { return min(get_required_count(position), limit); }
  [[nodiscard]] WINNOW_INLINE int get_count(const TokenPosition& token) const {
    return token ? get_count(token.position) : 0;
  }
  [[nodiscard]] WINNOW_INLINE int get_key_count(int position) const { return get_count(position) << key_shift; }

  /// Returns a token's fault, apart from unmapped pages within the table's capacity.
  [[nodiscard]] WINNOW_INLINE Fault get_fault(const TokenPosition& token) const {
    if (!token) return token.fault;
    if (get_required_count(token.position) > table_capacity) return Fault::unmapped_page;
    return get_required_count(token.position) > limit ? Fault::index_out_of_range : Fault::none;
  }
};

}  // namespace winnow::detail
