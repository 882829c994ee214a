// The fastest GPU kernels need rows with 16-byte alignment. Copying other rows through the workspace costs far less
// than the kernels that read them in place.
#pragma once

#include <algorithm>
#include <array>

#include "core/call.hpp"
#include "primitives/dynamic_float_tensor.hpp"

namespace winnow::detail {

struct RowCopy {
  Strided<std::uint8_t, 4> from;
  Strided<std::uint8_t, 4> to;
  std::array<std::int64_t, 4> shape;
  int element_bytes;
};

template <class Exec>
void launch_row_copy(const Call<Exec>& call, const RowCopy& copy);

/// Replaces a call's unaligned arguments by copies. With a counting arena it gives a plan their new strides.
class AlignedCopies {
 public:
  /// Returns whether the copies of this many 16-bit inputs and float outputs fit in 1 GiB.
  static bool can_hold(double input_elements, double output_elements) {
    return 2 * input_elements + 4 * output_elements <= 0x1p30;
  }

  template <class T, int Rank>
  void replace_input(Arena& workspace, Strided<T, Rank>& rows, const std::array<std::int64_t, 4>& shape,
                     int element_bytes = sizeof(T)) {
    if constexpr (Rank < 4) {
      auto with_axis = with_leading_axis(rows);
      replace_input(workspace, with_axis, shape, element_bytes);
      rows.data = with_axis.data;
      std::copy_n(with_axis.stride + 1, Rank, rows.stride);
    } else if (!rows_aligned(rows, 16)) {
      const auto copy = allocate_packed(workspace, shape, element_bytes, element_bytes);
      inputs_.at(input_count_++) = {as_bytes(rows), copy, shape, element_bytes};
      rows.data = reinterpret_cast<T*>(copy.data);
      for (int axis = 0; axis < Rank; ++axis) rows.stride[axis] = copy.stride[axis] / std::int64_t{sizeof(T)};
    }
  }

  /// A plan has no output argument. So the output is copied only if an input is, and is then sized for floats.
  void replace_output(Arena& workspace, DynamicFloatTensor<4>& values, const std::array<std::int64_t, 4>& shape) {
    if (input_count_ == 0) return;
    const int element_bytes = values.is_float ? 4 : 2;
    const auto copy = allocate_packed(workspace, shape, element_bytes, sizeof(float));
    if (rows_aligned(values.bytes, 16)) return;
    output_ = {copy, values.bytes, shape, element_bytes};
    values.bytes = copy;
  }

  template <class Exec>
  void copy_inputs(const Call<Exec>& call) const {
    if constexpr (is_simt<Exec>) {
      for (int i = 0; i < input_count_; ++i) launch_row_copy(call, inputs_[i]);
    }
  }

  template <class Exec>
  void copy_output(const Call<Exec>& call) const {
    if constexpr (is_simt<Exec>) {
      if (output_.to) launch_row_copy(call, output_);
    }
  }

 private:
  /// A row has a multiple of 16 bytes.
  static Strided<std::uint8_t, 4> allocate_packed(Arena& workspace, const std::array<std::int64_t, 4>& shape,
                                                  int element_bytes, int capacity_bytes) {
    const std::int64_t row = shape[3] * element_bytes;
    return {workspace.allocate<std::uint8_t>(shape[0] * shape[1] * shape[2] * shape[3] * capacity_bytes),
            {shape[1] * shape[2] * row, shape[2] * row, row, element_bytes}};
  }

  std::array<RowCopy, 3> inputs_{};
  int input_count_ = 0;
  RowCopy output_{};
};

}  // namespace winnow::detail
