// A warp's float accumulator of whole rows, in registers, so that a row's softmax needs no scratch.
//
//   thread_rows          the number of rows of which a lane holds elements.
//   row_of(lane, r)      the tile's row that is a lane's row r.
//   for_each(f)          calls f(r, column, float& value). The caller adds `get_column_offset(lane)` to `column`.
//   reduce_row(x, op)    combines the values x of the lanes that share a row.
//   add_scores<T>        adds queries(row, d) * keys(column, d).
//   add_weighted_values  adds weights(row, key) * values(key, column).
//   map_into<T>(w, f)    stores f(r, value) as such weights.
#pragma once

#include "gemm/team_tile.hpp"

#ifdef WINNOW_HAS_SIMT
#include "arch/sm80/accumulator.hpp"
#endif

namespace winnow::detail {

template <bool IsSimt>
inline constexpr int warp_tile_rows = IsSimt ? 16 : tile_columns;

#ifdef WINNOW_HAS_SIMT

/// In the layout that mma.sync and wgmma share.
template <int N>
struct MmaWarpTile : Accumulator<N> {
  static constexpr int columns = N;
  static constexpr int thread_rows = 2;
  struct Weights {
    Fragment steps[N / 16];
  };

  MmaWarpTile() = default;
  template <class Team>
  WINNOW_DEVICE explicit MmaWarpTile(const Team& /*team*/, int /*valid_rows*/ = 0) : Accumulator<N>{} {}

  WINNOW_DEVICE static int row_of(unsigned lane, int r) { return lane / 4 + 8 * r; }
  WINNOW_DEVICE static int get_column_offset(unsigned lane) { return lane % 4 * 2; }
  template <class Combine>
  WINNOW_DEVICE static float reduce_row(float value, Combine combine) {
    return reduce_across_columns(value, combine);
  }

  template <class Visit>
  WINNOW_DEVICE void for_each(const Visit& visit) {
    WINNOW_UNROLL
    for (int i = 0; i < N / 2; ++i) visit(i / 2 % 2, i / 4 * 8 + i % 2, this->values[i]);
  }

  template <class T, class Map>
  WINNOW_DEVICE void map_into(Weights& weights, const Map& map) const {
    WINNOW_UNROLL
    for (int i = 0; i < N / 4; ++i) {
      const float low = map(i % 2, this->values[2 * i]);
      weights.steps[i / 4].matrix[i % 4] = pack_pair<T>(low, map(i % 2, this->values[2 * i + 1]));
    }
  }

  template <class T, class Team>
  WINNOW_DEVICE void add_scores(const Team& team, const RowMajorTile<true>& queries, const RowMajorTile<true>& keys,
                                int k_count) {
    const int lane = team.lane();
    const std::uint32_t a = get_shared_address(&queries(team.warp() * 16 + lane % 16, lane / 16 * 8));
    const std::uint32_t b = get_shared_address(&keys(lane / 16 * 8 + lane % 8, lane / 8 % 2 * 8));
    WINNOW_UNROLL_BY(2)
    for (int d = 0; d < k_count; d += k_block_size) {
      const Fragment query = load_fragment(a + 2 * d);
      WINNOW_UNROLL
      for (int key = 0; key < N; key += 16)
        add_16_columns<T>(key, query, load_fragment(b + 2 * (key * keys.stride + d)));
    }
  }

  template <class T, class Team, class A>
  WINNOW_DEVICE void add_weighted_values(const Team& team, const A& weights, const RowMajorTile<true>& values) {
    const std::uint32_t b = get_shared_address(&values(team.lane() % 16, team.lane() / 16 * 8));
    WINNOW_UNROLL
    for (int k_block = 0; k_block < static_cast<int>(sizeof(A) / sizeof(Fragment)); ++k_block) {
      WINNOW_UNROLL
      for (int column = 0; column < N; column += 16) {
        add_16_columns<T>(column, weights.steps[k_block],
                          load_fragment<true>(b + 2 * (16 * k_block * values.stride + column)));
      }
    }
  }

 private:
  template <class T>
  WINNOW_DEVICE void add_16_columns(int first, const Fragment& a, const Fragment& b) {
    auto* accumulator = reinterpret_cast<float (*)[4]>(this->values + first / 2);
    multiply_add<T>(accumulator[0], a, b.matrix[0], b.matrix[1]);
    multiply_add<T>(accumulator[1], a, b.matrix[2], b.matrix[3]);
  }
};

#endif

#ifdef WINNOW_SIMT

template <class Team, int N>
using WarpTile = MmaWarpTile<N>;

#else

/// A transposed tile: M is its contiguous axis.
template <class Team, int N>
class WarpTile {
 public:
  static constexpr int columns = N;
  static constexpr int thread_rows = tile_columns;
  struct Weights {
    alignas(64) float values[N][tile_columns];
  };

  /// GEMMs may skip the rows from `valid_rows` on.
  explicit WarpTile(const Team& team, int valid_rows = tile_columns) : tile_(team, valid_rows) {}

  static int row_of(int /*lane*/, int r) { return r; }
  static int get_column_offset(int /*lane*/) { return 0; }
  template <class Combine>
  static float reduce_row(float value, Combine /*combine*/) {
    return value;
  }

  template <class Visit>
  WINNOW_INLINE void for_each(const Visit& visit) {
    tile_.for_each([&](int column, int row, float& value) { visit(row, column, value); });
  }

  template <class T, class Map>
  WINNOW_INLINE void map_into(Weights& weights, const Map& map) {
    for_each([&](int row, int column, float value) { weights.values[column][row] = map(row, value); });
  }

  /// Out of line, since g++ would keep the softmax's constants in the registers that the GEMM needs.
  template <class T>
  [[gnu::noinline]] void add_scores(const Team& /*team*/, const PackedOperandB& queries,
                                    const RowMajorTile<false>& keys, int k_count) {
    tile_.add_product(keys, queries, k_count);
  }

  template <class T, class A>
  [[gnu::noinline]] void add_weighted_values(const Team& /*team*/, A& weights, const RowMajorTile<false>& values) {
    tile_.template add_product<true>(values, PackedOperandB{weights.values[0]}, std::size(weights.values));
  }

 private:
  TeamTile<Team, N> tile_;
};

#endif

}  // namespace winnow::detail
