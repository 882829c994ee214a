#include "attention/dense/blocks.hpp"
#include "launch/launch.hpp"

namespace winnow::detail {

/// Checks the offsets of ragged input, and computes each query block's range: one team, with a sequence per thread,
/// or several threads for each of a few.
/// Sequence b's blocks start at index (its first token / `block_tokens`) + b, which needs no prefix sum.
struct QueryRangeKernel {
  static constexpr int threads = 256;

  MaskedAttention attention;
  Blocking blocking;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    const Sequences& all = attention.sequences;
    bool is_faulty = false;
    for (int sequence = team.rank(); sequence < all.count; sequence += Team::size) {
      is_faulty |= validate_span(all.cu_q, sequence, all.tokens).count < 0;
    }
    const bool has_bad_offsets = team.any(is_faulty);
    const auto first_token = [&](int sequence) {
      if (sequence > all.count) return all.tokens;
      return has_bad_offsets ? 0 : static_cast<int>(all.cu_q(sequence) - all.cu_q(0));
    };

    // The tokens after the last sequence form one more, without keys.
    const int sequence_threads = max(Team::size / (all.count + 1), 1);
    for (int sequence = team.rank() / sequence_threads; sequence <= all.count; sequence += Team::size) {
      const Interval key_count =
          sequence < all.count ? validate_span(all.cu_k, sequence, all.key_count) : Interval{0, 0};
      if (has_bad_offsets && sequence < all.count) attention.faults.report(sequence, Fault::bad_offsets);
      const int first = first_token(sequence);
      const int last = first_token(sequence + 1);
      const QueryRange sequence_range{sequence, first, last - first, 0, key_count.first, max(key_count.count, 0)};
      const int tokens = blocking.block_tokens;
      for (int i = team.rank() % sequence_threads; i <= last / tokens - first / tokens; i += sequence_threads) {
        blocking.query_ranges[first / tokens + sequence + i] =
            attention.get_query_range(sequence_range, i * tokens, tokens);
      }
    }
  }

 private:
  /// A faulty span is reported, and has the count -1.
  [[nodiscard]] WINNOW_INLINE Interval validate_span(const Strided<const std::uint32_t, 1>& offsets, int sequence,
                                                     unsigned total) const {
    const Interval span = Sequences::get_span(offsets, sequence, total);
    if (span.count < 0) attention.faults.report(sequence, Fault::bad_offsets);
    return span;
  }
};

template <class Exec>
void launch_query_ranges(const Call<Exec>& call, const MaskedAttention& attention, const Blocking& blocking) {
  launch(call, "winnow::masked_attention::query_ranges", {1}, QueryRangeKernel{attention, blocking});
}

WINNOW_INSTANTIATE(launch_query_ranges)

}  // namespace winnow::detail
