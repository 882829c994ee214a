// Fits a mask argument to a call: checks its shape, converts its Views and broadcasts it.
#pragma once

#include <winnow/masks.hpp>

#include <optional>

#include "core/call.hpp"

namespace winnow::detail {

/// The shape of a call's scores. `queries` and `keys` are absent if they differ between sequences.
struct ScoreShape {
  std::int64_t batch;
  std::int64_t heads;
  int max_keys;  // Of any sequence.
  std::optional<std::int64_t> queries{};
  std::optional<std::int64_t> keys{};
};

/// Throws unless `mask` fits `scores`, and returns it with a single row or column of its tensor broadcast.
RuntimeMask broadcast_mask(const Checks& checks, RuntimeMask mask, const ScoreShape& scores);

MemoryLayout get_layout(const SequenceValues& values);
/// For a mask that `is_tensor`. The axes are batch, head, row and column.
MemoryLayout get_layout(const StoredMask& stored);

template <class Exec>
SequenceValues convert_values(const Call<Exec>& call, const SequenceValues& values) {
  if (!values.is_int64) return values;
  const auto converted = call.convert(ConversionKind::int64_to_int32, get_layout(values));
  return {reinterpret_cast<const std::int32_t*>(converted.data), 1, values.count};
}

/// Returns a mask that `is_packed`: `stored` itself, or one over a copy of its tensor.
template <class Exec>
StoredMask pack_tensor(const Call<Exec>& call, StoredMask stored) {
  if (stored.is_packed()) return stored;
  const bool is_boolean = stored.encoding == MaskEncoding::boolean;
  const auto packed =
      call.convert(is_boolean ? ConversionKind::integer_to_bool : ConversionKind::copy, get_layout(stored));
  stored.data = packed.data;
  std::copy_n(packed.stride, 3, stored.strides);
  stored.column_stride = packed.stride[3];
  stored.element_bytes = static_cast<int>(packed.stride[3]);
  return stored;
}

/// Returns the mask as kernels read it. `add_sequence_check` then maps its rows to queries.
template <class Exec>
RuntimeMask bind_mask(const Call<Exec>& call, const Mask<Exec>& argument, const ScoreShape& scores) {
  RuntimeMask mask = broadcast_mask(call, argument, scores);
  for (const Owner& owner : argument.get_owners()) call.arguments().retain(owner);
  if (mask.stored.is_tensor()) call.arguments().add("the mask's tensor", get_layout(mask.stored), false);
  if (mask.stored.start_pos) call.arguments().add("the mask's start_pos", get_layout(mask.stored.start_pos), false);
  constexpr const char* length_names[] = {"the mask's lengths", "the mask's second lengths",
                                          "the mask's third lengths"};
  for (int i = 0; i < mask.range_count; ++i) {
    SequenceValues& lengths = mask.ranges[i].lengths;
    if (lengths) call.arguments().add(length_names[i], get_layout(lengths), false);
    lengths = convert_values(call, lengths);
  }
  mask.stored = pack_tensor(call, mask.stored);
  mask.stored.start_pos = convert_values(call, mask.stored.start_pos);
  return mask;
}

}  // namespace winnow::detail
