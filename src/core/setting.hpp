#pragma once

#include <winnow/per_row.hpp>

#include <cstdint>

#include "core/call.hpp"
#include "core/strided.hpp"

namespace winnow::detail {

/// A `PerRow` argument as a kernel holds it.
template <class T>
struct Setting {
  T scalar{};
  Strided<const T, 1> rows{};

  WINNOW_INLINE T operator()(int row) const { return rows ? rows(row) : scalar; }
};

struct Finite {
  static constexpr const char* expected = "a finite number";
  WINNOW_INLINE static bool is_valid(float value) { return value > -infinity && value < infinity; }
};

struct PositiveFinite {
  static constexpr const char* expected = "a positive finite number";
  WINNOW_INLINE static bool is_valid(float value) { return value > 0 && value < infinity; }
};

/// `Rule` has `is_valid(value)`, with which the kernel checks per-row values, and `expected`, which says the same in
/// words.
template <class Rule, class Exec, class Space, class T>
Setting<T> validate_setting(const Call<Exec>& call, const char* name, const BasicPerRow<Space, T>& setting,
                            std::int64_t rows) {
  if (setting.per_row()) {
    call.shape(name, setting.rows(), {rows});
    if constexpr (std::is_integral_v<T>) {
      return {T{}, call.as_int32(setting.rows())};
    } else {
      return {T{}, call.as_float(setting.rows())};
    }
  }
  call.require(Rule::is_valid(setting.scalar()), "{} is {}, expected {}", name, setting.scalar(), Rule::expected);
  return {setting.scalar()};
}

}  // namespace winnow::detail
