// Checks the keys, batch and mask of an MLA call, and builds their `KeySource`.
#include "attention/common/sequence_check.hpp"
#include "attention/mla/attention.hpp"

namespace winnow::detail {

/// A `Batch` for `SequenceCheckKernel`. A fault's row is the token.
struct RaggedQueries {
  Batch batch;

  [[nodiscard]] WINNOW_INLINE int get_count() const { return batch.sequences; }

  [[nodiscard]] WINNOW_INLINE Interval get_queries(int sequence) const {
    const int first = batch.offsets(sequence);
    const int last = batch.offsets(sequence + 1);
    const int cached = batch.lengths(sequence);
    return {cached, batch.get_fault(first, last, cached) == Fault::none ? last - first : 0};
  }

  WINNOW_INLINE void report(const FaultSink& faults, int sequence, Interval queries, Fault cause) const {
    WINNOW_UNROLL_BY(1)
    for (int i = 0; i < queries.count; ++i) faults.report(batch.offsets(sequence) + queries.first + i, cause);
  }
};

template <class Exec>
KeySource validate_keys(const Call<Exec>& call, const PagedCache<Exec>& cache, const SparseIndices<Exec>& keys,
                        const RaggedBatch<Exec>* batch, const Mask<Exec>& mask, std::int64_t tokens,
                        std::int64_t heads) {
  KeySource source{};
  call.in_range("the number of tokens", tokens, 0, int32_max);
  if (batch) source.batch = validate_batch(call, *batch, tokens);
  source.cache = validate_cache(call, cache, source.batch);
  if (batch) source.set_mask(bind_mask(call, mask, {source.batch.sequences, heads, source.cache.table.get_capacity()}));

  // Returns the consecutive tokens of each sequence, or 0 if the batch defines them.
  const auto count_sequence_tokens = [&](const char* name, std::int64_t sequences) {
    if (batch || tokens == 0) return 0;
    call.require(sequences > 0 && tokens % sequences == 0, "{} has {} entries, expected a divisor of the {} tokens",
                 name, sequences, tokens);
    return static_cast<int>(tokens / sequences);
  };
  call.require(!keys.indices || !keys.sequence_indices,
               "both keys.indices and keys.sequence_indices were given, expected at most one");
  source.has_sequence_lists = static_cast<bool>(keys.sequence_indices);
  source.dense = !keys.indices && !source.has_sequence_lists && batch;
  if (source.dense) {
    const auto length_hint = static_cast<int>(batch->max_context_length);
    source.slots =
        length_hint > 0 ? min(length_hint, source.cache.table.get_capacity()) : source.cache.table.get_capacity();
    call.require(!keys.token_lengths && !keys.sequence_lengths, "lengths were given without keys.indices");
  } else {
    const auto& lists = source.has_sequence_lists ? keys.sequence_indices : keys.indices;
    call.in_range("the number of index slots", lists.extent(1), 0, int32_max);
    if (source.has_sequence_lists) {
      call.rows("keys.sequence_indices", lists, {batch ? source.batch.sequences : lists.extent(0), lists.extent(1)});
      source.tokens_per_sequence = count_sequence_tokens("keys.sequence_indices", lists.extent(0));
    } else {
      call.rows("keys.indices", lists, {tokens, lists.extent(1)});
    }
    source.indices = call.as_int32(lists, {.replacement = int32_max});
    source.slots = static_cast<int>(lists.extent(1));
  }

  call.require(!keys.token_lengths || !keys.sequence_lengths,
               "both keys.token_lengths and keys.sequence_lengths were given, expected at most one");
  if (keys.token_lengths) {
    call.shape("keys.token_lengths", keys.token_lengths, {tokens});
    source.lengths = call.as_int32(keys.token_lengths, {.fault = Fault::index_out_of_range});
    source.has_token_lengths = true;
  } else if (keys.sequence_lengths) {
    const std::int64_t listed =
        source.has_sequence_lists ? keys.sequence_indices.extent(0) : keys.sequence_lengths.extent(0);
    const std::int64_t sequences = batch ? source.batch.sequences : listed;
    call.shape("keys.sequence_lengths", keys.sequence_lengths, {sequences});
    source.tokens_per_sequence = count_sequence_tokens("keys.sequence_lengths", sequences);
    source.lengths = call.as_int32(keys.sequence_lengths,
                                   {.fault = Fault::index_out_of_range, .rows_per_index = source.tokens_per_sequence});
  }
  if (batch) {
    // Only the prologue knows which tokens a sequence's length belongs to.
    const bool has_converted_lengths =
        keys.sequence_lengths && keys.sequence_lengths.element_bytes() == sizeof(std::int64_t);
    const SequenceValues lengths{source.lengths.data, 1, has_converted_lengths ? source.batch.sequences : -1};
    add_sequence_check(call, RaggedQueries{source.batch}, mask, source.mask, true, lengths);
  }
  return source;
}

WINNOW_INSTANTIATE(validate_keys)

}  // namespace winnow::detail
