// Tile classification: computes the `TileMaskStatus` of each 64 x 64 tile of a mask tensor.
#include "attention/masks/tile_classification.hpp"

#include "attention/masks/bias.hpp"
#include "launch/launch.hpp"
#include "primitives/async_copy.hpp"

namespace winnow::detail {

/// On a GPU a warp takes one tile. The host's one thread takes `team_tiles` of them.
struct TileClassificationKernel {
  static constexpr int threads = 128;
  static constexpr int teams_per_sm = 6;
  static constexpr bool waits_for_primary_kernel = true;
  static constexpr int team_tiles = threads / 32;

  StoredMask stored;
  int tiles;
  bool aligned;
  int prefetched_tiles;  // Half of the first wave, whose teams may start before the primary kernel ends.

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    const int first = team.league_rank() * team_tiles;
    if (Team::is_simt && first + team.warp() < prefetched_tiles) prefetch_tile(team, locate_tile(first + team.warp()));
    team.wait_for_primary_kernel();
    for (int tile = first + team.warp(); tile < min(first + team_tiles, tiles); tile += Team::warps) {
      const Tile location = locate_tile(tile);
      bool has_unmasked = false;
      bool has_bias = false;
      for (int head = 0; head < stored.heads && !(has_unmasked && has_bias); ++head) {
        const std::uint8_t* rows = location.origin + head * stored.strides[1];
        const TileFlags flags =
            stored.with_element([&]<class T>(T /*element*/) { return read_tile<T>(team, rows, location.size); });
        has_unmasked |= team.ballot(flags.has_unmasked != 0) != 0;
        has_bias |= team.ballot(flags.has_bias != 0) != 0;
      }
      const auto status =
          !has_unmasked ? TileMaskStatus::full : (has_bias ? TileMaskStatus::partial : TileMaskStatus::no_mask);
      if (team.lane() == 0) const_cast<std::uint32_t&>(stored.tiles[tile]) = static_cast<std::uint32_t>(status);
    }
  }

 private:
  struct Tile {
    const std::uint8_t* origin;  // For head 0.
    TileSize size;
  };

  [[nodiscard]] WINNOW_INLINE Tile locate_tile(int tile) const {
    const int column = tile % stored.tile_columns() * map_tile;
    const int row = tile / stored.tile_columns() % stored.tile_rows() * map_tile;
    const int batch = tile / stored.tile_columns() / stored.tile_rows();
    const int element_bytes = stored.with_element([](auto element) { return int{sizeof(element)}; });
    return {stored.data + batch * stored.strides[0] + row * stored.strides[2] + std::int64_t{column} * element_bytes,
            {min(map_tile, stored.stored_rows - row), min(map_tile, stored.columns - column)}};
  }

  /// L2 is coherent, so a prefetch may overlap the primary kernel.
  template <class Team>
  WINNOW_INLINE void prefetch_tile(const Team& team, const Tile& tile) const {
    const int row_bytes = stored.with_element([&](auto element) { return tile.size.columns * int{sizeof(element)}; });
    WINNOW_UNROLL_BY(1)
    for (int row = team.lane(); row < tile.size.rows; row += Team::warp_size) {
      for (int byte = 0; byte < row_bytes; byte += 64) prefetch(tile.origin + row * stored.strides[2] + byte);
    }
  }

  struct TileFlags {
    std::uint32_t has_unmasked = 0;  // Each is true if any bit is set.
    std::uint32_t has_bias = 0;

    WINNOW_INLINE void add(float bias) {
      has_unmasked |= bit_cast<std::uint32_t>(bias) ^ bit_cast<std::uint32_t>(+hidden_score);
      has_bias |= bit_cast<std::uint32_t>(bias) & magnitude_mask;
    }

    template <class T>
    WINNOW_INLINE void add_word(std::uint32_t word) {
      WINNOW_UNROLL
      for (unsigned shift = 0; shift < 32; shift += 8 * sizeof(T)) {
        add(convert_bias(bit_cast<Kokkos::Array<T, 4 / sizeof(T)>>(word >> shift)[0]));
      }
    }
  };

  template <class T, class Team>
  WINNOW_INLINE TileFlags read_tile(const Team& team, const std::uint8_t* origin, TileSize size) const {
    TileFlags flags;
    if (Team::is_simt && aligned && size.columns == map_tile) {
      constexpr int vector_size = 16 / sizeof(T);
      constexpr int row_lanes = map_tile / vector_size;
      constexpr int in_flight = 8;
      const std::uint8_t* lane_start = origin + team.lane() % row_lanes * 16;
      WINNOW_UNROLL_BY(1)
      for (int first = team.lane() / row_lanes; first < size.rows; first += in_flight * 32 / row_lanes) {
        Pack<T, vector_size> packs[in_flight];
        WINNOW_UNROLL
        for (int i = 0; i < in_flight; ++i) {
          packs[i] = load_pack<T, vector_size, true>(lane_start + min(first + i * 32 / row_lanes, size.rows - 1) *
                                                                      stored.strides[2]);
        }
        // Most tiles repeat one value, and converting all of theirs would take as long as loading them.
        std::uint32_t differences = 0;
        WINNOW_UNROLL
        for (int i = 1; i < 4 * in_flight; ++i) differences |= packs[i / 4].words[i % 4] ^ packs[0].words[0];
        flags.add_word<T>(packs[0].words[0]);
        if (differences == 0) continue;
        WINNOW_UNROLL
        for (int i = 1; i < 4 * in_flight; ++i) flags.add_word<T>(packs[i / 4].words[i % 4]);
      }
      return flags;
    }
    for (int column = Team::is_simt ? team.lane() : 0; Team::is_simt && column < size.columns; column += 32) {
      WINNOW_UNROLL_BY(8)
      for (int row = 0; row < size.rows; ++row) flags.add(load_bias<T>(origin, row, column));
    }
    for (int row = 0; !Team::is_simt && row < size.rows; ++row) {
      for (int column = 0; column < size.columns; ++column) flags.add(load_bias<T>(origin, row, column));
    }
    return flags;
  }

  template <class T>
  WINNOW_INLINE float load_bias(const std::uint8_t* origin, int row, int column) const {
    return convert_bias(reinterpret_cast<const T*>(origin + row * stored.strides[2])[column]);
  }
};

void check_tile_count(const Checks& checks, const StoredMask& stored) {
  constexpr std::int64_t max_tiles = 1 << 30;
  const std::int64_t batch_tiles = std::int64_t{stored.tile_rows()} * stored.tile_columns();
  checks.require(batch_tiles <= max_tiles / max(stored.batches, 1),
                 "the mask has {} x {} tiles, expected at most {} in all", stored.batches, batch_tiles, max_tiles);
}

template <class Exec>
void launch_tile_classification(const Call<Exec>& call, const StoredMask& stored) {
  const auto tiles = static_cast<int>(get_tile_count(stored));
  const Strided<const std::uint8_t, 4> bytes{stored.data, {stored.strides[0], stored.strides[1], stored.strides[2], 1}};
  using Kernel = TileClassificationKernel;
  const int wave_tiles =
      call.dependent_launch() ? call.device().sm_count * Kernel::teams_per_sm * Kernel::team_tiles : 0;
  launch(call, "winnow::tile_map", {ceil_div(tiles, Kernel::team_tiles)},
         Kernel{stored, tiles, rows_aligned(bytes, 16), min(tiles, wave_tiles / 2)});
}

WINNOW_INSTANTIATE(launch_tile_classification)

}  // namespace winnow::detail
