// Builds a tile map once, for every layer that uses the mask.
#pragma once

#include <winnow/context.hpp>
#include <winnow/device_guard.hpp>
#include <winnow/masks.hpp>

namespace winnow {

/// The scores that a map covers. As in a mask tensor, a `batch` or `heads` of 1 broadcasts, and row r is the query at
/// `start_pos[b]` + r, or at `keys` - `queries` + r. The map keeps a copy of `start_pos`.
template <class Exec = Kokkos::DefaultExecutionSpace>
struct MaskShape {
  std::int64_t batch;
  std::int64_t heads;
  std::int64_t queries;
  std::int64_t keys;
  OffsetTensor<Exec, 1> start_pos{};
};

/// Reads the tensor once, asynchronously. The map shares ownership of it, since attention reads its partial tiles
/// again.
template <class Exec>
TileMap<typename Exec::memory_space> make_tile_map(Context<Exec>& ctx,
                                                   const MaterializedMask<typename Exec::memory_space>& mask);

/// Reads the tensor of such a map again, as it must after the tensor changes. It allocates nothing, so a graph can
/// capture it.
template <class Exec>
void update_tile_map(Context<Exec>& ctx, const TileMap<typename Exec::memory_space>& map);

namespace detail {

/// The kinds of mask value that a tile holds.
struct TileFlags {
  static constexpr std::uint32_t hidden = 1;
  static constexpr std::uint32_t zero = 2;
  static constexpr std::uint32_t bias = 4;
  static constexpr std::uint32_t no_sum = 8;  // A result that is not the score plus something.

  KOKKOS_INLINE_FUNCTION static std::uint32_t of(float added) {
    return added == hidden_score ? hidden : (added == 0 ? zero : bias);
  }
  KOKKOS_INLINE_FUNCTION static TileMaskStatus status(std::uint32_t flags) {
    if (flags == zero) return TileMaskStatus::no_mask;
    return flags == hidden ? TileMaskStatus::full : TileMaskStatus::partial;
  }
};

/// Checks the shape, and returns a map in the workspace whose tiles are all 0, for `ClassifyTiles` to fill.
template <class Exec>
StoredMask allocate_tile_flags(Context<Exec>& ctx, const MaskShape<Exec>& shape);

/// Waits for `ClassifyTiles`, and returns the map with its statuses and with capacity for its partial tiles.
template <class Exec>
TileMap<typename Exec::memory_space> compact_tile_map(Context<Exec>& ctx, const StoredMask& classified);

/// Calls `Derived::visit(entry, first, columns)` on each row, for head 0, of each tile that `Derived::skips` does not.
template <class Derived, class M>
struct TileRowPass {
  M mask;
  StoredMask map;
  int thread_shift = 0;  // A tile has 2^this threads.

  /// Most tiles need no visit, so there are only enough threads to fill the device.
  template <class Exec>
  void run(const Exec& exec, const char* label) {
    const std::int64_t tiles = std::int64_t{map.batches} * map.tile_rows() * map.tile_columns();
    while (1 << thread_shift < map_tile && tiles << thread_shift < 4 * std::int64_t{exec.concurrency()}) ++thread_shift;
    Kokkos::parallel_for(label,
                         Kokkos::RangePolicy<Exec, Kokkos::IndexType<std::int64_t>>(exec, 0, tiles << thread_shift),
                         static_cast<const Derived&>(*this));
  }

  KOKKOS_FUNCTION void operator()(std::int64_t thread) const {
    const auto tile = static_cast<int>(thread >> thread_shift);
    const int left = tile % map.tile_columns() * map_tile;
    const int top = tile / map.tile_columns() % map.tile_rows() * map_tile;
    const int batch = tile / map.tile_columns() / map.tile_rows();
    const auto clipped = [](int count) { return count < map_tile ? count : map_tile; };
    const MaskCoord corner{batch, 0, map.start_of(batch) + top, left};
    const TileSize size{clipped(map.rows - top), clipped(map.columns - left)};
    auto& entry = const_cast<std::uint32_t&>(map.tiles[tile]);
    const auto first_row = static_cast<int>(thread & ((1 << thread_shift) - 1));
    const auto& pass = static_cast<const Derived&>(*this);
    if (pass.skips(entry, corner, size, first_row == 0)) return;
    for (int row = first_row; row < size.rows; row += 1 << thread_shift) {
      pass.visit(entry, {batch, 0, corner.q + row, left}, size.columns);
    }
  }
};

template <class M>
struct ClassifyTiles : TileRowPass<ClassifyTiles<M>, M> {
  KOKKOS_FUNCTION bool skips(std::uint32_t& entry, MaskCoord corner, TileSize size, bool is_leader) const {
    const std::uint32_t flags = get_status_flags(corner, size);
    if (flags != 0 && is_leader) entry = flags;
    return flags != 0;
  }

