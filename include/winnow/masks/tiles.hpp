// The terms in which masks speak of scores and of tiles of scores.
#pragma once

#include <Kokkos_Core.hpp>

#include <algorithm>
#include <cstdint>
#include <limits>

namespace winnow {

/// `q` is the query's absolute position, cached prefix included.
struct MaskCoord {
  int batch;
  int head;
  int q;
  int k;
};

struct TileOffset {
  int row;  ///< A query position.
  int column;
};

struct TileSize {
  int rows;
  int columns;
};

/// What a mask does to a tile, for every head.
enum class TileMaskStatus : std::uint8_t {
  no_mask = 0,  ///< Nothing changes.
  partial = 1,  ///< Always a legal answer.
  full = 3,     ///< Every score is hidden.
  unknown = 4,  ///< Of a range of tiles: query each tile.
};

/// Flags that say how a kernel applies the mask to a range of tiles.
enum class MaskStrategy : std::uint8_t {
  none = 0,
  computed = 4,       ///< Call `mask`.
  out_of_bounds = 8,  ///< Hide the keys past the end.
  bitmask = 16,       ///< Use `mask_bits`.
};

KOKKOS_INLINE_FUNCTION constexpr MaskStrategy operator|(MaskStrategy a, MaskStrategy b) {
  return static_cast<MaskStrategy>(static_cast<int>(a) | static_cast<int>(b));
}

/// Whether `strategy` has any of `flags`.
KOKKOS_INLINE_FUNCTION constexpr bool has(MaskStrategy strategy, MaskStrategy flags) {
  return (static_cast<int>(strategy) & static_cast<int>(flags)) != 0;
}

inline constexpr float hidden_score = -std::numeric_limits<float>::infinity();
/// A bias of this or less hides its key.
inline constexpr float hiding_bias = -0x1p100F;

/// Keys `first` to `last` - 1. It is empty unless first < last.
struct KeyRange {
  int first = 0;
  int last = std::numeric_limits<int>::max();

  [[nodiscard]] KOKKOS_INLINE_FUNCTION bool contains(int k) const { return first <= k && k < last; }

  KOKKOS_INLINE_FUNCTION KeyRange operator&(KeyRange other) const {
    return {first > other.first ? first : other.first, last < other.last ? last : other.last};
  }

  /// Bit i says whether it contains `column` + i.
  [[nodiscard]] KOKKOS_INLINE_FUNCTION std::uint32_t bits_from(int column) const {
    return low_bits(last - column) & ~low_bits(first - column);
  }

 private:
  KOKKOS_INLINE_FUNCTION static std::uint32_t low_bits(int count) {
    return count >= 32 ? ~0U : (1U << (count > 0 ? count : 0)) - 1;
  }
};

namespace detail {

/// The status of two tiles taken as one.
KOKKOS_INLINE_FUNCTION TileMaskStatus joined(TileMaskStatus a, TileMaskStatus b) {
  return a == b ? a : TileMaskStatus::partial;
}

/// The status of a tile under two masks in order.
KOKKOS_INLINE_FUNCTION TileMaskStatus under_both(TileMaskStatus a, TileMaskStatus b) {
  return static_cast<TileMaskStatus>(static_cast<int>(a) | static_cast<int>(b));
}

/// The status where either of two masks may unmask a key, and neither adds a bias.
KOKKOS_INLINE_FUNCTION TileMaskStatus under_either(TileMaskStatus a, TileMaskStatus b) {
  return static_cast<TileMaskStatus>(static_cast<int>(a) & static_cast<int>(b));
}

/// Returns the number of tiles that cover `columns`, which may be negative.
KOKKOS_INLINE_FUNCTION int tiles_over(int columns, int tile) { return columns > 0 ? (columns - 1) / tile + 1 : 0; }

/// A number for each sequence, or one for all. Sequences past the end get 0.
struct SequenceValues {
  const std::int32_t* data = nullptr;
  std::int64_t stride = 0;  // In int32 words.
  int count = -1;           // Of an absent argument.
  bool is_int64 = false;

  template <class Tensor>
  static SequenceValues of(const Tensor& tensor) {
    const bool is_int64 = tensor.element_bytes() == sizeof(std::int64_t);
    const std::int64_t count = std::min<std::int64_t>(tensor.extent(0), std::numeric_limits<int>::max());
    return {static_cast<const std::int32_t*>(tensor.data()), tensor.stride(0) * (is_int64 ? 2 : 1),
            static_cast<int>(count), is_int64};
  }
  KOKKOS_INLINE_FUNCTION explicit operator bool() const { return count >= 0; }

  /// Of an int64 value, it returns the low word. The library's ops convert such values before their kernels run.
  KOKKOS_INLINE_FUNCTION int operator[](int sequence) const {
    if (count == 1) return *data;
    return sequence >= 0 && sequence < count ? data[sequence * stride] : 0;
  }

  /// Returns the whole value, also of an int64.
  [[nodiscard]] KOKKOS_INLINE_FUNCTION std::int64_t get_int64(int sequence) const {
    if (!is_int64) return (*this)[sequence];
    const std::int64_t high_word = SequenceValues{data + 1, stride, count}[sequence];
    return high_word << 32 | static_cast<std::uint32_t>((*this)[sequence]);
  }
};

}  // namespace detail
}  // namespace winnow
