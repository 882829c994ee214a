// The sequence of key tiles that the producers of the sm90 MLA kernels generate.
#pragma once

#include "arch/sm90/wgmma.hpp"
#include "attention/mla/compressed/keys.hpp"
#include "attention/mla/sm90/scheduler.hpp"

namespace winnow::detail::sm90 {

/// A consumer warp's position in the pipeline of rows, and in that of scores or weights, which has one stage.
template <int Stages>
struct Progress {
  PipelineState<Stages> rows;
  unsigned tile_count = 0;
};

struct alignas(16) TileHeader {
  std::uint64_t valid;  // A bit for each key.
  int is_last;          // Of its work tile, which has at least one tile.

  WINNOW_DEVICE std::uint16_t& get_warp_valid(int warp) { return reinterpret_cast<std::uint16_t*>(&valid)[warp]; }
};

/// For scores whose columns are a tile's keys, with `TileHeader::valid`.
template <class Scores>
WINNOW_DEVICE void mask_invalid_keys(Scores& scores, std::uint64_t valid, unsigned lane) {
  valid >>= Scores::get_column_offset(keep_in_register(lane));
  scores.for_each([&](int /*row*/, int key, float& score) { score = (valid >> key & 1) != 0 ? score : -infinity; });
}

/// Stores the lse of a head whose state four adjacent lanes share, and returns its accumulator's final factor in the
/// first of them.
WINNOW_DEVICE float finish_head(const Attention& attention, const WorkTile& work, const SoftmaxState& state, int head,
                                int lane) {
  if (lane % 4 != 0 || head >= work.heads) return 0;
  attention.output.store_lse(state, work.stored_split, work.token, work.first_head + head);
  return attention.keys.cache.layout.cache_scale *
         state.get_inverse_sum(attention.output.get_sink(work.first_head + head));
}

/// A producer warp's 16 keys of one tile. An invalid key repeats the row of a valid one, since its weight is 0 but
/// other bytes could hold a NaN. If all are invalid, the rows are null.
struct WarpKeys {
  const std::uint8_t* row;  // Lane `first_lane` + i holds key i's.
  int first_lane;
  std::uint16_t valid;
  bool is_last;
  const std::uint8_t* scales = nullptr;  // The block scales of this lane's key, if that is valid.
  CacheFormat format{};                  // Of this lane's key.

  /// A warp collective.
  WINNOW_DEVICE const std::uint8_t* get_row(int key) const {
    return reinterpret_cast<const std::uint8_t*>(
        __shfl_sync(~0U, reinterpret_cast<std::uintptr_t>(row), first_lane + key));
  }
  WINNOW_DEVICE void write_header(TileHeader& header, int warp) const {
    header.get_warp_valid(warp) = valid;
    if (warp == 0) header.is_last = is_last ? 1 : 0;
  }
};

/// Returns the queries of a producer warp's 16 heads as if they were keys. Heads past the end repeat the last one.
WINNOW_DEVICE WarpKeys get_warp_queries(const Attention& attention, const WorkTile& work, int warp, int lane) {
  const int head = min(warp * warp_keys + lane % warp_keys, work.heads - 1);
  return {reinterpret_cast<const std::uint8_t*>(attention.q.at(work.token, work.first_head + head)), 0, 0xFFFF, false};
}

/// Copies a producer warp's 16 rows into swizzled tiles with cp.async. Eight lanes copy 128 bytes of a row.
class SwizzledCopier {
 public:
  /// Takes all the addresses at once, since a shuffle would queue behind the copies.
  WINNOW_DEVICE SwizzledCopier(const WarpKeys& keys, int first_row, int lane) : is_valid_(keys.valid != 0) {
#pragma unroll
    for (int i = 0; i < 4; ++i) sources_[i] = keys.get_row(4 * i + lane / 8) + lane % 8 * 16;
    offset_ = keep_in_register(SwizzledTile<tile_keys>::offset_of(first_row + lane / 8, lane % 8));
  }

  /// Fills `TileCount` tiles with 128 bytes of each row, from `first_byte` on.
  template <int TileCount, int N>
  WINNOW_DEVICE void copy(SwizzledTile<N>* tiles, int first_byte = 0) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
#pragma unroll
      for (int tile = 0; tile < TileCount; ++tile) {
        copy_async_16(tiles[tile].bytes + (offset_ ^ i % 2 * 64) + i * 4 * 128, sources_[i] + first_byte + 128 * tile,
                      is_valid_);
      }
    }
  }

  /// Fills the left or right half of `tile` with the 64 bytes from `first_byte` on.
  WINNOW_DEVICE void copy_half(SwizzledTile<tile_keys>& tile, bool is_right, int first_byte, int lane) const {
    if (lane % 8 >= 4) return;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      copy_async_16(tile.bytes + (offset_ ^ (i % 2 == 1 ? !is_right : is_right) * 64) + i * 4 * 128,
                    sources_[i] + first_byte, is_valid_);
    }
  }

 private:
  const std::uint8_t* sources_[4];
  std::uint32_t offset_;
  bool is_valid_;
};

