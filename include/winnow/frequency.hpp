// How often each sequence has seen each token, and the penalties that follow from it.
#pragma once

#include <winnow/context.hpp>
#include <winnow/per_row.hpp>
#include <winnow/tensor.hpp>
#include <winnow/types.hpp>

#include <cstdint>

namespace winnow {

/// Sequence b owns the entries from `offsets[b]` up to `offsets[b + 1]`. The ops that penalise report a
/// token that is twice among them as the fault `duplicate_token`.
template <class Exec = Kokkos::DefaultExecutionSpace>
struct FrequencyTable {
  Tensor<Exec, 2, const std::int32_t> data{};  ///< [N, 2] of (token, count), or (-1, 0).
  OffsetTensor<Exec, 1> offsets{};             ///< [B + 1]
};

template <class Exec = Kokkos::DefaultExecutionSpace>
struct UpdateOptions {
  int block_size = 0;  ///< GPU threads per sequence: a power of two from 32 to 1024, or 0 for the library's choice.
  bool enable_pdl = true;
  Status<Exec> status{};  ///< [B]
};

/// Counts `tokens [B]`: a token already in its segment goes up by one, and a new one takes the first padding entry.
/// A negative token does nothing. Faults, which change nothing: `frequency_row_full`, `token_out_of_range` and
/// `bad_offsets`.
template <class Exec>
void update_frequency_data(Context<Exec>& ctx, Tensor<Exec, 2, std::int32_t> data, OffsetTensor<Exec, 1> offsets,
                           IndexTensor<Exec, 1> tokens, const UpdateOptions<Exec>& options = defaults);

/// Counts the first `accepted[b]` of `tokens [B, n]` in order. A count outside 0..n is the fault `bad_setting`.
template <class Exec>
void update_frequency_data(Context<Exec>& ctx, Tensor<Exec, 2, std::int32_t> data, OffsetTensor<Exec, 1> offsets,
                           IndexTensor<Exec, 2> tokens, IndexTensor<Exec, 1> accepted,
                           const UpdateOptions<Exec>& options = defaults);

/// For each entry with count > 0: x = x / repetition if x > 0, else x * repetition; x -= frequency * count + presence.
template <class Exec = Kokkos::DefaultExecutionSpace>
struct Penalties {
  FrequencyTable<Exec> table{};
  /// If present, it alone says which tokens take the repetition penalty. Engines put the prompt and the output here,
  /// and only the output in `table`.
  FrequencyTable<Exec> repetition_table{};
  PerRow<Exec, float> repetition = 1.0F;  ///< Positive. All three are finite.
  PerRow<Exec, float> frequency = 0.0F;
  PerRow<Exec, float> presence = 0.0F;
};

template <class Exec = Kokkos::DefaultExecutionSpace>
struct PenaltyOptions {
  bool enable_pdl = true;
  Status<Exec> status{};  ///< [B]
};

/// Changes `logits [B, vocab]` in place.
/// Faults: `token_out_of_range` skips the entry, `bad_offsets` the segment and `bad_setting` the row. With
/// `duplicate_token`, one or both of the entries apply.
template <class Exec>
void apply_penalties(Context<Exec>& ctx, Tensor<Exec, 2, float, bfloat16, float16> logits,
                     const Penalties<Exec>& penalties, const PenaltyOptions<Exec>& options = defaults);

}  // namespace winnow
