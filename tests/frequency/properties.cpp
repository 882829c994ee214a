// Random calls of the frequency ops.
#include <winnow/frequency_data.hpp>

#include <cmath>
#include <map>

#include "cases.hpp"
#include "support/errors.hpp"
#include "support/spaces.hpp"

namespace winnow::test {
namespace {

struct Update {
  TableCase table;
  std::vector<std::int64_t> tokens{};
  Ints accepted{};  ///< Empty for the overload that takes one token for each row.
  bool has_int64_tokens = false;
  int block_size = 0;
  Spacing spacing{};
};

template <class Exec, class Token>
void check_update(const Update& update, const TableCase& expected, const std::vector<Fault>& faults) {
  GuardedArguments<Exec> guard(update.spacing);
  Context<Exec> ctx;
  const std::vector<Token> tokens(update.tokens.begin(), update.tokens.end());
  const auto data = guard(update.table.data, update.table.data.size() / 2, 2);
  const auto status = guard.output(99, faults.size());
  const UpdateOptions<Exec> options{.block_size = update.block_size, .status = status};
  if (update.accepted.empty()) {
    update_frequency_data(ctx, data, guard(update.table.offsets), guard(tokens), options);
  } else {
    update_frequency_data(ctx, data, guard(update.table.offsets),
                          guard(tokens, faults.size(), tokens.size() / faults.size()), guard(update.accepted), options);
  }
  CHECK((data.read() == expected.data));
  CHECK(status.read() == statuses(faults));
}

using Counts = std::map<std::int32_t, std::int32_t>;

Counts get_counts(const Ints& history) {
  Counts counts;
  for (const std::int32_t token : history) ++counts[token];
  counts.erase(-1);
  return counts;
}

Counts get_counts(const HostFrequencyData& table, int row) {
  Counts counts;
  for (auto i = table.offsets[row]; i < table.offsets[row + 1]; ++i) counts[table.data[2 * i]] += table.data[2 * i + 1];
  counts.erase(-1);
  return counts;
}

}  // namespace

PROPERTY("update_frequency_data") {
  const int batch = draw.size(40);
  const int vocab = draw.size(10000);
  const int per_row = draw.sample_bool(0.5) ? 1 : draw.size(9);
  Update update{.table = generate_table(draw, batch, vocab, true),
                .has_int64_tokens = draw.sample_bool(0.5),
                .block_size = draw.sample_bool(0.5) ? 0 : 32 << draw.between(0, 5),
                .spacing = draw.spacing()};
  TableCase expected = update.table;
  std::vector<Fault> faults(batch, Fault::none);
  const bool takes_several = per_row > 1 || draw.sample_bool(0.2);
  for (int row = 0; row < batch; ++row) {
    const int any_count = draw.sample_bool(0.1) ? draw.index_outside(per_row + 1) : draw.between(0, per_row);
    const int accepted = takes_several ? update.accepted.emplace_back(any_count) : 1;
    if (accepted < 0 || accepted > per_row) faults[row] = Fault::bad_setting;
    for (int i = 0; i < per_row; ++i) {
      std::int64_t token = draw.sample_bool(0.1) ? draw.index_outside(vocab) : draw.between(0, vocab - 1);
      if (update.has_int64_tokens && draw.sample_bool(0.03)) token += std::int64_t{1} << 33;
      update.tokens.push_back(token);
      if (i < accepted && accepted <= per_row) faults[row] = std::max(faults[row], expected.count_token(row, token));
    }
  }
  on_each_space([&]<class Exec>(const Exec& /*space*/) {
    if (update.has_int64_tokens) {
      check_update<Exec, std::int64_t>(update, expected, faults);
    } else {
      check_update<Exec, std::int32_t>(update, expected, faults);
    }
  });
}

PROPERTY("apply_penalties") {
  const int batch = draw.size(12);
  const int vocab = draw.size(6000);
  const Real type = draw.one_of({Real::f32, Real::bf16, Real::f16});
  const PenaltiesCase penalties = generate_penalties(draw, batch, vocab, true);
  oracle::Vector logits(std::size_t{1} * batch * vocab);
  for (double& logit : logits) logit = rounded(draw.between(-9999, 9999) / 1000.0, type);
  for (const double special : {0.0, -HUGE_VAL, HUGE_VAL, double{NAN}}) draw.any(logits) = special;
  std::vector<float> expected = downcast<float>(logits);
  std::vector<Fault> faults(batch);
  for (int row = 0; row < batch; ++row) {
    faults[row] = penalties.are_valid(row) ? penalties.get_table_fault(row, vocab) : Fault::bad_setting;
    if (penalties.are_valid(row)) penalties.apply(row, std::span(expected).subspan(row * vocab, vocab), type);
  }
  const Spacing spacing = draw.spacing();
  on_each_space([&]<class Exec>(const Exec& exec) {
    GuardedArguments<Exec> guard(spacing);
    Context<Exec> ctx(exec);
    const auto guarded = guard.reals(logits, type, batch, vocab);
    const auto status = guard.output(99, batch);
    apply_penalties(ctx, guarded, GuardedPenalties<Exec>(penalties, guard).view, PenaltyOptions<Exec>{true, status});
    CHECK(same_values(guarded.read(), upcast(expected)));
    CHECK(status.read() == statuses(faults));
  });
}

PROPERTY("make_frequency_data, regrow, copy_sequence and reset_sequence") {
  constexpr int max_size = 60;
  const int vocab = draw.size(100);
  const auto generate_history = [&] {
    Ints history(draw.size(max_size) - 1);
    for (std::int32_t& token : history) token = draw.between(-1, vocab);
    return history;
  };
  std::vector<Ints> histories(draw.size(6));
  for (Ints& history : histories) history = generate_history();
  const int batch = static_cast<int>(histories.size());
  HostFrequencyData table = regrow(make_frequency_data(histories, draw.between(0, 3)), max_size);
  const int from = draw.between(0, batch - 1);
  const int to = draw.between(0, batch - 1);
  copy_sequence(table, from, to);
  histories[to] = histories[from];
  const int restarted = draw.between(0, batch - 1);
  reset_sequence(table, restarted, histories[restarted] = generate_history());
  on_each_space([&]<class Exec>(const Exec& /*space*/) {
    const HostFrequencyData back = FrequencyData<Exec>(table).to_host();
    for (int row = 0; row < batch; ++row) CHECK((get_counts(back, row) == get_counts(histories[row])));
  });
}

}  // namespace winnow::test
