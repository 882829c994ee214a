// The rows of a query block as both kernels of masked attention see them: their mask and their output.
#pragma once

#include "attention/common/epilogue.hpp"
#include "attention/common/tile_softmax.hpp"
#include "attention/dense/blocks.hpp"
#include "attention/masks/bias.hpp"

namespace winnow::detail {

struct BlockRows {
  const MaskedAttention& attention;
  const Blocking& blocking;
  const QueryBlock& block;

  [[nodiscard]] WINNOW_INLINE const AttentionOutput& get_output() const { return attention.output; }

  [[nodiscard]] WINNOW_INLINE OutputIndex get_output_index(int row) const {
    const auto [token, head] = blocking.get_row(row);
    return {block.split * attention.sequences.batch_count + block.batch_index, block.first_token + token,
            block.first_head + head, static_cast<bool>((token < block.tokens) & (head < block.heads))};
  }

  /// Requests a retry if a masked key may have affected a warp's rows. Such a key makes a row's inverse sum NaN, and
  /// its value the same columns of every row, so one row of `accumulator` is enough.
  template <class Tile, int Rows>
  WINNOW_INLINE void check_finite(Tile& accumulator, const Floats<Rows>& inverse_sums) const {
    Floats<Rows> probes{};
    accumulator.for_each([&](int r, int /*offset*/, float value) { probes[r] = value * 0 + probes[r]; });
    float probe = probes[0];
    WINNOW_UNROLL
    for (int r = 0; r < Rows; ++r) probe += inverse_sums[r];
    if (!(fabsf(probe) < infinity)) Kokkos::atomic_fetch_or(&attention.retry->is_requested, 1U);
  }
};

/// One warp's rows. `Scores` is the kernel's warp tile.
template <class Scores>
class WarpRows : public Epilogue<Scores, BlockRows> {
  using Base = Epilogue<Scores, BlockRows>;
  using Base::lane_, Base::rows_, Base::thread_rows;

 public:
  WINNOW_INLINE WarpRows(const BlockRows& rows, int first_row, int lane) : Base(rows, first_row, lane) {}

  [[nodiscard]] WINNOW_INLINE const BlockRows& get_block_rows() const { return rows_; }

  /// Adds the stored mask's values, which it reads from global memory.
  WINNOW_INLINE void add_bias(Scores& scores, int column, const ScoreUnit& unit) const {
    const StoredMask& stored = rows_.attention.mask.stored;
    if (stored.encoding == MaskEncoding::tile_bits) return;
    MaskSegment segments[Scores::columns / map_tile][thread_rows];
    for_each_segment(column, [&](int i, int r, MaskSegment segment) { segments[i][r] = segment; });
    stored.with_element([&]<class Element>(Element /*type*/) {
      WINNOW_UNROLL
      for (int i = 0; i < Scores::columns / map_tile * thread_rows; ++i) {
        MaskSegment& segment = segments[i / thread_rows][i % thread_rows];
        segment = segment.from<Element>(Scores::get_column_offset(lane_));
      }
      scores.for_each([&](int r, int offset, float& score) {
        score += unit.per_bias * convert_bias(segments[offset / map_tile][r].template at<Element>(offset % map_tile));
      });
    });
  }

  /// Applies the position mask and a tile map's bits. It replaces scores, so keys past the end may hold any bytes.
  WINNOW_INLINE void apply_mask(Scores& scores, int column, MaskStrategy strategy) const {
    constexpr int words = Scores::columns / 32;
    const RuntimeMask& mask = rows_.attention.mask;
    const QueryBlock& block = rows_.block;
    const int shift = Scores::get_column_offset(lane_);
    std::uint32_t unmasked[words][thread_rows];
    WINNOW_UNROLL
    for (int r = 0; r < thread_rows; ++r) {
      const auto bits =
          mask.row_bits<words>(block.sequence, block.position + get_row(r).token, column, block.key_count);
      WINNOW_UNROLL
      for (int word = 0; word < words; ++word) unmasked[word][r] = bits[word] >> shift;
    }
    if (has(strategy, MaskStrategy::computed) && mask.stored.encoding == MaskEncoding::tile_bits) {
      for_each_segment(column, [&](int i, int r, MaskSegment segment) {
        const std::uint64_t bits = segment.bits() >> shift;
        unmasked[2 * i][r] &= static_cast<std::uint32_t>(bits);
        unmasked[2 * i + 1][r] &= static_cast<std::uint32_t>(bits >> 32);
      });
    }
    scores.for_each([&](int r, int offset, float& score) {
      score = (unmasked[offset / 32][r] & 1U << offset % 32) != 0 ? score : -infinity;
    });
  }

 private:
  [[nodiscard]] WINNOW_INLINE BlockRow get_row(int r) const { return rows_.blocking.get_row(this->get_team_row(r)); }

  template <class Visit>
  WINNOW_INLINE void for_each_segment(int column, const Visit& visit) const {
    const QueryBlock& block = rows_.block;
    WINNOW_UNROLL
    for (int r = 0; r < thread_rows; ++r) {
      const auto [token, head] = get_row(r);
      WINNOW_UNROLL
      for (int i = 0; i < Scores::columns / map_tile; ++i) {
        visit(i, r,
              rows_.attention.mask.stored.segment(
                  {block.sequence, block.first_head + head, block.position + token, column + i * map_tile}));
      }
    }
  }
};

}  // namespace winnow::detail
