// Stages 16-bit rows at any address, for teams with warps. `cp.async` needs 16-byte alignment, so each row is copied at
// its own misalignment and then shifted to the start of the tile's row. The partial 16-byte chunks at both ends pass
// through registers, so that no byte outside the row is read.
#pragma once

#include "gemm/operand.hpp"

namespace winnow::detail {

/// `source` is as for `stage_operand`, and `RowCount` is a multiple of four for each warp.
template <class Team, class Source, int RowCount>
class UnalignedStager {
 public:
  WINNOW_INLINE UnalignedStager(const Team& team, const RowMajorTile<true>& operand, int width, const Source& source)
      : team_(team), operand_(operand), width_(width), source_(source) {}

  WINNOW_INLINE void start_copies() {
    for_each_row([&](int index, std::uint8_t* target, const std::uint8_t* row, int misalignment) {
      const int end = row != nullptr ? misalignment + 2 * width_ : 0;
      const auto load = [&](int byte) -> std::uint32_t {
        return byte >= misalignment && byte < end ? *reinterpret_cast<const std::uint16_t*>(row + byte - misalignment)
                                                  : 0;
      };
      peeled_[index] = load(2 * get_row_lane()) | load(end / 16 * 16 + 2 * get_row_lane()) << 16;
      WINNOW_UNROLL_BY(1)
      for (int byte = 16 * get_row_lane(); byte <= get_padded_bytes(); byte += 16 * row_lanes) {
        copy_async_16(target + byte, row + (byte - misalignment), byte >= misalignment && byte + 16 <= end);
      }
    });
  }

  /// Waits for the copies. The operand is ready after a barrier.
  WINNOW_INLINE void shift() const {
    wait_for_copies();
    team_.warp_barrier();
    for_each_row([&](int index, std::uint8_t* target, const std::uint8_t* /*row*/, int misalignment) {
      auto* elements = reinterpret_cast<std::uint16_t*>(target) + get_row_lane();
      elements[0] = static_cast<std::uint16_t>(peeled_[index]);
      elements[(misalignment + 2 * width_) / 16 * 8] = static_cast<std::uint16_t>(peeled_[index] >> 16);
    });
    team_.warp_barrier();
    WINNOW_UNROLL_BY(1)
    for (int first = 0; first < get_padded_bytes(); first += 16 * row_lanes) {
      const int byte = min(first + 16 * get_row_lane(), get_padded_bytes() - 16);
      for_each_row([&](int /*index*/, std::uint8_t* target, const std::uint8_t* /*row*/, int misalignment) {
        const auto* words = reinterpret_cast<const std::uint32_t*>(target + byte) + misalignment / 4;
        Pack<bfloat16, 8> pack;
        WINNOW_UNROLL
        for (int i = 0; i < 4; ++i) {
          pack.words[i] =
              static_cast<std::uint32_t>((std::uint64_t{words[i + 1]} << 32 | words[i]) >> misalignment % 4 * 8);
        }
        team_.warp_barrier();
        if (first + 16 * get_row_lane() == byte) *reinterpret_cast<Pack<bfloat16, 8>*>(target + byte) = pack;
      });
    }
  }

 private:
  static constexpr int row_lanes = 8;
  static constexpr int thread_rows = RowCount * row_lanes / Team::size;

  [[nodiscard]] WINNOW_INLINE int get_row_lane() const { return team_.lane() % row_lanes; }
  [[nodiscard]] WINNOW_INLINE int get_padded_bytes() const { return 2 * round_up(width_, k_block_size); }

  /// Calls `visit(index, the tile's row, the source row, its address modulo 16)` for each of this thread's rows.
  template <class Visit>
  WINNOW_INLINE void for_each_row(const Visit& visit) const {
    WINNOW_UNROLL
    for (int index = 0; index < thread_rows; ++index) {
      const int tile_row = index * (Team::size / row_lanes) + team_.rank() / row_lanes;
      const auto* row = reinterpret_cast<const std::uint8_t*>(source_(tile_row));
      visit(index, reinterpret_cast<std::uint8_t*>(&operand_(tile_row, 0)), row,
            static_cast<int>(reinterpret_cast<std::uintptr_t>(row) % 16));
    }
  }

  const Team& team_;
  const RowMajorTile<true>& operand_;
  int width_;
  const Source& source_;
  std::uint32_t peeled_[thread_rows] = {};  // This lane's elements of each row's first and last chunks.
};

}  // namespace winnow::detail
