// frequency/bB_nN and penalties/vV_bB_nN: B sequences with N entries each.
#include <winnow/frequency.hpp>

#include "oracle/frequency.hpp"
#include "tables.hpp"

namespace winnow::perf {
namespace {

Measurement run_update(Bench& bench, const Fields& fields) {
  const int batch = fields.get_number(1);
  const Lengths entries = bench.variant.lengths(fields.get_number(2));
  const double bytes = 8.0 * entries.get_start(batch);
  const int sets = bench.get_input_set_count(bytes);
  const int new_token = std::max(128256, entries.first);
  const Tables tables(sets, batch, entries, new_token);
  const auto tokens = test::filled<Exec>(new_token, sets, batch);
  const auto call = [&](int set) {
    update_frequency_data(bench.ctx, tables.data(set), tables.offsets(set), Kokkos::subview(tokens, set, Kokkos::ALL));
  };
  const double us = bench.time(sets, call, [&] { tables.reset(); });

  tables.reset();
  call(sets - 1);
  for (int row = 0; row < batch; row += 1 + batch / 8) {
    auto expected = tables.get_initial_segment(sets - 1, row);
    oracle::count_token(expected, new_token);
    expect(tables.get_current_segment(sets - 1, row) == expected, "a segment");
  }
  return {us, bytes};
}

Measurement run_penalties(Bench& bench, const Fields& fields) {
  const int vocab = fields.get_number(1);
  const int batch = fields.get_number(2);
  const Lengths entries = bench.variant.lengths(fields.get_number(3));
  constexpr oracle::Penalty penalty{1.1F, 0.2F, 0.3F};
  // Each entry reads and writes one 32-byte sector of the logits.
  const double bytes = (8.0 + 2 * 32) * entries.get_start(batch);
  const int sets = bench.get_input_set_count((8.0 + 32) * entries.get_start(batch));
  const Tables tables(sets, batch, entries, vocab);
  tables.reset();
  const auto logits =
      bench.variant.apply_alignment(test::generated<Exec, float>(test::Normal{1, 3}, sets, batch, vocab));
  const auto call = [&](int set) {
    apply_penalties(bench.ctx, Kokkos::subview(logits, set, Kokkos::ALL, Kokkos::ALL),
                    {tables.table(set), {}, penalty.repetition, penalty.frequency, penalty.presence});
  };
  const double us = bench.time(sets, call);

  std::vector<float> expected = read_row_as_floats(logits, 0, batch - 1);
  const auto segment = tables.get_initial_segment(0, batch - 1);
  oracle::penalize(expected, segment, segment, penalty);
  call(0);
  expect(read_row_as_floats(logits, 0, batch - 1) == expected, "a row");
  return {us, bytes};
}

const Family update(R"(frequency/b(\d+)_n(\d+))", {"frequency/b128_n1024", "frequency/b128_n16384"}, run_update);
const Family penalties(R"(penalties/v(\d+)_b(\d+)_n(\d+))", {"penalties/v128256_b128_n1024"}, run_penalties);

}  // namespace
}  // namespace winnow::perf
