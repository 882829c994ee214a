// merge/nN_tT_hH[_dD]: N bfloat16 parts of T tokens, with H heads of 512 values by default.
#include <winnow/mla.hpp>

#include <stdexcept>

#include "bench.hpp"
#include "oracle/attention.hpp"
#include "support/generate.hpp"
#include "support/numbers.hpp"

namespace winnow::perf {
namespace {

Measurement time_merge(Bench& bench, const Fields& fields) {
  using test::upcast;
  const int count = fields.get_number(1);
  const int tokens = fields.get_number(2);
  const int heads = fields.get_number(3);
  const int width = fields.get_number(4, 512);
  const std::int64_t rows = std::int64_t{tokens} * heads;
  const double bytes = (count + 1) * (2.0 * width + 4) * static_cast<double>(rows);
  const int sets = bench.get_input_set_count(bytes);
  const auto parts = bench.variant.apply_alignment(
      test::generated<Exec, bfloat16>(test::Normal{1, 0.1F}, sets, count, tokens, heads, width));
  const auto part_lse = test::generated<Exec, float>(test::Normal{2}, sets, count, tokens, heads);
  const auto output = bench.variant.apply_alignment(test::allocate<Exec, bfloat16>(sets, tokens, heads, width));
  const auto lse = test::allocate<Exec, float>(sets, tokens, heads);
  const double us = bench.time(sets, [&](int set) {
    merge_attention_states(bench.ctx, slice(parts, set), slice(part_lse, set), slice(output, set),
                           {.lse = slice(lse, set), .enable_pdl = bench.options.enable_pdl});
  });

  std::vector<oracle::AttentionState> states;
  for (int part = 1; part <= count; ++part) {
    states.push_back(
        {upcast(read_flat_row(parts, part * rows - 1)), {read_flat_row(part_lse, part * tokens - 1).back()}});
  }
  const std::string violation = find_bound_violation(
      {upcast(read_flat_row(output, rows - 1)), {read_flat_row(lse, tokens - 1).back()}}, oracle::merge(states));
  if (!violation.empty()) throw std::runtime_error(violation);
  return {us, bytes};
}

const Family merge(R"(merge/n([1-9]\d*)_t([1-9]\d*)_h([1-9]\d*)(?:_d(\d+))?)",
                   {"merge/n8_t1_h128", "merge/n2_t256_h128"}, time_merge);

}  // namespace
}  // namespace winnow::perf
