#pragma once

#include <winnow/tensor.hpp>

#include <algorithm>
#include <cstdint>
#include <limits>
#include <type_traits>

namespace winnow {

/// A setting that is one number for the whole batch, or a View with one for each row: int32 or int64 for an integer
/// setting, and otherwise float, bfloat16 or float16.
template <class MemorySpace, class T>
class BasicPerRow {
 public:
  using Rows =
      std::conditional_t<std::is_integral_v<T>, BasicIndexTensor<MemorySpace, 1>, BasicFloatTensor<MemorySpace, 1>>;

  // NOLINTBEGIN(google-explicit-constructor): a number or a View is the natural argument.
  template <class Number, std::enable_if_t<std::is_arithmetic_v<Number>, int> = 0>
  BasicPerRow(Number scalar) : scalar_(downcast(scalar)) {}
  template <class Data, class... Properties>
  BasicPerRow(const Kokkos::View<Data, Properties...>& rows) : rows_(rows), per_row_(true) {}
  BasicPerRow(const Rows& rows) : rows_(rows), per_row_(true) {}
  template <class... Elements>
  BasicPerRow(const BasicTensor<MemorySpace, 1, Elements...>& rows) : rows_(rows), per_row_(true) {}
  // NOLINTEND(google-explicit-constructor)

  [[nodiscard]] bool per_row() const { return per_row_; }
  [[nodiscard]] T scalar() const { return scalar_; }
  [[nodiscard]] const Rows& rows() const { return rows_; }

 private:
  template <class Number>
  static T downcast(Number scalar) {
    if constexpr (std::is_integral_v<T>) {
      static_assert(std::is_integral_v<Number>, "winnow: this setting is an integer");
      using Limits = std::numeric_limits<T>;
      return static_cast<T>(std::clamp<double>(static_cast<double>(scalar), Limits::min(), Limits::max()));
    } else {
      return static_cast<T>(scalar);
    }
  }

  T scalar_{};
  Rows rows_{};
  bool per_row_ = false;
};

template <class Exec, class T>
using PerRow = BasicPerRow<typename Exec::memory_space, T>;

}  // namespace winnow
