// Kernels read indices as int32, settings as float and masks in contiguous rows. A call first converts any other input
// into its workspace, so the kernels have no variant or branch for the other types.
#pragma once

#include <winnow/error.hpp>

#include <cstdint>
#include <limits>

#include "core/overlap.hpp"
#include "core/strided.hpp"

namespace winnow::detail {

/// What an int64 value outside int32's range becomes by default. It is a fault as a length, offset, position or page.
inline constexpr std::int32_t overflow_marker = std::numeric_limits<std::int32_t>::min();

/// How a conversion treats an int64 value outside int32's range.
struct OverflowPolicy {
  std::int32_t replacement = overflow_marker;
  /// For an argument that accepts the replacement: the conversion itself reports `fault`, for the `rows_per_index` rows
  /// that belong to the value's index on `row_axis`.
  Fault fault = Fault::none;
  int row_axis = 0;
  int rows_per_index = 1;
};

enum class ConversionKind { copy, int64_to_int32, bfloat16_to_float, float16_to_float, integer_to_bool };

struct Conversion {
  ConversionKind kind;
  MemoryLayout source;
  Strided<std::uint8_t, MemoryLayout::max_rank> target;  // Has the source's axes. Its last one is contiguous.
  OverflowPolicy overflow;
};

}  // namespace winnow::detail
