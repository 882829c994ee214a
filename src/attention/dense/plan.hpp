// The plan of masked attention, and the launcher of its portable kernel.
#pragma once

#include "attention/dense/blocks.hpp"

namespace winnow::detail {

struct MaskedPlan {
  Path path = Path::portable;
  Blocking blocking;
  bool builds_map = false;
};

/// Returns the query blocks of the sm90 or the portable kernel. `split_count` is 0 unless the caller has fixed it.
Blocking plan_blocking(const Checks& checks, const Device& device, const MaskedAttention& attention, bool uses_sm90,
                       int split_count);

/// Also chooses the kernel, and whether to build a tile map.
MaskedPlan plan_masked(const Checks& checks, const Device& device, const MaskedAttention& attention, Path path,
                       int split_count);

/// Returns the query rows of one team of the portable kernel.
int get_portable_block_rows(const Device& device);

/// With `is_retry`, the kernel does nothing unless the preceding one has requested a retry. It then recomputes the same
/// blocks, with zeros for the keys and values that are masked for all rows of a block. `blocking` may be either
/// kernel's.
template <class Exec>
void launch_portable_masked_attention(const Call<Exec>& call, const MaskedAttention& attention,
                                      const Blocking& blocking, bool is_retry);

}  // namespace winnow::detail
