// The host side of the masks: validation, intersection, union and broadcasting.
#include "attention/masks/masks.hpp"

#include <winnow/masks.hpp>

#include <string>

#include "core/arithmetic.hpp"

namespace winnow {
namespace detail {
namespace {

constexpr const char* tile_map_hint = "Pass make_tile_map(ctx, mask, shape) instead";

PositionMask intersection_of(const Checks& checks, const PositionMask& a, const PositionMask& b) {
  checks.require(a.chunk == 0 || b.chunk == 0 || a.chunk == b.chunk, "chunks of {} and of {} were given. {}", a.chunk,
                 b.chunk, tile_map_hint);
  checks.require(!a.lengths || !b.lengths, "two padding masks were given. {}", tile_map_hint);
  return {{}, narrower_window(a.window, b.window), max(a.chunk, b.chunk), a.lengths ? a.lengths : b.lengths};
}

void check_range_count(const Checks& checks, int ranges) {
  checks.require(ranges <= RuntimeMask::max_ranges, "the mask is a union of {} masks, expected at most {}. {}", ranges,
                 int{RuntimeMask::max_ranges}, tile_map_hint);
}

void check_values(const Checks& checks, const char* name, const SequenceValues& values, std::int64_t batch) {
  checks.require(!values || values.count == 1 || values.count == batch, "{} has shape [{}], expected [{}] or [1]", name,
                 values.count, batch);
}

}  // namespace

int positive_size(const char* mask, int size) {
  Checks(mask).in_range("the size", size, 1, int32_max);
  return size;
}

StoredMask checked_mask_tensor(const void* data, MaskEncoding encoding, int element_bytes, int rank,
                               const std::int64_t* extents, const std::int64_t* strides, SequenceValues start_pos) {
  const Checks checks("MaterializedMask");
  for (int axis = 0; axis < rank; ++axis)
    checks.in_range("an extent of mask_tensor", extents[axis], 0, max_mask_extent);
  const auto rows = static_cast<int>(extents[rank - 2]);
  const auto columns = static_cast<int>(extents[rank - 1]);
  const StoredMask stored{.data = static_cast<const std::uint8_t*>(data),
                          .strides = {rank >= 3 ? strides[0] * element_bytes : 0,
                                      rank == 4 ? strides[1] * element_bytes : 0, strides[rank - 2] * element_bytes},
                          .column_stride = strides[rank - 1] * element_bytes,
                          .element_bytes = element_bytes,
                          .start_pos = start_pos,
                          .batches = rank >= 3 ? static_cast<int>(extents[0]) : 1,
                          .heads = rank == 4 ? static_cast<int>(extents[1]) : 1,
                          .rows = rows,
                          .stored_rows = rows,
                          .first_position = columns - rows,
                          .columns = columns,
                          .rank = rank,
                          .encoding = encoding};
  if (stored.batches != 1) check_values(checks, "start_pos", start_pos, stored.batches);
  return stored;
}

MemoryLayout get_layout(const SequenceValues& values) {
  const std::int64_t stride = values.stride * std::int64_t{sizeof(std::int32_t)};
  return {reinterpret_cast<std::intptr_t>(values.data), {values.count}, {stride}, 1, values.is_int64 ? 8 : 4};
}

MemoryLayout get_layout(const StoredMask& stored) {
  return {reinterpret_cast<std::intptr_t>(stored.data),
          {stored.batches, stored.heads, stored.stored_rows, stored.columns},
          {stored.strides[0], stored.strides[1], stored.strides[2], stored.column_stride},
          4,
          stored.element_bytes};
}

RuntimeMask intersection_of(const RuntimeMask& a, const RuntimeMask& b) {
  const Checks checks("intersect");
  checks.require(!a.stored || !b.stored, "both masks hold a tensor or a tile map. {}", tile_map_hint);
  RuntimeMask both{{}, a.range_count * b.range_count, {}, a.stored ? a.stored : b.stored};
  check_range_count(checks, both.range_count);
  for (int i = 0; i < both.range_count; ++i) {
    both.ranges[i] = intersection_of(checks, a.ranges[i / b.range_count], b.ranges[i % b.range_count]);
  }
  return both;
}

RuntimeMask union_of(const RuntimeMask& a, const RuntimeMask& b) {
  const Checks checks("unite");
  checks.require(!a.stored && !b.stored, "a mask holds a tensor or a tile map. {}", tile_map_hint);
  check_range_count(checks, a.range_count + b.range_count);
  RuntimeMask either = a;
  for (int i = 0; i < b.range_count; ++i) either.ranges[either.range_count++] = b.ranges[i];
  return either;
}

RuntimeMask broadcast_mask(const Checks& checks, RuntimeMask mask, const ScoreShape& scores) {
  for (int i = 0; i < mask.range_count; ++i) {
    check_values(checks, "the padding mask's lengths", mask.ranges[i].lengths, scores.batch);
  }
  StoredMask& stored = mask.stored;
  if (!stored) return mask;
  check_values(checks, "the mask's start_pos", stored.start_pos, scores.batch);
  const bool has_one_position = scores.queries == 1 && scores.keys;
  const bool broadcasts_row = stored.is_tensor() && stored.rows == 1 && !stored.start_pos && !has_one_position;
  const bool broadcasts_column = stored.is_tensor() && stored.columns == 1 && scores.max_keys != 1;
  const bool fits = (stored.batches == 1 || stored.batches == scores.batch) &&
                    (stored.heads == 1 || stored.heads == scores.heads) &&
                    (broadcasts_row || stored.rows == scores.queries.value_or(stored.rows)) &&
                    (broadcasts_column || stored.columns == scores.keys.value_or(stored.columns));
  if (!fits) {
    const auto text = [](std::optional<std::int64_t> extent) { return extent ? std::to_string(*extent) : "any"; };
    checks.require(false, "the mask has shape [{}{}{}, {}], expected [{}, {}, {}, {}], or 1 to broadcast an axis",
                   stored.rank >= 3 ? fmt::format("{}, ", stored.batches) : "",
                   stored.rank == 4 ? fmt::format("{}, ", stored.heads) : "", stored.rows, stored.columns, scores.batch,
                   scores.heads, text(scores.queries), text(scores.keys));
  }
  if (broadcasts_column) {
    stored.columns = min(scores.max_keys, max_mask_extent);
    stored.first_position = stored.columns - stored.rows;
    stored.column_stride = 0;
    stored.tiles = nullptr;
  }
  if (broadcasts_row) {
    stored.rows = int32_max;
    stored.first_position = -max_mask_extent;
    stored.strides[2] = 0;
  }
  return mask;
}

}  // namespace detail

PositionMask mask_named(std::string_view name, int size) {
  const detail::Checks checks("mask_named");
  if (name == NullMask::name() || name == CausalMask::name()) {
    checks.require(size == 0, "size is {}, but a {} mask has none", size, name);
    return {{}, name == CausalMask::name() ? detail::unbounded : 0};
  }
  if (name == SlidingWindowMask::name() || name == "sliding_window_causal") {
    return {{}, SlidingWindowMask(size).sliding_window_size()};
  }
  checks.require(
      name == ChunkedMask::name() || name == "chunked_causal",
      "name is '{}', expected null, causal, sliding_window, sliding_window_causal, chunked or chunked_causal", name);
  return {{}, name == ChunkedMask::name() ? 0 : detail::unbounded, ChunkedMask(size).chunk_size()};
}

}  // namespace winnow
