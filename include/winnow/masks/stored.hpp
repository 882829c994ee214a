// A mask that is stored in memory, as a tensor or as a tile map. `MaterializedMask` and `TileMap` are its public
// interfaces.
#pragma once

#include <winnow/masks/tiles.hpp>
#include <winnow/types.hpp>

#include <cmath>

namespace winnow {

/// A tile map's tiles have this many rows and columns.
inline constexpr int map_tile = 64;

namespace detail {

enum class MaskEncoding : std::uint8_t { none, boolean, float32, bfloat16, float16, tile_bits, tile_values };

/// A tensor's element as a bias, which is `hidden_score` if it hides. Booleans are read as bytes.
KOKKOS_FORCEINLINE_FUNCTION float bias_of(std::uint8_t shown) { return shown != 0 ? 0 : hidden_score; }
KOKKOS_FORCEINLINE_FUNCTION float bias_of(float value) { return value <= hiding_bias ? hidden_score : value; }
KOKKOS_FORCEINLINE_FUNCTION float bias_of(bfloat16 value) { return bias_of(static_cast<float>(value)); }
inline constexpr std::uint16_t lowest_float16 = 0xFBFF;
KOKKOS_FORCEINLINE_FUNCTION float bias_of(float16 value) {
  return value.bits == lowest_float16 ? hidden_score : static_cast<float>(value);
}

KOKKOS_FORCEINLINE_FUNCTION std::uint8_t hiding(std::uint8_t /*type*/) { return 0; }
KOKKOS_FORCEINLINE_FUNCTION float hiding(float /*type*/) { return hidden_score; }
KOKKOS_FORCEINLINE_FUNCTION bfloat16 hiding(bfloat16 /*type*/) { return bfloat16::from_bits(0xFF80); }
KOKKOS_FORCEINLINE_FUNCTION float16 hiding(float16 /*type*/) { return float16::from_bits(lowest_float16); }

/// One row of one tile. Columns past its `count` elements are masked.
struct MaskSegment {
  const void* data = nullptr;
  int count = 0;

  template <class Element>
  [[nodiscard]] KOKKOS_FORCEINLINE_FUNCTION Element at(int i) const {
    return i < count ? static_cast<const Element*>(data)[i] : hiding(Element{});
  }
  template <class Element>
  [[nodiscard]] KOKKOS_FORCEINLINE_FUNCTION MaskSegment from(int i) const {
    return {count > 0 ? static_cast<const Element*>(data) + i : nullptr, count - i};
  }
  /// The visible keys, from a map that stores a set bit for each hidden one.
  [[nodiscard]] KOKKOS_FORCEINLINE_FUNCTION std::uint64_t bits() const {
    return count > 0 ? ~*static_cast<const std::uint64_t*>(data) : 0;
  }
};

struct StoredMask {
  /// The tensor, or the partial tiles as [slot, head, row] segments, which follow one segment of zeros.
  const std::uint8_t* data = nullptr;
  std::int64_t strides[3] = {};  // In bytes: a tensor's batch or a map's slot, then head and row.
  /// A tensor's, in bytes. Its booleans may be integers of any size. The library's kernels read only a tensor that
  /// `is_packed`, and its ops convert the others.
  std::int64_t column_stride = 0;
  int element_bytes = 0;
  /// Optional with a tensor. [batch, tile row, tile column]: the status, and above its two bits a partial tile's slot.
  const std::uint32_t* tiles = nullptr;
  SequenceValues start_pos{};
  int batches = 1;  // These two broadcast if they are 1.
  int heads = 1;
  int rows = 0;
  int stored_rows = 0;     // `rows`, or 1 if an op broadcasts a single row.
  int first_position = 0;  // Of row 0, without `start_pos`.
  int columns = 0;
  int rank = 4;
  MaskEncoding encoding = MaskEncoding::none;

  KOKKOS_INLINE_FUNCTION explicit operator bool() const { return encoding != MaskEncoding::none; }
  [[nodiscard]] KOKKOS_INLINE_FUNCTION bool is_tensor() const { return *this && encoding < MaskEncoding::tile_bits; }
  [[nodiscard]] KOKKOS_INLINE_FUNCTION int tile_rows() const { return tiles_over(stored_rows, map_tile); }
  [[nodiscard]] KOKKOS_INLINE_FUNCTION int tile_columns() const { return tiles_over(columns, map_tile); }

  /// Calls `visit` with a value of the type of the stored elements, which are not bits.
  template <class Visit>
  KOKKOS_FORCEINLINE_FUNCTION auto with_element(const Visit& visit) const {
    if (encoding == MaskEncoding::boolean) return visit(std::uint8_t{});
    if (encoding == MaskEncoding::bfloat16) return visit(bfloat16{});
    if (encoding == MaskEncoding::float16) return visit(float16{});
    return visit(float{});
  }

  [[nodiscard]] KOKKOS_INLINE_FUNCTION int start_of(int seq) const {
    return start_pos ? start_pos[seq] : first_position;
  }

  [[nodiscard]] bool is_packed() const {
    return !is_tensor() || ((column_stride == element_bytes || columns == 1) &&
                            (encoding != MaskEncoding::boolean || element_bytes == 1));
  }

  /// The stored row of a query position. Unsigned, so that one test finds it out of range on either side.
  [[nodiscard]] KOKKOS_INLINE_FUNCTION unsigned row_of(int seq, int q) const {
    return static_cast<unsigned>(q) - static_cast<unsigned>(start_of(seq));
  }

