// An index mask is a tile map of bits with a slot for every tile. The slots interleave as one row-major bit matrix.
#include <winnow/index_mask.hpp>

#include "attention/masks/tile_classification.hpp"
#include "attention/masks/tile_map.hpp"
#include "launch/launch.hpp"
#include "primitives/collectives.hpp"

namespace winnow {
namespace detail {

/// A team fills one row of tiles: it masks every key, unmasks the indices, and classifies the tiles.
struct IndexMaskKernel {
  static constexpr int threads = 1024;

  StoredMask mask;
  Strided<const std::int32_t, 3> indices;
  Strided<const std::int32_t, 1> start_pos;
  int slots;
  FaultSink faults;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    const int batch = team.league_rank() / mask.tile_rows();
    const int first_row = team.league_rank() % mask.tile_rows() * map_tile;
    const int row_count = min(+map_tile, mask.rows - first_row);
    const int row_words = mask.tile_columns();
    const int first_word = team.league_rank() * map_tile * row_words;
    auto* words = reinterpret_cast<std::uint64_t*>(const_cast<std::uint8_t*>(mask.data)) + first_word;
    if (start_pos && first_row == 0 && team.rank() == 0)
      const_cast<std::int32_t*>(mask.start_pos.data)[batch] = start_pos(batch);
    for_each_strided(team, row_count * row_words, [&](int i) { words[i] = ~std::uint64_t{0}; });
    team.barrier();
    for (int row = team.warp(); row < row_count; row += Team::warps) {
      for_each_loaded<4, Team::warp_size, std::int64_t>(
          team.lane(), slots, [&](std::int64_t slot) { return indices(batch, first_row + row, slot); },
          [&](std::int64_t /*slot*/, int key) {
            if (key >= mask.columns) return faults.report(batch, Fault::index_out_of_range);
            if (key >= 0)
              Kokkos::atomic_fetch_and(&words[row * row_words + key / map_tile], ~(std::uint64_t{1} << key % map_tile));
          });
    }
    team.barrier();
    for_each_strided(team, row_words, [&](int column) {
      const auto status = classify_tile(words + column, row_count, min(+map_tile, mask.columns - column * map_tile));
      const_cast<std::uint32_t*>(mask.tiles)[team.league_rank() * row_words + column] =
          static_cast<std::uint32_t>(status) | static_cast<std::uint32_t>(first_word + column) << 2;
    });
  }

 private:
  [[nodiscard]] WINNOW_INLINE TileMaskStatus classify_tile(const std::uint64_t* words, int row_count,
                                                           int column_count) const {
    std::uint64_t masked_in_any = 0;
    std::uint64_t masked_in_all = ~std::uint64_t{0};
    for (int row = 0; row < row_count; ++row) {
      masked_in_any |= words[row * mask.tile_columns()];
      masked_in_all &= words[row * mask.tile_columns()];
    }
    if (~masked_in_all == 0) return TileMaskStatus::full;
    return masked_in_any << (map_tile - column_count) == 0 ? TileMaskStatus::no_mask : TileMaskStatus::partial;
  }
};

namespace {

constexpr std::int64_t index_mask_slot_stride = sizeof(std::uint64_t);

template <class Exec>
void fill_index_mask(const Call<Exec>& call, const TileMap<typename Exec::memory_space>& map,
                     const IndexTensor<Exec, 3>& indices, const IndexMaskOptions<Exec>& options) {
  const StoredMask& mask = map.stored();
  call.in_range("the number of index slots", indices.extent(2), 0, int32_max);
  call.shape("indices", indices, {mask.batches, mask.rows, indices.extent(2)});
  call.optional_shape("start_pos", options.start_pos, {mask.batches});
  call.require(static_cast<bool>(options.start_pos) == static_cast<bool>(mask.start_pos),
               "start_pos is {}, expected the same as when the mask was made",
               options.start_pos ? "present" : "absent");
  call.arguments().retain(map.owners().map);
  IndexMaskKernel kernel{mask,
                         call.as_int32(indices, {.replacement = int32_max}),
                         call.as_int32(options.start_pos),
                         static_cast<int>(indices.extent(2)),
                         {}};
  kernel.faults = call.start(options.status, mask.batches);
  launch(call, "winnow::index_mask", {std::int64_t{mask.batches} * mask.tile_rows()}, kernel);
}

}  // namespace
}  // namespace detail

template <class Exec>
TileMap<typename Exec::memory_space> make_index_mask(Context<Exec>& ctx, IndexTensor<Exec, 3> indices,
                                                     std::int64_t key_count, const IndexMaskOptions<Exec>& options) {
  const detail::Call call(ctx, "make_index_mask");
  call.in_range("the number of sequences", indices.extent(0), 1, max_mask_extent);
  call.in_range("the number of queries", indices.extent(1), 0, max_mask_extent);
  call.in_range("key_count", key_count, 0, max_mask_extent);
  detail::StoredMask mask{.batches = static_cast<int>(indices.extent(0)),
                          .rows = static_cast<int>(indices.extent(1)),
                          .columns = static_cast<int>(key_count),
                          .encoding = detail::MaskEncoding::tile_bits};
  mask.stored_rows = mask.rows;
  mask.first_position = mask.columns - mask.rows;
  mask.strides[0] = detail::index_mask_slot_stride;
  mask.strides[2] = mask.tile_columns() * detail::index_mask_slot_stride;
  detail::check_tile_count(call, mask);
  // A slot has 30 bits.
  call.in_range("the number of tiles", detail::get_tile_count(mask), 0, (1 << 30) / map_tile);
  if (options.start_pos) mask.start_pos.count = mask.batches;
  auto map = detail::allocate_tile_map(call, mask, {}, detail::get_tile_count(mask) * map_tile * sizeof(std::uint64_t));
  detail::fill_index_mask(call, map, indices, options);
  return map;
}

template <class Exec>
void update_index_mask(Context<Exec>& ctx, const TileMap<typename Exec::memory_space>& mask,
                       IndexTensor<Exec, 3> indices, const IndexMaskOptions<Exec>& options) {
  const detail::Call call(ctx, "update_index_mask");
  call.require(!mask.stored().is_tensor() && mask.stored().strides[0] == detail::index_mask_slot_stride,
               "mask is a result of make_tile_map, expected one of make_index_mask");
  detail::fill_index_mask(call, mask, indices, options);
}

WINNOW_INSTANTIATE(make_index_mask)
WINNOW_INSTANTIATE(update_index_mask)

}  // namespace winnow
