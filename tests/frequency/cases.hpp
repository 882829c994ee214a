// Random frequency tables and penalties, valid or corrupt, for the property tests of these ops and of the samplers.
#pragma once

#include <winnow/frequency.hpp>

#include <span>
#include <vector>

#include "oracle/frequency.hpp"
#include "support/guarded_tensor.hpp"
#include "support/property.hpp"

namespace winnow::test {

using Ints = std::vector<std::int32_t>;

/// A number, or one for each row.
template <class T>
struct SettingCase {
  T scalar;
  std::vector<T> rows{};

  T operator[](int row) const { return rows.empty() ? scalar : rows[row]; }

  template <class Exec>
  PerRow<Exec, T> make_argument(GuardedArguments<Exec>& guard) const {
    if (rows.empty()) return scalar;
    const Tensor<Exec, 1, const T> tensor = guard(rows);
    return tensor;
  }
};

/// Only a per-row value may be invalid, since an invalid scalar throws.
template <class T>
SettingCase<T> generate_setting(CaseGenerator& draw, int batch, std::initializer_list<T> valid_values,
                                std::initializer_list<T> invalid_values) {
  SettingCase<T> setting{draw.one_of(valid_values)};
  if (draw.sample_bool(0.4)) setting.rows.resize(batch);
  for (T& value : setting.rows)
    value = draw.one_of(invalid_values.size() > 0 && draw.sample_bool(0.05) ? invalid_values : valid_values);
  return setting;
}

/// Absent without offsets.
struct TableCase {
  Ints data{};
  Ints offsets{};

  bool has_bad_offsets(int row) const;
  /// Empty where the offsets are bad.
  oracle::Segment get_segment(int row) const;
  /// Returns the fault that penalizing a row should report.
  Fault get_fault(int row, int vocab) const;
  /// Counts a token as the ops should, and returns the fault.
  Fault count_token(int row, std::int64_t token);
};

/// Padding lies anywhere. Every other token is one of `preferred_tokens`, if there are any.
TableCase generate_table(CaseGenerator& draw, int batch, int vocab, bool may_be_corrupt,
                         const std::vector<Ints>& preferred_tokens = {});

/// The second and the last row are long, and the others have a few entries. Entry i of a row holds token i, but two
/// entries of each are padding.
TableCase make_skewed_table(int batch, int max_size);

struct PenaltiesCase {
  TableCase counted{};
  TableCase repeated{};
  SettingCase<float> repetition{1};
  SettingCase<float> frequency{0};
  SettingCase<float> presence{0};

  bool are_valid(int row) const;
  Fault get_table_fault(int row, int vocab) const {
    return std::max(counted.get_fault(row, vocab), repeated.get_fault(row, vocab));
  }
  /// Penalises a row, rounding to `type` after each table.
  void apply(int row, std::span<float> logits, Real type) const;
};

PenaltiesCase generate_penalties(CaseGenerator& draw, int batch, int vocab, bool may_be_corrupt,
                                 const std::vector<Ints>& preferred_tokens = {});

template <class Exec>
struct GuardedPenalties {
  GuardedPenalties(const PenaltiesCase& penalties, GuardedArguments<Exec>& guard)
      : counted(guard(penalties.counted.data, penalties.counted.data.size() / 2, 2)),
        repeated(guard(penalties.repeated.data, penalties.repeated.data.size() / 2, 2)),
        view{{counted, guard(penalties.counted.offsets)},
             {repeated, guard(penalties.repeated.offsets)},
             penalties.repetition.make_argument(guard),
             penalties.frequency.make_argument(guard),
             penalties.presence.make_argument(guard)} {}

  GuardedTensor<Exec, std::int32_t, 2> counted;
  GuardedTensor<Exec, std::int32_t, 2> repeated;
  Penalties<Exec> view;
};

}  // namespace winnow::test