  [[nodiscard]] KOKKOS_INLINE_FUNCTION bool covers(int seq, int first_q, int count) const {
    return count <= rows && row_of(seq, first_q) <= static_cast<unsigned>(rows - count);
  }

  [[nodiscard]] KOKKOS_INLINE_FUNCTION std::uint32_t tile(int batch, int tile_row, int tile_column) const {
    return tiles[(std::int64_t{batch} * tile_rows() + (stored_rows == 1 ? 0 : tile_row)) * tile_columns() +
                 tile_column];
  }

  /// `coord.k` is a multiple of `map_tile`. Any coordinate may be out of range.
  [[nodiscard]] KOKKOS_INLINE_FUNCTION MaskSegment segment(MaskCoord coord) const {
    const int batch = batches == 1 ? 0 : coord.batch;
    const int head = heads == 1 ? 0 : coord.head;
    const unsigned row = row_of(coord.batch, coord.q);
    if (!below(batch, batches) || !below(head, heads) || !below(row, rows) || !below(coord.k, columns)) return {};
    const std::uint8_t* of_head = data + head * strides[1];
    if (is_tensor()) {
      const std::int64_t skipped = with_element([&](auto element) { return coord.k * sizeof(element); });
      return {of_head + batch * strides[0] + row * strides[2] + skipped, columns - coord.k};
    }
    const std::uint32_t entry = tile(batch, static_cast<int>(row / map_tile), coord.k / map_tile);
    const auto status = static_cast<TileMaskStatus>(entry % 4);
    if (status != TileMaskStatus::partial) return {data - strides[2], status == TileMaskStatus::full ? 0 : map_tile};
    return {of_head + entry / 4 * strides[0] + row % map_tile * strides[2], map_tile};
  }

  [[nodiscard]] KOKKOS_INLINE_FUNCTION bool only_hides() const {
    return encoding == MaskEncoding::boolean || encoding == MaskEncoding::tile_bits;
  }

  /// For a mask that only hides.
  [[nodiscard]] KOKKOS_INLINE_FUNCTION bool shows(MaskCoord coord) const {
    if (!below(coord.k, columns)) return false;
    const int i = coord.k % map_tile;
    const MaskSegment stored = segment({coord.batch, coord.head, coord.q, coord.k - i});
    return (encoding == MaskEncoding::tile_bits ? stored.bits() >> i & 1 : stored.at<std::uint8_t>(i)) != 0;
  }

  [[nodiscard]] KOKKOS_INLINE_FUNCTION float bias(MaskCoord coord) const {
    if (only_hides()) return shows(coord) ? 0 : hidden_score;
    if (!below(coord.k, columns)) return hidden_score;
    const int i = coord.k % map_tile;
    const MaskSegment stored = segment({coord.batch, coord.head, coord.q, coord.k - i});
    return with_element([&](auto element) { return bias_of(stored.at<decltype(element)>(i)); });
  }

  /// Unlike the members above, it reads a tensor of any layout. A `start_pos` outside int32 gives NaN.
  [[nodiscard]] KOKKOS_INLINE_FUNCTION float mask(MaskCoord coord, float score) const {
    if (start_pos.get_int64(coord.batch) != start_pos[coord.batch]) return NAN;
    const float added = is_tensor() ? read_tensor_bias(coord) : bias(coord);
    return added == hidden_score ? hidden_score : score + added;
  }

  [[nodiscard]] KOKKOS_INLINE_FUNCTION TileMaskStatus status(int seq, TileOffset offset, TileSize size) const {
    const int batch = batches == 1 ? 0 : seq;
    const std::int64_t top = std::int64_t{offset.row} - start_of(seq);
    if (top >= rows || top + size.rows <= 0 || offset.column >= columns || rows == 0 || !below(batch, batches)) {
      return TileMaskStatus::full;
    }
    if (tiles == nullptr) return TileMaskStatus::partial;
    const KeyRange down = KeyRange{static_cast<int>(top), static_cast<int>(top + size.rows)} & KeyRange{0, rows};
    const KeyRange across = KeyRange{offset.column, offset.column + size.columns} & KeyRange{0, columns};
    const bool overhangs = down.last - down.first < size.rows || across.last - across.first < size.columns;
    // What overhangs is hidden.
    TileMaskStatus status = overhangs ? TileMaskStatus::full : TileMaskStatus::unknown;
    for (int row = down.first / map_tile; row * map_tile < down.last; ++row) {
      for (int column = across.first / map_tile; column * map_tile < across.last; ++column) {
        const auto own = static_cast<TileMaskStatus>(tile(batch, row, column) % 4);
        status = status == TileMaskStatus::unknown ? own : joined(status, own);
      }
    }
    return status;
  }

 private:
  [[nodiscard]] KOKKOS_INLINE_FUNCTION float read_tensor_bias(MaskCoord coord) const {
    const MaskSegment row = segment({coord.batch, coord.head, coord.q, 0});
    if (!below(coord.k, row.count)) return hidden_score;
    const std::uint8_t* element = static_cast<const std::uint8_t*>(row.data) + coord.k * column_stride;
    if (encoding != MaskEncoding::boolean) {
      return with_element([&](auto type) { return bias_of(*reinterpret_cast<const decltype(type)*>(element)); });
    }
    std::uint8_t bits = 0;
    for (int i = 0; i < element_bytes; ++i) bits |= element[i];
    return bias_of(bits);
  }

  KOKKOS_INLINE_FUNCTION static bool below(unsigned index, int count) { return index < static_cast<unsigned>(count); }
};

}  // namespace detail
}  // namespace winnow
