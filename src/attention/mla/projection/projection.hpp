// output[token, head] = weights[head] * input[token, head], with block-scaled weights.
#pragma once

#include <winnow/mla_decode.hpp>

#include <span>

#include "core/strided.hpp"
#include "core/tensor_checks.hpp"
#include "launch/team.hpp"

namespace winnow::detail {

/// The maximum number of inputs, and of outputs, of one head.
inline constexpr int max_projection_width = 1 << 14;

struct Projection {
  Strided<const std::uint8_t, 3> codes;  // Strides in bytes.
  Strided<const float, 3> scales;        // Optional.
  Strided<const bfloat16, 3> input;
  Strided<bfloat16, 3> output;
  bool fp8_codes;
  bool quantize_input;
  int row_shift;  // log2 of the outputs in a block of scales.
  int column_shift;
  int tokens;
  int heads;
  int outputs;
  int inputs;
  // Only the sm90 kernel reads these two.
  bool is_transposed = false;  // It multiplies by the transpose of the weights.
  float factor = 1;            // Of the outputs.

  [[nodiscard]] WINNOW_INLINE int get_input_width() const { return is_transposed ? outputs : inputs; }
  [[nodiscard]] WINNOW_INLINE int get_output_width() const { return is_transposed ? inputs : outputs; }

  /// Returns the projection with the weights of `count` heads from `first` on. The caller sets its input and output.
  [[nodiscard]] Projection select_heads(int first, int count) const {
    Projection selected = *this;
    selected.codes.data = codes.at(first);
    if (scales) selected.scales.data = scales.at(first);
    selected.heads = count;
    return selected;
  }

  /// Returns the weights to prefetch into L2: at most 16 MiB, and none unless they are contiguous.
  [[nodiscard]] std::span<const std::uint8_t> get_prefetch_range() const {
    const std::int64_t head_bytes = std::int64_t{outputs} * inputs * codes.stride[2];
    const bool packed = codes.stride[0] == head_bytes && rows_aligned(codes, 16);
    return {codes.data, static_cast<std::size_t>(packed ? min<std::int64_t>(heads * head_bytes, 16 << 20) : 0)};
  }

  /// Returns whether the aligned kernel applies, which checks no access and cannot quantize.
  [[nodiscard]] bool is_aligned() const {
    return !quantize_input && (inputs | outputs) % 16 == 0 && rows_aligned(codes, 16) && rows_aligned(input, 16) &&
           rows_aligned(output, 16);
  }
};

/// Checks weights of shape [heads, outputs, inputs]. The caller sets the projection's input and output.
template <class Exec>
Projection validate_projection(const TensorChecks& checks, const char* name, const char* scales_name,
                               const BlockScaledWeights<Exec>& weights, const std::array<std::int64_t, 3>& shape,
                               int tokens, bool quantize_input) {
  const auto [heads, outputs, inputs] = shape;
  checks.require(outputs > 0 && max(outputs, inputs) <= max_projection_width,
                 "{} would have {} outputs and {} inputs a head, expected at least 1 output and at most {} of each",
                 name, outputs, inputs, max_projection_width);
  checks.rows(name, weights.codes, shape);
  const auto is_block = [](int size) { return size == 64 || size == 128; };
  checks.require(is_block(weights.block_rows) && is_block(weights.block_columns),
                 "{} has block_rows {} and block_columns {}, expected 64 or 128", name, weights.block_rows,
                 weights.block_columns);
  const bool fp8_codes = weights.codes.template holds<float8_e4m3>();
  if (fp8_codes || weights.scales) {
    checks.shape(scales_name, weights.scales,
                 {heads, ceil_div(outputs, weights.block_rows), ceil_div(inputs, weights.block_columns)});
  }
  return {.codes = as_const(strided_bytes(weights.codes)),
          .scales = strided(weights.scales),
          .input = {},
          .output = {},
          .fp8_codes = fp8_codes,
          .quantize_input = quantize_input,
          .row_shift = find_highest_bit(weights.block_rows),
          .column_shift = find_highest_bit(weights.block_columns),
          .tokens = tokens,
          .heads = static_cast<int>(heads),
          .outputs = static_cast<int>(outputs),
          .inputs = static_cast<int>(inputs)};
}

}  // namespace winnow::detail