  KOKKOS_FUNCTION void visit(std::uint32_t& entry, MaskCoord first, int columns) const {
    std::uint32_t flags = get_status_flags(first, {1, columns});
    const int probed_heads = flags == 0 ? this->map.heads : 0;
    for (int head = 0; head < probed_heads; ++head) {
      for (int i = 0; i < columns; ++i) flags |= probe({first.batch, head, first.q, first.k + i});
    }
    Kokkos::atomic_fetch_or(&entry, flags);
  }

  /// Returns the flags that the mask's own status implies, or 0.
  [[nodiscard]] KOKKOS_FUNCTION std::uint32_t get_status_flags(MaskCoord corner, TileSize size) const {
    const TileMaskStatus status = this->mask.status(corner.batch, {corner.q, corner.k}, size);
    if (status == TileMaskStatus::full) return TileFlags::hidden;
    return status == TileMaskStatus::no_mask ? TileFlags::zero : 0;
  }

  [[nodiscard]] KOKKOS_FUNCTION std::uint32_t probe(MaskCoord coord) const {
    constexpr float score = 32;
    const float added = bias_of(this->mask.mask(coord, 0.0F));
    const float masked = bias_of(this->mask.mask(coord, score));
    const bool adds = masked == score + added || fabsf(masked - score - added) <= 1e-5F * (score + fabsf(added));
    return adds ? TileFlags::of(added) : TileFlags::no_sum;
  }
};

template <class M>
struct StorePartialTiles : TileRowPass<StorePartialTiles<M>, M> {
  KOKKOS_FUNCTION static bool skips(std::uint32_t entry, MaskCoord /*corner*/, TileSize /*size*/, bool /*is_leader*/) {
    return static_cast<TileMaskStatus>(entry % 4) != TileMaskStatus::partial;
  }

  KOKKOS_FUNCTION void visit(std::uint32_t /*entry*/, MaskCoord coord, int columns) const {
    for (; coord.head < this->map.heads; ++coord.head) {
      void* target = const_cast<void*>(this->map.segment(coord).data);
      std::uint64_t bits = 0;
      for (int i = 0; i < columns; ++i) {
        const float added = bias_of(this->mask.mask({coord.batch, coord.head, coord.q, coord.k + i}, 0.0F));
        if (added == hidden_score) bits |= std::uint64_t{1} << i;
        if (this->map.encoding == MaskEncoding::tile_values) static_cast<float*>(target)[i] = added;
      }
      if (this->map.encoding == MaskEncoding::tile_bits) *static_cast<std::uint64_t*>(target) = bits;
    }
  }
};

}  // namespace detail

/// Evaluates any mask over `shape`. The map keeps a bit for each score of its partial tiles, or a float if the mask
/// adds a bias anywhere. To size it, this call waits for the context's queued work.
/// Throws `Error` if the mask does anything to a score but hide it or add to it.
template <class Exec, MaskFunction M>
TileMap<typename Exec::memory_space> make_tile_map(Context<Exec>& ctx, const M& mask, const MaskShape<Exec>& shape) {
  const detail::DeviceGuard guard(ctx.exec());
  using Complete = decltype(with_defaults(mask));
  const detail::StoredMask classified = detail::allocate_tile_flags(ctx, shape);
  detail::ClassifyTiles<Complete>{{with_defaults(mask), classified}}.run(ctx.exec(), "winnow::make_tile_map::classify");
  auto map = detail::compact_tile_map(ctx, classified);
  detail::StorePartialTiles<Complete>{{with_defaults(mask), map.stored()}}.run(ctx.exec(),
                                                                               "winnow::make_tile_map::store");
  return map;
}

}  // namespace winnow
