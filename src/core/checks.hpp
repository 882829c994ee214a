#pragma once

#include <winnow/error.hpp>

#include <fmt/core.h>

#include <cstdint>
#include <span>
#include <string_view>

namespace winnow::detail {

/// Argument checks. Each throws an `Error` that names the op, the argument, its value and what was expected.
class Checks {
 public:
  explicit Checks(const char* op) : op_(op) {}

  [[nodiscard]] const char* op() const { return op_; }

  template <class... Values>
  void require(bool condition, std::string_view message, const Values&... values) const {
    if (!condition) fail(message, fmt::make_format_args(values...));
  }

  void in_range(const char* name, std::int64_t value, std::int64_t low, std::int64_t high) const;
  void finite(const char* name, float value) const;

  using Axes = std::span<const std::int64_t>;
  void check_shape(const char* name, Axes extents, Axes expected) const;
  void check_contiguous_rows(const char* name, Axes extents, Axes strides) const;

 private:
  [[noreturn]] void fail(std::string_view message, fmt::format_args values) const;

  const char* op_;
};

}  // namespace winnow::detail
