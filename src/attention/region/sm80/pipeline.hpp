// One warp's cp.async pipeline of key and value tiles, from the cache to shared memory.
#pragma once

#include "attention/region/sm80/shared.hpp"
#include "primitives/async_copy.hpp"

namespace winnow::detail::region_sm80 {

/// The rows of invalid tokens are zeros.
template <class Shared>
struct StagedTile {
  /// Bits of `valid` per n-block: a count if it is one segment, and otherwise one bit per token.
  static constexpr int valid_bits = Shared::whole_blocks ? 4 : n_block_keys;

  std::uint32_t address;
  std::uint32_t valid;

  [[nodiscard]] WINNOW_DEVICE bool has_valid_key() const { return valid % (1 << tile_n_blocks * valid_bits) != 0; }
  [[nodiscard]] WINNOW_DEVICE bool is_valid(int n_block, int token) const {
    const int block_valid = static_cast<int>(valid >> valid_bits * n_block) & ((1 << valid_bits) - 1);
    return Shared::whole_blocks ? token < block_valid : (block_valid >> token & 1) != 0;
  }
};

/// The address of a segment's first row, a multiple of 16, plus its count of valid tokens. 0 has none.
using Segment = std::uintptr_t;

WINNOW_DEVICE Segment make_segment(const std::uint8_t* row, int tokens) {
  return row != nullptr ? reinterpret_cast<std::uintptr_t>(row) + tokens : 0;
}

WINNOW_DEVICE int get_token_count(Segment segment) { return static_cast<int>(segment % 16); }

/// Starts a warp's copies of `Rows` rows to the shared address `rows`. `get_segment(i)` returns the segment of row i,
/// in which it is token i % `segment_size`.
template <class Shared, int Rows = n_block_keys, class GetSegment>
WINNOW_DEVICE void copy_rows(const KvRows& cache, int lane, std::uint32_t rows, int segment_size,
                             const GetSegment& get_segment) {
  constexpr int row_lanes = 8;  // They copy 128 consecutive bytes together.
  constexpr int rows_at_once = 32 / row_lanes;
  const int first_byte = lane % row_lanes * 16;
  WINNOW_UNROLL
  for (int i = 0; i < Rows / rows_at_once; ++i) {
    const int token = i * rows_at_once + lane / row_lanes;
    const Segment segment = get_segment(token);
    const int offset = token & (segment_size - 1);
    const auto* row = reinterpret_cast<const std::uint8_t*>(segment / 16 * 16) +
                      (offset * cache.first_group.storage.stride[1] + first_byte);
    const int bytes = offset < get_token_count(segment) ? 2 * cache.key_bytes() - first_byte : 0;
    WINNOW_UNROLL
    for (int byte = 0; byte < 2 * Shared::key_bytes; byte += row_lanes * 16) {
      copy_async_16(__cvta_shared_to_generic(rows + token * Shared::row_pitch + first_byte + byte), row + byte,
                    byte < bytes);
    }
  }
}

/// Stream s of n takes tiles s, s + n, ... of a row. Each lane resolves one segment, so one round of look-ups serves 16
/// tiles with segments of 8 keys, and 2 tiles with segments of one.
template <class Shared, class Team>
class TilePipeline {
 public:
  WINNOW_DEVICE TilePipeline(const Team& team, const RegionAttention& attention, const RegionWork& work, Shared& shared)
      : team_(team),
        source_(attention.source),
        stages_(get_shared_address(shared.warp_buffers[team.warp()].tiles)),
        stream_(work.split * warps + team.warp()),
        streams_(attention.split_count * warps),
        segment_shift_(Shared::whole_blocks ? 3 : get_segment_shift(source_)),
        query_{{}, work.row, work.group} {}

  /// Reads the query row, and fills the pipeline.
  WINNOW_DEVICE void start() {
    const std::int64_t region = source_.load_region(query_.row, query_.group, get_lane_key());
    query_ = source_.load_query(query_.row, query_.group);
    resolve_segment(region);
    WINNOW_UNROLL_BY(1)
    for (int i = 0; i < Shared::stages; ++i) {
      if (!Shared::whole_blocks && Shared::stages > 2 && i > 0) resolve_segment_if_due();
      fetch();
    }
  }

