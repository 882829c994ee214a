// Allocates tile maps, and compacts those that store their partial tiles.
#include <winnow/tile_map.hpp>

#include <string>

#include "attention/masks/masks.hpp"
#include "attention/masks/tile_classification.hpp"
#include "attention/masks/tile_map.hpp"

namespace winnow {
namespace detail {

/// Follows the table of tile flags in memory.
struct TileTotals {
  std::uint32_t flags;  // Of the partial tiles.
  std::uint32_t slots;
};

/// Converts a tile's flags to its status and its slot among the partial tiles.
struct CompactTile {
  std::uint32_t* tiles;
  TileTotals* totals;

  KOKKOS_FUNCTION void operator()(int tile) const {
    const TileMaskStatus status = TileFlags::status(tiles[tile]);
    std::uint32_t slot = 0;
    if (status == TileMaskStatus::partial) {
      Kokkos::atomic_fetch_or(&totals->flags, tiles[tile]);
      slot = Kokkos::atomic_fetch_add(&totals->slots, 1U);
    }
    tiles[tile] = static_cast<std::uint32_t>(status) | slot << 2;
  }
};

namespace {

void check_mapping(const Checks& checks, const StoredMask& stored, bool capturing) {
  check_tile_count(checks, stored);
  checks.require(!capturing, "it allocates, and so cannot be captured into a graph");
}

template <class Exec>
void classify_tiles(const Call<Exec>& call, const TileMap<typename Exec::memory_space>& map) {
  const StoredMask packed = pack_tensor(call, map.stored());
  call.arguments().retain(map.owners().tensor);
  call.arguments().retain(map.owners().map);
  call.start();
  launch_tile_classification(call, packed);
}

template <class T, class Space>
using UnmanagedView = Kokkos::View<T, Space, Kokkos::MemoryUnmanaged>;

}  // namespace

template <class Exec>
TileMap<typename Exec::memory_space> allocate_tile_map(const Call<Exec>& call, StoredMask stored,
                                                       StoredMaskOwners owners, std::size_t payload) {
  const std::size_t zeros = stored.is_tensor() ? 0 : stored.strides[2];
  const std::size_t table = round_up(get_tile_count(stored) * sizeof(std::uint32_t), 16) + zeros;
  const std::string label = "winnow::tile_map";
  using Storage = Kokkos::View<std::uint8_t*, typename Exec::memory_space>;
  const std::size_t start_bytes = max(stored.start_pos.count, 0) * sizeof(std::int32_t);
  const Storage storage = stored.is_tensor()
                              ? Storage(Kokkos::view_alloc(call.exec(), Kokkos::WithoutInitializing, label), table)
                              : Storage(Kokkos::view_alloc(call.exec(), label), table + payload + start_bytes);
  stored.tiles = reinterpret_cast<const std::uint32_t*>(storage.data());
  if (!stored.is_tensor()) stored.data = storage.data() + table;
  if (!stored.is_tensor() && stored.start_pos) {
    std::uint8_t* starts = storage.data() + table + payload;
    const Conversion copy{ConversionKind::copy, get_layout(stored.start_pos), {starts, {sizeof(std::int32_t)}}, {}};
    if (stored.start_pos.data != nullptr) launch_conversions(call, {&copy, 1}, {});
    stored.start_pos = {reinterpret_cast<const std::int32_t*>(starts), 1, stored.start_pos.count};
  }
  owners.map = Owner(storage);
  return {stored, owners, storage.size()};
}

template <class Exec>
StoredMask allocate_tile_flags(Context<Exec>& ctx, const MaskShape<Exec>& shape) {
  const Call call(ctx, "make_tile_map");
  const auto validate_extent = [&](const char* name, std::int64_t extent, int min_extent) {
    call.in_range(name, extent, min_extent, max_mask_extent);
    return static_cast<int>(extent);
  };
  call.optional_shape("shape.start_pos", shape.start_pos, {shape.batch});
  StoredMask classified{
      .start_pos = shape.start_pos ? convert_values(call, SequenceValues::of(shape.start_pos)) : SequenceValues{},
      .batches = validate_extent("shape.batch", shape.batch, 1),
      .heads = validate_extent("shape.heads", shape.heads, 1),
      .rows = validate_extent("shape.queries", shape.queries, 0),
      .columns = validate_extent("shape.keys", shape.keys, 0),
      .encoding = MaskEncoding::tile_bits};
  classified.stored_rows = classified.rows;
  classified.first_position = classified.columns - classified.rows;
  check_mapping(call, classified, call.is_capturing());
  const std::size_t count = get_tile_count(classified) + sizeof(TileTotals) / sizeof(std::uint32_t);
  auto* words = call.workspace(count * sizeof(std::uint32_t)).template allocate<std::uint32_t>(count);
  call.start();
  Kokkos::deep_copy(call.exec(), UnmanagedView<std::uint32_t*, typename Exec::memory_space>(words, count), 0U);
  classified.tiles = words;
  return classified;
}

template <class Exec>
TileMap<typename Exec::memory_space> compact_tile_map(Context<Exec>& ctx, const StoredMask& classified) {
  const Call call(ctx, "make_tile_map");
  using Memory = typename Exec::memory_space;
  const auto get_table = [](const StoredMask& map) {
    return UnmanagedView<std::uint32_t*, Memory>(const_cast<std::uint32_t*>(map.tiles), get_tile_count(map));
  };
  auto* device_totals = reinterpret_cast<TileTotals*>(get_table(classified).data() + get_tile_count(classified));
  Kokkos::parallel_for("winnow::make_tile_map::compact",
                       Kokkos::RangePolicy<Exec>(call.exec(), 0, get_tile_count(classified)),
                       CompactTile{get_table(classified).data(), device_totals});
  TileTotals totals{};
  Kokkos::deep_copy(call.exec(), UnmanagedView<TileTotals, Kokkos::HostSpace>(&totals),
                    UnmanagedView<TileTotals, Memory>(device_totals));
  call.exec().fence();
  const auto [flags, slots] = totals;
  call.require((flags & TileFlags::no_sum) == 0,
               "the mask's result is not the score plus a bias. A tile map can hold nothing else");

  StoredMask layout = classified;
  if ((flags & TileFlags::bias) != 0) layout.encoding = MaskEncoding::tile_values;
  layout.strides[2] = layout.encoding == MaskEncoding::tile_values ? map_tile * sizeof(float) : map_tile / 8;
  layout.strides[1] = map_tile * layout.strides[2];
  layout.strides[0] = layout.heads * layout.strides[1];
  call.require(slots <= (std::int64_t{1} << 50) / layout.strides[0], "{} partial tiles of {} bytes are too many", slots,
               layout.strides[0]);
  auto map = allocate_tile_map(call, layout, {}, slots * layout.strides[0]);
  Kokkos::deep_copy(call.exec(), get_table(map.stored()), get_table(classified));
  return map;
}

WINNOW_INSTANTIATE(allocate_tile_map)
WINNOW_INSTANTIATE(allocate_tile_flags)
WINNOW_INSTANTIATE(compact_tile_map)

}  // namespace detail

template <class Exec>
TileMap<typename Exec::memory_space> make_tile_map(Context<Exec>& ctx,
                                                   const MaterializedMask<typename Exec::memory_space>& mask) {
  const detail::Call call(ctx, "make_tile_map");
  detail::check_mapping(call, mask.stored(), call.is_capturing());
  auto map = detail::allocate_tile_map(call, mask.stored(), mask.owners(), 0);
  detail::classify_tiles(call, map);
  return map;
}

template <class Exec>
void update_tile_map(Context<Exec>& ctx, const TileMap<typename Exec::memory_space>& map) {
  const detail::Call call(ctx, "update_tile_map");
  call.require(map.stored().is_tensor(), "the map holds a copy of its mask, expected one that reads a mask tensor");
  detail::classify_tiles(call, map);
}

WINNOW_INSTANTIATE(update_tile_map)

// NOLINTNEXTLINE(bugprone-macro-parentheses): the arguments are a template and a type.
#define WINNOW_MAP_INSTANCE(name, Exec) \
  template TileMap<Exec::memory_space> name(Context<Exec>&, const MaterializedMask<Exec::memory_space>&);
WINNOW_ON_EACH_SPACE(WINNOW_MAP_INSTANCE, make_tile_map)

}  // namespace winnow
