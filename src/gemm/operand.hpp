// The operands of a tile GEMM in a team's scratch. They hold bfloat16 for warps, and float for a `SerialTeam`.
#pragma once

#include <type_traits>

#include "core/arena.hpp"
#include "primitives/async_copy.hpp"

namespace winnow::detail {

/// The N of every tile GEMM. Its K is a multiple of `k_block_size`.
inline constexpr int tile_columns = 32;
inline constexpr int k_block_size = 16;

template <bool IsSimt>
using OperandElement = std::conditional_t<IsSimt, bfloat16, float>;

/// A padded row-major tile. As an A operand its rows run along M or, if it is transposed, along K.
template <bool IsSimt>
struct RowMajorTile {
  using Element = OperandElement<IsSimt>;
  Element* data;
  int stride;

  WINNOW_INLINE static RowMajorTile allocate(Arena& arena, int row_count, int width) {
    // A stride of an odd number of 16-byte chunks, or of cache lines, avoids bank and cache set conflicts.
    const int stride = IsSimt ? width + 8 : width | 16;
    return {arena.allocate<Element>(static_cast<std::size_t>(row_count) * stride), stride};
  }
  [[nodiscard]] WINNOW_INLINE RowMajorTile from(int offset) const { return {data + offset, stride}; }
  WINNOW_INLINE Element& operator()(int row, int offset) const { return data[row * stride + offset]; }

  template <class T, int N>
  WINNOW_INLINE void store(int row, int offset, const Pack<T, N>& pack, int count) const {
    auto* target = &(*this)(row, offset);
    if constexpr (!IsSimt) {
      store_pack(target, to_pack<float>(to_floats(pack)), count);
    } else if constexpr (std::is_same_v<T, Element>) {
      *reinterpret_cast<Pack<Element, N>*>(target) = pack;
    } else {
      *reinterpret_cast<Pack<Element, N>*>(target) = to_pack<Element>(to_floats(pack));
    }
  }
};

/// The B operand of a `SerialTeam`, with N as its contiguous axis.
struct PackedOperandB {
  using Element = float;
  float* data;

  WINNOW_INLINE static PackedOperandB allocate(Arena& arena, int columns, int k_count) {
    return {arena.allocate<float>(static_cast<std::size_t>(columns) * k_count)};
  }
  [[nodiscard]] WINNOW_INLINE PackedOperandB from(int k) const { return {&(*this)(0, k)}; }
  WINNOW_INLINE float& operator()(int column, int k) const { return data[k * tile_columns + column]; }

  template <class T, int N>
  WINNOW_INLINE void store(int column, int k, const Pack<T, N>& pack, int count) const {
    const Floats<N> values = to_floats(pack);
    for (int i = 0; i < min(N, count); ++i) (*this)(column, k + i) = values[i];
  }
};

/// The B operand, indexed (n, k).
template <bool IsSimt>
using OperandB = std::conditional_t<IsSimt, RowMajorTile<true>, PackedOperandB>;

/// Copies `width` elements of type `T` from `source(row)` into each of `row_count` rows of `operand`, and zero-fills up
/// to a whole k-block. A null source gives a row of zeros. With `Aligned`, sources and widths are multiples of 16
/// bytes. The operand is ready after `wait_for_copies` and a barrier.
template <class T, bool Aligned, class Team, class Operand, class Source>
WINNOW_INLINE void stage_operand(const Team& team, const Operand& operand, int row_count, int width,
                                 const Source& source) {
  constexpr int pack_size = Team::is_simt ? 16 / sizeof(T) : 64;
  constexpr int in_flight = !Team::is_simt ? 1 : (Aligned ? 4 : 2);
  const int padded_width = round_up(width, k_block_size);
  // A power of two of threads copies one row, so that each thread has the same offset in every row.
  const int shift = Team::is_simt ? find_highest_bit(max(ceil_div(padded_width, pack_size), 1) - 1) + 1 : 0;
  const int row_stride = Team::size >> shift;
  for (int first = team.rank() >> shift; first < row_count; first += in_flight * row_stride) {
    for (int offset = (team.rank() & ((1 << shift) - 1)) * pack_size; offset < padded_width;
         offset += pack_size << shift) {
      const auto address = [&](int row) -> const std::uint8_t* {
        const auto* start = offset < width ? reinterpret_cast<const std::uint8_t*>(source(row)) : nullptr;
        return start ? start + offset * sizeof(T) : nullptr;
      };
      if constexpr (Aligned && std::is_same_v<T, typename Operand::Element>) {
        WINNOW_UNROLL
        for (int i = 0, row = first; i < in_flight && row < row_count; ++i, row += row_stride) {
          const std::uint8_t* from = address(row);
          copy_async_16(&operand(row, offset), from, from != nullptr);
        }
      } else {
        Pack<T, pack_size> packs[in_flight];
        WINNOW_UNROLL
        for (int i = 0, row = first; i < in_flight; ++i, row += row_stride) {
          const std::uint8_t* from = row < row_count ? address(row) : nullptr;
          packs[i] = load_pack<T, pack_size, Aligned>(from, from ? width - offset : 0);
        }
        WINNOW_UNROLL
        for (int i = 0, row = first; i < in_flight; ++i, row += row_stride) {
          if (row < row_count) operand.store(row, offset, packs[i], padded_width - offset);
        }
      }
    }
  }
}

}  // namespace winnow::detail
