#include "support/batches.hpp"

#include <limits>

namespace winnow::test {

oracle::Batch generate_batch(CaseGenerator& generator, int max_sequences, int max_cached, int max_new) {
  oracle::Batch batch{{0}, {}};
  const int sequences = generator.size(max_sequences);
  const int busy = generator.between(0, sequences - 1);
  for (int b = 0; b < sequences; ++b) {
    batch.offsets.push_back(batch.offsets.back() +
                            (b != busy && generator.sample_bool(0.2) ? 0 : generator.size(max_new)));
    batch.cache_lengths.push_back(generator.sample_bool(0.1) ? 0 : generator.size(max_cached));
  }
  return batch;
}

void corrupt_batch(CaseGenerator& generator, oracle::Batch& batch, int rows) {
  using Limits = std::numeric_limits<int>;
  batch.rows = rows;
  if (generator.sample_bool(0.3)) {
    generator.any(batch.offsets) = generator.index_outside(rows + 1);
  } else {
    int& length = generator.any(batch.cache_lengths);
    length = generator.one_of({-1, Limits::min(), Limits::max(), length + generator.size(100)});
  }
}

void corrupt_page_table(CaseGenerator& generator, oracle::Ints& table, int pages) {
  for (int left = generator.size(3); left > 0; --left) {
    const int page = generator.index_outside(pages);
    generator.any(table) = page;
  }
}

Fault placement_fault(const oracle::Batch& batch, int token) {
  if (!batch.is_ordered()) return Fault::bad_offsets;
  return token < batch.offsets.back() && !batch.place(token) ? Fault::position_out_of_range : Fault::none;
}

}  // namespace winnow::test
