// The kernel parameters and arithmetic of the penalties, for `apply_penalties` and the samplers.
#pragma once

#include <winnow/frequency.hpp>

#include "core/setting.hpp"
#include "frequency/table.hpp"
#include "primitives/rounding.hpp"

namespace winnow::detail {

/// One row's settings.
struct Penalty {
  float repetition;
  float frequency;
  float presence;

  [[nodiscard]] WINNOW_INLINE bool is_valid() const {
    return PositiveFinite::is_valid(repetition) && Finite::is_valid(frequency) && Finite::is_valid(presence);
  }
  [[nodiscard]] WINNOW_INLINE float apply_repetition(float logit) const {
    return logit > 0 ? divide_rounded(logit, repetition) : multiply_rounded(logit, repetition);
  }
  [[nodiscard]] WINNOW_INLINE float apply_count(float logit, std::int32_t count) const {
    return logit - (multiply_rounded(frequency, static_cast<float>(count)) + presence);
  }
};

struct PenaltyTables {
  Table counted;
  Table repeated;  // If absent, `counted` serves for repetition too.
  Setting<float> repetition{1.0F};
  Setting<float> frequency;
  Setting<float> presence;

  [[nodiscard]] WINNOW_INLINE bool has_table() const { return counted || repeated; }
  [[nodiscard]] WINNOW_INLINE Penalty get_penalty(int row) const {
    return {repetition(row), frequency(row), presence(row)};
  }

  /// Returns the logit after one entry's penalty. The repetition table's entries must be applied first.
  [[nodiscard]] WINNOW_INLINE float apply_entry(const Penalty& penalty, bool is_repetition_table, float logit,
                                                std::int32_t count) const {
    if (is_repetition_table || !repeated) logit = penalty.apply_repetition(logit);
    return is_repetition_table ? logit : penalty.apply_count(logit, count);
  }
};

template <class Exec>
PenaltyTables validate_penalties(const Call<Exec>& call, const Penalties<Exec>& penalties, std::int64_t rows) {
  const auto validate_optional = [&](std::array<const char*, 2> names, const FrequencyTable<Exec>& table) {
    return table.data || table.offsets ? validate_table(call, names, table.data, table.offsets, rows) : Table{};
  };
  const PenaltyTables tables{
      validate_optional({"penalties.table.data", "penalties.table.offsets"}, penalties.table),
      validate_optional({"penalties.repetition_table.data", "penalties.repetition_table.offsets"},
                        penalties.repetition_table),
      validate_setting<PositiveFinite>(call, "penalties.repetition", penalties.repetition, rows),
      validate_setting<Finite>(call, "penalties.frequency", penalties.frequency, rows),
      validate_setting<Finite>(call, "penalties.presence", penalties.presence, rows)};
  const auto is_set = [](const Setting<float>& setting, float neutral) {
    return static_cast<bool>(setting.rows) || setting.scalar != neutral;
  };
  call.require(rows == 0 || tables.has_table() || !is_set(tables.repetition, 1),
               "penalties.repetition is set, expected penalties.table or penalties.repetition_table with it");
  call.require(rows == 0 || tables.counted || !(is_set(tables.frequency, 0) || is_set(tables.presence, 0)),
               "penalties.frequency or penalties.presence is set, expected penalties.table with it");
  return tables;
}

}  // namespace winnow::detail
