#pragma once

#include <winnow/context.hpp>
#include <winnow/tensor.hpp>

namespace winnow {

/// B sequences, each bringing zero or more new tokens. Token i of sequence b is row `input_row_offsets[b] + i` of the
/// per-token arguments and stands at position `cache_lengths[b] + i`. Rows from `input_row_offsets[B]` on are padding.
template <class Exec = Kokkos::DefaultExecutionSpace>
struct RaggedBatch {
  OffsetTensor<Exec, 1> input_row_offsets;  ///< [B + 1], ascending from 0.
  /// [B], before the new tokens. Only `advance` writes it, and throws on a const View.
  OffsetTensor<Exec, 1> cache_lengths;
  /// A bound on the sequences' lengths, used only to plan a launch without indices. 0 takes the page table's capacity.
  std::int64_t max_context_length = 0;
};

template <class Exec = Kokkos::DefaultExecutionSpace>
struct AdvanceOptions {
  Status<Exec> status{};  ///< [B]
  bool enable_pdl = true;
};

/// Adds each sequence's new tokens to its cache length: the last call of a decode step.
/// Faults, which leave that length alone: `bad_offsets`, and `position_out_of_range` for a length outside int32.
template <class Exec>
void advance(Context<Exec>& ctx, const RaggedBatch<Exec>& batch, const AdvanceOptions<Exec>& options = defaults);

}  // namespace winnow
