// A prologue for the mask rules that depend on a batch's lengths. It maps a tensor's rows to queries, and reports the
// queries that have no row and the int64 lengths that overflowed. One team runs it, with a sequence for each thread.
//
// The template argument `Batch` has
//   `get_count()`: the number of sequences;
//   `get_queries(sequence)`: the interval of its queries' positions, which is empty if another kernel finds it faulty;
//   `report(faults, sequence, queries, cause)`: reports an interval of those queries, which count from 0.
#pragma once

#include "attention/masks/masks.hpp"
#include "launch/launch.hpp"

namespace winnow::detail {

template <class Batch>
struct SequenceCheckKernel {
  static constexpr int threads = 256;

  Batch batch;
  StoredMask stored{};                // Absent if every query has a row.
  std::int32_t* start_pos = nullptr;  // Output, for a tensor without its own.
  SequenceValues converted_lengths[RuntimeMask::max_ranges + 1] = {};
  FaultSink faults{};

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    bool covers_all_rows = false;
    for (int sequence = team.rank(); start_pos != nullptr && sequence < batch.get_count(); sequence += Team::size) {
      covers_all_rows |= batch.get_queries(sequence).count >= stored.rows;
    }
    const bool rows_follow_queries = team.any(covers_all_rows);
    for (int sequence = team.rank(); sequence < batch.get_count(); sequence += Team::size) {
      const Interval queries = batch.get_queries(sequence);
      const int start = rows_follow_queries ? queries.first : stored.start_of(sequence);
      if (start_pos != nullptr) start_pos[sequence] = start;
      if (stored) {
        const std::int64_t skipped = std::int64_t{start} - queries.first;
        const auto first_with_row = static_cast<int>(clamp<std::int64_t>(skipped, 0, queries.count));
        const auto end_with_row = static_cast<int>(clamp<std::int64_t>(skipped + stored.rows, 0, queries.count));
        batch.report(faults, sequence, {0, first_with_row}, Fault::position_out_of_range);
        batch.report(faults, sequence, {end_with_row, queries.count - end_with_row}, Fault::position_out_of_range);
      }
      for (const SequenceValues& lengths : converted_lengths) {
        if (lengths && lengths[sequence] == overflow_marker) {
          batch.report(faults, sequence, {0, queries.count}, Fault::index_out_of_range);
        }
      }
    }
  }
};

/// Adds the prologue to `call` if it is needed. `mask` is the result of `bind_mask` for `argument`, and receives the
/// start positions. `checks_rows` is false if the shapes prove that each query has its row. `converted_lengths` is an
/// optional further argument that was int64.
template <class Exec, class Batch>
void add_sequence_check(const Call<Exec>& call, const Batch& batch, const RuntimeMask& argument, RuntimeMask& mask,
                        bool checks_rows, const SequenceValues& converted_lengths = {}) {
  SequenceCheckKernel<Batch> kernel{batch};
  int length_count = 0;
  if (converted_lengths) kernel.converted_lengths[length_count++] = converted_lengths;
  for (int i = 0; i < mask.range_count; ++i) {
    if (argument.ranges[i].lengths.is_int64) kernel.converted_lengths[length_count++] = mask.ranges[i].lengths;
  }
  StoredMask& stored = mask.stored;
  if (checks_rows && stored && stored.rows == stored.stored_rows) kernel.stored = stored;
  if (!kernel.stored && length_count == 0) return;
  if (kernel.stored.is_tensor() && !stored.start_pos) {
    kernel.start_pos = reinterpret_cast<std::int32_t*>(call.allocate_input(batch.get_count() * sizeof(std::int32_t)));
    stored.start_pos = {kernel.start_pos, 1, batch.get_count()};
  }
  call.add_prologue([&call, kernel](const FaultSink& faults) mutable {
    kernel.faults = faults;
    launch(call, "winnow::check_sequences", {1}, kernel);
  });
}

}  // namespace winnow::detail
