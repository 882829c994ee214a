// Arguments laid out with gaps and margins, to show that an op follows strides and writes nowhere else.
#pragma once

#include <winnow/tensor.hpp>

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <memory>
#include <numeric>
#include <stdexcept>
#include <vector>

#include "support/catch.hpp"
#include "support/guarded_memory.hpp"
#include "support/numbers.hpp"

namespace winnow::test {

/// Guarded memory that passes as a tensor argument, or as an absent one if it has no values. Copies share it.
template <class Exec, class T, int Rank>
class GuardedTensor {
 public:
  using Shape = std::array<std::int64_t, Rank>;

  GuardedTensor() = default;
  GuardedTensor(const std::vector<T>& values, const Shape& extents, Spacing spacing)
      : extents_(extents), count_(std::ssize(values)) {
    if (count_ == 0) return;
    if (count_ != std::accumulate(extents.begin(), extents.end(), std::int64_t{1}, std::multiplies{})) {
      throw std::invalid_argument("GuardedTensor: the values do not fill the extents");
    }
    const std::vector<std::int64_t> axes(extents.begin(), extents.end());
    memory_ = std::make_shared<GuardedMemory<Exec>>(values.data(), static_cast<int>(sizeof(T)), axes, spacing);
    for (int axis = 0; axis < Rank; ++axis) strides_[axis] = memory_->stride(axis);
    if constexpr (std::is_same_v<T, std::int32_t>) {
      if (spacing.uses_int64)
        int64_copy_ =
            std::make_shared<Int64Copy>(std::vector<std::int64_t>(values.begin(), values.end()), extents, spacing);
    }
  }

  template <class... Elements>
  operator BasicTensor<typename Exec::memory_space, Rank, Elements...>() const {
    if constexpr (std::is_same_v<T, std::int32_t> && (std::is_same_v<const std::int64_t, const Elements> || ...)) {
      if (int64_copy_) {
        int64_copy_->is_used = true;
        return int64_copy_->tensor;
      }
    }
    return as<BasicTensor<typename Exec::memory_space, Rank, Elements...>, T>();
  }

  /// The same bits as elements of another type.
  template <class Target, class Element>
  Target as() const {
    if (count_ == 0) return {};
    return {static_cast<Element*>(memory_->data()), extents_, strides_};
  }

  /// The values as they are now. Fails the test if a gap or margin has changed.
  std::vector<T> read() const {
    std::vector<T> values(count_);
    if (count_ > 0) memory_->read(values.data());
    if constexpr (std::is_same_v<T, std::int32_t>) {
      if (!int64_copy_ || !int64_copy_->is_used) return values;
      const std::vector<std::int64_t> wide = int64_copy_->tensor.read();
      values.assign(wide.begin(), wide.end());
      if (!std::equal(wide.begin(), wide.end(), values.begin())) FAIL("an int64 output is outside int32");
    }
    return values;
  }

  std::shared_ptr<void> owner() const { return std::make_shared<GuardedTensor>(*this); }

 private:
  struct Int64Copy {
    Int64Copy(const std::vector<std::int64_t>& values, const Shape& extents, Spacing spacing)
        : tensor(values, extents, spacing) {}

    GuardedTensor<Exec, std::int64_t, Rank> tensor;
    bool is_used = false;
  };

  std::shared_ptr<Int64Copy> int64_copy_;
  Shape extents_{};
  Shape strides_{};
  std::int64_t count_ = 0;
  std::shared_ptr<GuardedMemory<Exec>> memory_;
};

/// The same for real numbers whose type is chosen at run time.
template <class Exec, int Rank>
class GuardedFloatTensor {
 public:
  GuardedFloatTensor(const oracle::Vector& values, Real type, const std::array<std::int64_t, Rank>& extents,
                     Spacing spacing)
      : type_(type) {
    if (type == Real::f32) {
      floats_ = GuardedTensor<Exec, float, Rank>(downcast<float>(values), extents, spacing);
      return;
    }
    std::vector<std::uint16_t> codes(values.size());
    for (std::size_t i = 0; i < codes.size(); ++i) codes[i] = format().encode(values[i]);
    codes_ = GuardedTensor<Exec, std::uint16_t, Rank>(codes, extents, spacing);
  }

  template <class... Elements>
  operator BasicTensor<typename Exec::memory_space, Rank, Elements...>() const {
    using Target = BasicTensor<typename Exec::memory_space, Rank, Elements...>;
    if constexpr (is_among<float, Elements...>) {
      if (type_ == Real::f32) return floats_.template as<Target, float>();
    }
    if constexpr (is_among<float16, Elements...>) {
      if (type_ == Real::f16) return codes_.template as<Target, float16>();
    }
    if constexpr (is_among<bfloat16, Elements...>) {
      if (type_ == Real::bf16) return codes_.template as<Target, bfloat16>();
    }
    throw std::invalid_argument("GuardedFloatTensor: the argument does not take this type");
  }

  oracle::Vector read() const {
    oracle::Vector values = upcast(floats_.read());
    for (const std::uint16_t code : codes_.read()) values.push_back(format().decode(code));
    return values;
  }

  std::shared_ptr<void> owner() const { return type_ == Real::f32 ? floats_.owner() : codes_.owner(); }

 private:
  template <class T, class... Elements>
  static constexpr bool is_among = (std::is_same_v<const T, const Elements> || ...);

  oracle::FloatFormat format() const { return type_ == Real::f16 ? oracle::f16 : oracle::bf16; }

  Real type_;
  GuardedTensor<Exec, float, Rank> floats_;
  GuardedTensor<Exec, std::uint16_t, Rank> codes_;
};

/// Lays out a call's arguments with one spacing, and keeps them alive.
template <class Exec>
class GuardedArguments {
 public:
  explicit GuardedArguments(Spacing spacing) : spacing_(spacing) {}

  template <class T, class... Extents>
  GuardedTensor<Exec, T, sizeof...(Extents)> operator()(const std::vector<T>& values, Extents... extents) {
    return retain(
        GuardedTensor<Exec, T, sizeof...(Extents)>(values, {static_cast<std::int64_t>(extents)...}, spacing_));
  }

  template <class T>
  GuardedTensor<Exec, T, 1> operator()(const std::vector<T>& values) {
    return retain(GuardedTensor<Exec, T, 1>(values, {std::ssize(values)}, spacing_));
  }

  template <class... Extents>
  GuardedFloatTensor<Exec, sizeof...(Extents)> reals(const oracle::Vector& values, Real type, Extents... extents) {
    const std::array<std::int64_t, sizeof...(Extents)> shape{static_cast<std::int64_t>(extents)...};
    // A floating-point argument of rank 1 is a row, so it is contiguous.
    return retain(
        GuardedFloatTensor<Exec, sizeof...(Extents)>(values, type, shape, {spacing_.offset, spacing_.padding}));
  }

  /// An output whose every element starts as `value`.
  template <class T, class... Extents>
  GuardedTensor<Exec, T, sizeof...(Extents)> output(T value, Extents... extents) {
    return (*this)(std::vector<T>((static_cast<std::size_t>(extents) * ...), value), extents...);
  }

 private:
  template <class AnyTensor>
  AnyTensor retain(const AnyTensor& tensor) {
    owners_.push_back(tensor.owner());
    return tensor;
  }

  Spacing spacing_;
  std::vector<std::shared_ptr<void>> owners_;
};

}  // namespace winnow::test
