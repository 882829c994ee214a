// Index keys, their scores, and the selection from them.
#pragma once

#include <string>

#include "oracle/cache_rows.hpp"
#include "oracle/paging.hpp"

namespace winnow::oracle {

/// The first k of a stable descending sort without the NaNs, in ascending order, and then -1.
Ints top_k(Span scores, int k);

/// Rows of E4M3 codes, each with a factor: a key's scale, or a head's weight.
struct ScaledCodes {
  Bytes codes{};
  Vector factors{};
};

/// One row, with the smallest power of two that brings it into E4M3's range, and at least 2^-13.
ScaledCodes quantize(Span values);

/// The codes of a region's summary, from its tokens' keys and gates.
Bytes summarize(const Rows& keys, const Rows& gates);

/// A score for each key.
Vector index_scores(const ScaledCodes& heads, const ScaledCodes& keys, bool applies_relu = true);

/// The maximum of each `region_size` scores, or NaN if one of them is NaN.
Vector compute_region_maxima(Span scores, int region_size);

/// The scores, with +inf for the first `initial_count` and the last `local_count`.
Vector force_candidates(Vector scores, int initial_count, int local_count);

/// The scores, with NaN outside `blocks`.
Vector mask_blocks(Vector scores, const Ints& blocks, int block_size);

/// The maximum of each block's scores that are not NaN, and +inf for the last block.
Vector compute_block_scores(Span scores, int block_size);

/// How far a computed score may lie from its row's exact `scores`. Forced scores are exact.
double get_score_tolerance(Span scores);

/// Empty if `chosen` is what `top_k` gives for some scores within that tolerance. Otherwise it says why not.
std::string find_selection_error(Span scores, const Ints& chosen);

}  // namespace winnow::oracle
