// Masked attention as a contiguous `KvSource` of the portable main loop. A team takes one query block, with tiles of 64
// keys. The same kernel serves as the retry after a result that is not finite.
#include "attention/common/mainloop.hpp"
#include "attention/dense/plan.hpp"
#include "attention/dense/warp_rows.hpp"
#include "primitives/atomics.hpp"

namespace winnow::detail {

struct ContiguousSourceTraits : KvSourceDefaults {
  static constexpr int max_rows = mainloop_rows<true>;
  static constexpr int max_width = max_head_width;
  static constexpr int tile_keys = 64;
  static constexpr int rescale_threshold = lazy_rescale_threshold;
  static constexpr bool adds_bias = true;
};

template <class Team, class T>
struct ContiguousSource : ContiguousSourceTraits, BlockRows {
  using Element = T;

  const Team& team;
  bool is_aligned;
  bool is_retry;

  struct Tile {
    const ContiguousSource& source;
    TileRange range;
    std::uint64_t valid_keys;
    const std::uint16_t* first_key;
    const std::uint16_t* first_value;

    [[nodiscard]] WINNOW_INLINE KvRow find_row(int key) const {
      if ((valid_keys >> key & 1) == 0) return {};
      return {first_key + key * source.attention.k.stride[1], first_value + key * source.attention.v.stride[1]};
    }

    template <class Scores>
    WINNOW_INLINE void mask(Scores& scores) const {
      const WarpRows<Scores> rows(source, source.team.warp() * warp_tile_rows<Team::is_simt>, source.team.lane());
      if (has(range.strategy, MaskStrategy::computed)) rows.add_bias(scores, range.column, {});
      if (has(range.strategy, MaskStrategy::bitmask | MaskStrategy::out_of_bounds)) {
        rows.apply_mask(scores, range.column, range.strategy);
      }
    }
  };

  [[nodiscard]] WINNOW_INLINE KvFormat get_format() const {
    return {.width = attention.width,
            .logit_scale = attention.scale,
            .is_aligned = is_aligned,
            .value_width = attention.value_width};
  }

  [[nodiscard]] WINNOW_INLINE const void* find_query(int row) const {
    const OutputIndex index = get_output_index(row);
    return index.is_valid ? attention.q.at(block.batch_index, index.token, index.head) : nullptr;
  }

  template <class Visit>
  WINNOW_INLINE void for_each_tile(const Visit& visit) const {
    for_each_tile_range<mainloop_rows<Team::is_simt>, tile_keys>(
        team, attention.mask, block, block.split, blocking.split_count, MaskStrategy::none, [&](TileRange range) {
          for (; range.extra_tiles >= 0;
               range = {range.column + tile_keys, range.extra_tiles - 1, MaskStrategy::none}) {
            const int key = block.first_key + range.column;
            visit(Tile{*this, range, find_valid_keys(range), attention.k.at(block.batch_index, key, block.key_head),
                       attention.v.at(block.batch_index, key, block.key_head)});
          }
        });
  }

  template <class OutputTile, class Factors>
  WINNOW_INLINE void check_output(OutputTile& accumulator, const Factors& inverse_sums) const {
    if (attention.retry != nullptr && !is_retry) check_finite(accumulator, inverse_sums);
  }

  /// Returns a bit for each key of a tile that is loaded. The others are zero-filled, since they may hold any bytes.
  [[nodiscard]] WINNOW_INLINE std::uint64_t find_valid_keys(const TileRange& range) const {
    const KeyRange keys{block.first_visible_key, block.key_count};
    std::uint64_t bits = std::uint64_t{keys.bits_from(range.column + 32)} << 32 | keys.bits_from(range.column);
    WINNOW_UNROLL_BY(1)
    for (int first = 0; is_retry && range.strategy != MaskStrategy::none && first < tile_keys;
         first += Team::warp_size) {
      bits &= ~(std::uint64_t{team.ballot(!is_unmasked(range.column + first + team.lane()))} << first);
    }
    return bits;
  }

  /// Returns whether `key` is unmasked for any row of the block. That is most likely for the last rows.
  [[nodiscard]] WINNOW_INLINE bool is_unmasked(int key) const {
    WINNOW_UNROLL_BY(1)
    for (int row = block.tokens * block.heads - 1; row >= 0; --row) {
      const MaskCoord coord{block.sequence, block.first_head + row % block.heads, block.position + row / block.heads,
                            key};
      if (attention.mask.mask(coord, 0.0F) != hidden_score) return true;
    }
    return false;
  }
};

template <class T>
struct PortableMaskedKernel {
  static constexpr int threads = 32 * mainloop_warps;
  static constexpr int teams_per_sm = 2;
  static constexpr bool waits_for_primary_kernel = true;

  MaskedAttention attention;
  Blocking blocking;
  bool is_aligned;
  /// In a retry, the teams loop over this many slices of each block. It is 0 otherwise, and a team takes one block.
  int retry_slices;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    constexpr int block_rows = mainloop_rows<Team::is_simt>;
    const bool is_retry = retry_slices > 0;
    // The next kernel's prologue then overlaps the attention kernel's end, as it would without a retry between them.
    if (is_retry) {
      team.trigger_dependent_launch();
      prefetch(attention.retry);
    }
    team.wait_for_primary_kernel();
    if (is_retry && attention.retry->is_requested == 0) return;
    const unsigned slices = max(retry_slices, 1);
    WINNOW_UNROLL_BY(1)
    for (unsigned index = team.league_rank(); index < blocking.get_block_count() * slices;
         index += team.league_size()) {
      const QueryBlock block = blocking.get_slice(blocking.get_block(attention, index / slices),
                                                  static_cast<int>(index % slices) * block_rows, block_rows);
      if (block.tokens == 0) continue;
      run_mainloop(team, ContiguousSource<Team, T>{{}, {attention, blocking, block}, team, is_aligned, is_retry});
    }
    if (!is_retry) return;
    team.barrier();
    if (team.rank() == 0 && is_last_arrival(&attention.retry->finished_teams, team.league_size())) {
      attention.retry->is_requested = 0;
    }
  }
};

int get_portable_block_rows(const Device& device) { return device.is_gpu ? mainloop_rows<true> : mainloop_rows<false>; }

template <class Exec>
void launch_portable_masked_attention(const Call<Exec>& call, const MaskedAttention& attention,
                                      const Blocking& blocking, bool is_retry) {
  Grid grid{blocking.get_block_count(), get_layout_bytes<MainloopScratch<is_simt<Exec>, ContiguousSourceTraits>>(
                                            attention.width, attention.value_width)};
  // A retry is seldom requested, so its grid is small enough to become resident while the primary kernel's teams end.
  if (is_retry) grid.teams = min(blocking.get_block_count(), ceil_div(call.device().sm_count, is_simt<Exec> ? 2 : 1));
  const int slices = is_retry ? (blocking.block_tokens << blocking.head_shift) / mainloop_rows<is_simt<Exec>> : 0;
  const auto launch_type = [&]<class T>(T /*element*/) {
    launch(call, is_retry ? "winnow::masked_attention::retry" : "winnow::masked_attention", grid,
           PortableMaskedKernel<T>{attention, blocking, attention.has_aligned_inputs(), slices});
  };
  attention.is_float16 ? launch_type(float16{}) : launch_type(bfloat16{});
}

WINNOW_INSTANTIATE(launch_portable_masked_attention)

}  // namespace winnow::detail