  [[nodiscard]] WINNOW_DEVICE const QueryRow& get_query() const { return query_; }
  [[nodiscard]] WINNOW_DEVICE bool empty() const { return !has_tile(fetched_ - Shared::stages); }
  /// Whether every warp's stream is empty. The first warp's ends last.
  [[nodiscard]] WINNOW_DEVICE bool all_empty() const {
    return team_.ballot(get_first_key(fetched_ - Shared::stages) - team_.warp() * region_tile_keys <
                        query_.key_count) == 0;
  }

  /// Waits for the oldest tile.
  [[nodiscard]] WINNOW_DEVICE StagedTile<Shared> front() const {
    wait_for_copy_groups<Shared::stages - 1>();
    team_.warp_barrier();
    return {get_stage_address(),
            static_cast<std::uint32_t>(valid_ >> tile_n_blocks * valid_bits * (Shared::stages - 1))};
  }

  /// Releases the oldest tile, and starts loading the next into its stage.
  WINNOW_DEVICE void pop() {
    team_.warp_barrier();
    resolve_segment_if_due();
    fetch();
  }

 private:
  static constexpr int valid_bits = StagedTile<Shared>::valid_bits;

  [[nodiscard]] WINNOW_DEVICE std::uint32_t get_stage_address() const {
    return stages_ + fetched_ % Shared::stages * Shared::tile_bytes;
  }

  [[nodiscard]] WINNOW_DEVICE unsigned get_first_key(unsigned tile) const {
    return (stream_ + streams_ * tile) * region_tile_keys;
  }
  [[nodiscard]] WINNOW_DEVICE bool has_tile(unsigned tile) const {
    return team_.ballot(get_first_key(tile) < query_.key_count) != 0;  // The ballot makes it warp-uniform.
  }
  /// Returns the first key of this lane's segment in the round that starts with the next tile.
  [[nodiscard]] WINNOW_DEVICE unsigned get_lane_key() const {
    const unsigned key_in_round = team_.lane() << segment_shift_;
    return get_first_key(fetched_ + key_in_round / region_tile_keys) + key_in_round % region_tile_keys;
  }
  /// Returns the lane that has the first segment of the next tile.
  [[nodiscard]] WINNOW_DEVICE int get_first_lane() const {
    return fetched_ * (region_tile_keys >> segment_shift_) % Team::warp_size;
  }

  WINNOW_DEVICE void resolve_segment(std::int64_t region) {
    segment_ = make_segment(source_.find_token_row(query_, get_lane_key(), region),
                            min(source_.count_tokens(query_, get_lane_key()), 1 << segment_shift_));
  }

  WINNOW_DEVICE void resolve_segment_if_due() {
    if (get_first_lane() == 0) resolve_segment(source_.load_region(query_.row, query_.group, get_lane_key()));
  }

  WINNOW_DEVICE void fetch() {
    valid_ <<= tile_n_blocks * valid_bits;
    if (has_tile(fetched_)) valid_ |= copy_tile();
    commit_copies();
    ++fetched_;
  }

  /// Starts copying the next tile, and returns its `valid`.
  WINNOW_DEVICE std::uint32_t copy_tile() const {
    if constexpr (Shared::whole_blocks) {
      std::uint32_t valid = 0;
      WINNOW_UNROLL
      for (int i = 0; i < tile_n_blocks; ++i) {
        const Segment segment = team_.shuffle(segment_, get_first_lane() + i);
        copy_rows<Shared>(source_.cache, team_.lane(), get_stage_address() + i * n_block_keys * Shared::row_pitch,
                          n_block_keys, [=](int /*token*/) { return segment; });
        valid |= get_token_count(segment) << valid_bits * i;
      }
      return valid;
    } else {
      const auto get_lane = [&](int token) { return get_first_lane() + (token >> segment_shift_); };
      copy_rows<Shared, region_tile_keys>(source_.cache, team_.lane(), get_stage_address(), 1 << segment_shift_,
                                          [&](int token) { return team_.shuffle(segment_, get_lane(token)); });
      const int token = team_.lane() % region_tile_keys;
      const int count = team_.shuffle(get_token_count(segment_), get_lane(token));
      return team_.ballot((token & ((1 << segment_shift_) - 1)) < count) >> region_tile_keys;
    }
  }

  const Team& team_;
  const RegionSource& source_;
  std::uint32_t stages_;
  int stream_;
  int streams_;
  int segment_shift_;
  QueryRow query_;
  unsigned fetched_ = 0;
  Segment segment_;                                                                   // This lane's.
  std::conditional_t<Shared::whole_blocks, std::uint32_t, std::uint64_t> valid_ = 0;  // Newest tile lowest.
};

}  // namespace winnow::detail::region_sm80
