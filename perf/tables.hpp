// Frequency tables for benchmarks, generated in the execution space.
#pragma once

#include <winnow/frequency.hpp>

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "bench.hpp"
#include "support/generate.hpp"

namespace winnow::perf {

/// Each segment has distinct random tokens below `vocab`, with counts of 1 to 4, and then a little padding.
struct TableEntries {
  static constexpr int padding = 4;

  Lengths entries;
  int batch;
  int vocab;

  KOKKOS_FUNCTION std::int32_t operator()(std::int64_t i) const {
    const bool is_count = i % 2 == 1;
    const auto index = static_cast<int>(i / 2 % entries.get_start(batch));
    const int row = entries.find_sequence(index);
    const int entry = index - entries.get_start(row);
    if (entry >= entries.get_length(row) - padding) return is_count ? 0 : -1;
    if (is_count) return static_cast<std::int32_t>(1 + test::random_word(0, i) % 4);
    return test::shuffled(i / 2 / entries.get_start(batch) * batch + row, entry, vocab);
  }
};

struct TableOffsets {
  int batch;
  Lengths entries;

  KOKKOS_FUNCTION std::int64_t operator()(std::int64_t i) const {
    return entries.get_start(static_cast<int>(i % (batch + 1)));
  }
};

/// A table for each set of inputs.
class Tables {
 public:
  Tables(int sets, int batch, Lengths entries, int vocab)
      : entries_(entries),
        initial_(test::generated<Exec, std::int32_t>(TableEntries{entries, batch, vocab}, sets,
                                                     entries.get_start(batch), 2)),
        data_(test::allocate<Exec, std::int32_t>(sets, entries.get_start(batch), 2)),
        offsets_(test::generated<Exec, std::uint32_t>(TableOffsets{batch, entries}, sets, batch + 1)) {}

  /// Enough sets that a graph of 20 calls, each adding a token, fills no table.
  static int get_set_count(Bench& bench, double bytes_per_call) {
    return std::max(bench.get_input_set_count(bytes_per_call), on_gpu ? 20 / TableEntries::padding : 1);
  }

  void reset() const { Kokkos::deep_copy(data_, initial_); }
  [[nodiscard]] auto data(int set) const { return Kokkos::subview(data_, set, Kokkos::ALL, Kokkos::ALL); }
  [[nodiscard]] auto offsets(int set) const { return Kokkos::subview(offsets_, set, Kokkos::ALL); }
  [[nodiscard]] FrequencyTable<Exec> table(int set) const { return {data(set), offsets(set)}; }

  [[nodiscard]] std::vector<std::int32_t> get_initial_segment(int set, int row) const {
    return segment(initial_, set, row);
  }
  [[nodiscard]] std::vector<std::int32_t> get_current_segment(int set, int row) const {
    return segment(data_, set, row);
  }

 private:
  using Data = test::Array<Exec, std::int32_t, 3>;

  [[nodiscard]] std::vector<std::int32_t> segment(const Data& data, int set, int row) const {
    return test::to_vector(
        Kokkos::subview(data, set, std::pair{entries_.get_start(row), entries_.get_start(row + 1)}, Kokkos::ALL));
  }

  Lengths entries_;
  Data initial_;
  Data data_;
  test::Array<Exec, std::uint32_t, 2> offsets_;
};

/// One row of one set of a `[sets, batch, vocab]` array.
template <class View>
std::vector<float> read_row_as_floats(const View& rows, int set, int row) {
  std::vector<float> values;
  for (const auto value : test::to_vector(Kokkos::subview(rows, set, row, Kokkos::ALL))) {
    values.push_back(static_cast<float>(value));
  }
  return values;
}

}  // namespace winnow::perf