/// Iterates over a range of slots. A warp's halves take alternate tiles, so that one batch of index and page-table
/// loads serves two tiles, while the next batch's indices are in flight.
template <class Keys>
class RowFinder {
 public:
  WINNOW_DEVICE RowFinder(const Keys& keys, const SlotRange& range, int warp, int lane)
      : keys_(keys),
        range_(range),
        lane_(lane),
        slot_(lane / warp_keys * tile_keys + warp * warp_keys + lane % warp_keys),
        next_index_(keys.get_index(range, slot_)) {}

  WINNOW_DEVICE void resolve_slots() {
    const RowAddress address = keys_.find_address(range_, slot_, next_index_);
    const auto row = reinterpret_cast<std::uintptr_t>(address.data);
    scales_ = address.scales;
    format_ = keys_.get_layout(range_, slot_).format;
    next_index_ = keys_.get_index(range_, slot_ += 2 * tile_keys);
    valid_ = __ballot_sync(~0U, row != 0);
    const int half = lane_ & warp_keys;
    const int source = row != 0 ? lane_ : half + find_highest_bit(valid_ >> half & 0xFFFF | 1);
    row_ = reinterpret_cast<const std::uint8_t*>(__shfl_sync(~0U, row, source));
  }

  /// After the first `resolve_slots`, calls `load` on each `WarpKeys`, and `on_near_end` once.
  template <class Load, class NearEnd>
  WINNOW_DEVICE void for_each_tile(const Load& load, const NearEnd& on_near_end) {
    constexpr int lead_tiles = 2;
    const int tiles = make_warp_uniform(max(ceil_div(range_.count, tile_keys), 1));
    for (int tile = 0; tile < tiles; ++tile) {
      const int half = tile % 2 * warp_keys;
      if (half == 0 && tile > 0) resolve_slots();
      load(WarpKeys{row_, half, static_cast<std::uint16_t>(valid_ >> half), tile + 1 == tiles, scales_, format_});
      __syncwarp();
      if (tile == max(tiles - 1 - lead_tiles, min(tiles - 1, lead_tiles))) on_near_end();
    }
  }

 private:
  const Keys& keys_;
  const SlotRange& range_;
  int lane_;
  unsigned slot_;
  int next_index_;
  const std::uint8_t* row_ = nullptr;
  const std::uint8_t* scales_ = nullptr;
  CacheFormat format_{};
  std::uint32_t valid_ = 0;
};

/// The producers' loop: calls `start(work, range, iteration)` for each work tile, and `producer.load` for each of its
/// tiles of keys.
template <class Tiles, class Producer, class Start>
WINNOW_DEVICE void load_work_tiles(const Tiles& tiles, Producer& producer, int warp, const Start& start) {
  const KeySource& source = tiles.params.attention.keys;
  tiles.params.visit_keys([&]<class Keys>(const Keys& keys) {
    for (int iteration = 0; iteration < tiles.get_count(); ++iteration) {
      const WorkTile work = tiles.get_work(iteration);
      // The address of a compressed row's index depends on the token's position.
      if (std::is_same_v<Keys, CompressedKeys> && iteration == 0)
        keys.prefetch_indices(work.token, 32 * warp + tiles.team.lane());
      const bool waits_for_keys = iteration == 0 && !source.follows_writer;
      // Without a batch or lengths, `get_slots` reads no memory and so precedes the wait.
      if (waits_for_keys && (source.batch || source.lengths)) tiles.team.wait_for_primary_kernel();
      const SlotRange range = tiles.get_slots(keys, work, iteration);
      if (waits_for_keys) tiles.team.wait_for_primary_kernel();
      RowFinder finder(keys, range, warp, tiles.team.lane());
      start(work, range, iteration);
      finder.resolve_slots();
      if (iteration == 0 && source.follows_writer) tiles.team.wait_for_primary_kernel();
      finder.for_each_tile([&](const WarpKeys& tile) { producer.load(tile); },
                           [&] { tiles.prefetch_next_work(keys, iteration); });
    }
  });
}

}  // namespace winnow::detail::sm90
