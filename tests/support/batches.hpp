// Random ragged batches and page tables, valid or corrupt.
#pragma once

#include <winnow/error.hpp>

#include "oracle/paging.hpp"
#include "support/property.hpp"

namespace winnow::test {

/// At least one new token, and sometimes a sequence that is idle or starts empty.
oracle::Batch generate_batch(CaseGenerator& generator, int max_sequences, int max_cached, int max_new);

/// Invalidates one offset or length, for per-token arguments of `rows` rows.
void corrupt_batch(CaseGenerator& generator, oracle::Batch& batch, int rows);

/// Unmaps a few entries.
void corrupt_page_table(CaseGenerator& generator, oracle::Ints& table, int pages);

/// Returns the fault of a token that has no position. Padding is not a fault.
Fault placement_fault(const oracle::Batch& batch, int token);

/// The fault of an op that writes a token at its own position.
inline Fault write_fault(const oracle::Batch& batch, int token, bool has_page) {
  return batch.place(token) && !has_page ? Fault::unmapped_page : placement_fault(batch, token);
}

}  // namespace winnow::test
