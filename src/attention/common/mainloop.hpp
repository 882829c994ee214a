// The portable main loop: FlashAttention-2 over a `KvSource`, on any back end.
//
// Parameters: the source's `tile_keys` keys per iteration. Rows wider than `max_pass_width` accumulate Q K^T over
// chunks of that width, and repeat the loop for each such block of output columns.
// Thread mapping: on a GPU each of 4 warps has 16 query rows, and multiplies with mma.sync. The host's one thread has
// 32 rows, in its vector lanes. Loading K overlaps the previous tile's P V, and loading V overlaps Q K^T and the
// softmax.
#pragma once

#include <utility>

#include "attention/common/kv_source.hpp"
#include "attention/common/planning.hpp"
#include "attention/common/tile_softmax.hpp"
#include "gemm/unaligned_staging.hpp"
#include "gemm/warp_tile.hpp"
#include "launch/launch.hpp"

namespace winnow::detail {

inline constexpr int mainloop_warps = 4;
inline constexpr int max_pass_width = 256;
template <bool IsSimt>
inline constexpr int mainloop_rows = (IsSimt ? mainloop_warps : 1) * warp_tile_rows<IsSimt>;

template <bool IsSimt, class Source>
struct MainloopScratch {
  static constexpr int column_block = IsSimt ? 64 : k_block_size;  // Of the accumulator.

  OperandB<IsSimt> queries;
  RowMajorTile<IsSimt> keys;
  RowMajorTile<IsSimt> values;
  KvRow* rows;

  WINNOW_INLINE MainloopScratch(Arena& arena, int width) : MainloopScratch(arena, width, width) {}
  WINNOW_INLINE MainloopScratch(Arena& arena, int width, int value_width) {
    if constexpr (Source::max_width > max_pass_width) {
      width = min(width, +max_pass_width);
      value_width = min(value_width, +max_pass_width);
    }
    queries = OperandB<IsSimt>::allocate(arena, mainloop_rows<IsSimt>, round_up(width, k_block_size));
    keys = RowMajorTile<IsSimt>::allocate(arena, Source::tile_keys, round_up(width, k_block_size));
    values = RowMajorTile<IsSimt>::allocate(arena, Source::tile_keys, round_up(value_width, column_block));
    rows = arena.allocate<KvRow>(IndexedKeys<Source> ? Source::tile_keys : 0);
  }
};

/// One pass, for the output columns from `first_column` on.
template <class Team, KvSource Source>
class Mainloop {
  using T = typename Source::Element;
  using Scratch = MainloopScratch<Team::is_simt, Source>;
  using Scores = WarpTile<Team, Source::tile_keys>;
  using OutputTile = WarpTile<Team, Scratch::column_block>;
  static constexpr int block_count = max_pass_width / Scratch::column_block;
  static constexpr bool may_be_wide = Source::max_width > max_pass_width;

 public:
  using Blocks = std::make_index_sequence<block_count>;

  template <std::size_t... Block>
  WINNOW_INLINE Mainloop(const Team& team, const Source& source, Arena arena, int first_column,
                         std::index_sequence<Block...> /*blocks*/)
      : team_(team),
        source_(source),
        format_(source.get_format()),
        first_column_(first_column),
        scratch_(arena, format_.width, format_.value_width),
        epilogue_(source, team.warp() * warp_tile_rows<Team::is_simt>, team.lane()),
        accumulator_{(static_cast<void>(Block), make_tile<OutputTile>(team))...} {}

  WINNOW_INLINE void run() {
    if (!is_wide()) stage_queries(0);
    has_rows_ = team_.ballot(epilogue_.has_row(0)) != 0;
    if constexpr (IndexedKeys<Source>) {
      for (int tile = 0; tile < ceil_div(source_.get_key_count(), Source::tile_keys); ++tile) attend(find_rows(tile));
    } else {
      source_.for_each_tile([&](const auto& tile) { attend(tile); });
    }
    if (has_weights_) accumulate_values();
    wait_for_copies();
    store_output();
  }

 private:
  struct IndexedTile {
    const KvRow* rows;
    int column_offset;

    [[nodiscard]] WINNOW_INLINE KvRow find_row(int key) const { return rows[key]; }
    WINNOW_INLINE void mask(Scores& scores) const {
      scores.for_each([&](int /*row*/, int key, float& score) {
        score = rows[column_offset + key].key != nullptr ? score : -infinity;
      });
    }
  };

  /// A GPU's operand tile holds the bits of either 16-bit type. This one converts E4M3 to `T` as it is stored.
  struct UpcastingTile {
    using Element = T;
    RowMajorTile<true> tile;

    template <int N>
    WINNOW_INLINE void store(int row, int column, const Pack<float8_e4m3, N>& pack, int count) const {
      tile.store(row, column, bit_cast<Pack<bfloat16, N>>(to_pack<T>(to_floats(pack))), count);
    }
  };

  /// On the host, the tile's GEMMs skip the rows from `Source::max_rows` on.
  template <class Tile>
  WINNOW_INLINE static Tile make_tile(const Team& team) {
    return Tile(team, min(+Source::max_rows, +mainloop_rows<false>));
  }

  [[nodiscard]] WINNOW_INLINE bool is_wide() const { return may_be_wide && format_.width > max_pass_width; }
  [[nodiscard]] WINNOW_INLINE int get_key_chunk_width(int column) const {
    return may_be_wide ? min(format_.width - column, +max_pass_width) : format_.width;
  }
  [[nodiscard]] WINNOW_INLINE int get_value_chunk_width() const {
    return may_be_wide ? min(format_.value_width - first_column_, +max_pass_width) : format_.value_width;
  }
  [[nodiscard]] WINNOW_INLINE int get_kv_element_bytes() const { return format_.is_fp8 ? 1 : 2; }

  /// The barrier that ended the previous tile protects the table.
  [[nodiscard]] WINNOW_INLINE IndexedTile find_rows(int tile) const {
    for (int key = team_.rank(); key < Source::tile_keys; key += Team::size) {
      const KvRow row = scratch_.rows[key] = source_.find_row(tile * Source::tile_keys + key);
      for (int i = 0; !Team::is_simt && row.key != nullptr && i < format_.width * get_kv_element_bytes(); i += 64) {
        prefetch(static_cast<const std::uint8_t*>(row.key) + i);
        prefetch(static_cast<const std::uint8_t*>(row.value) + i);
      }
    }
    team_.barrier();
    return {scratch_.rows, Scores::get_column_offset(team_.lane())};
  }

  /// Loads `width` elements of each row from `column` on, and calls `overlapped_work` while it arrives. The operand is
  /// ready after `wait_for_copies` and a barrier.
  template <int RowCount, class Stored, class Operand, class FindRow, class Work>
  WINNOW_INLINE void stage_rows(const Operand& operand, int column, int width, const FindRow& find_row,
                                const Work& overlapped_work) const {
    const auto find_chunk = [&](int row) {
      const auto* start = static_cast<const Stored*>(find_row(row));
      return may_be_wide && start != nullptr ? start + column : start;
    };
    if constexpr (!Team::is_simt) {
      stage_operand<Stored, false>(team_, operand, RowCount, width, find_chunk);
      overlapped_work();
    } else if constexpr (sizeof(Stored) == 1) {
      stage_operand<Stored, false>(team_, UpcastingTile{operand}, RowCount, width, find_chunk);
      overlapped_work();
    } else {
      UnalignedStager<Team, decltype(find_chunk), RowCount> unaligned(team_, operand, width, find_chunk);
      format_.is_aligned ? stage_operand<bfloat16, true>(team_, operand, RowCount, width, find_chunk)
                         : unaligned.start_copies();
      overlapped_work();
      if (!format_.is_aligned) unaligned.shift();
    }
  }

  WINNOW_INLINE void stage_queries(int column) const {
    const auto find_query = [&](int row) -> const void* {
      return row < Source::max_rows || Source::max_rows >= mainloop_rows<true> ? source_.find_query(row) : nullptr;
    };
    stage_rows<mainloop_rows<Team::is_simt>, T>(scratch_.queries, column, get_key_chunk_width(column), find_query,
                                                [] {});
  }

  /// Ends with a barrier.
  template <class FindRow, class Work>
  WINNOW_INLINE void stage_tile(const RowMajorTile<Team::is_simt>& tile, int column, int width, const FindRow& find_row,
                                const Work& overlapped_work) const {
    if (format_.is_fp8) {
      stage_rows<Source::tile_keys, float8_e4m3>(tile, column, width, find_row, overlapped_work);
    } else {
      stage_rows<Source::tile_keys, T>(tile, column, width, find_row, overlapped_work);
    }
    wait_for_copies();
    team_.barrier();
  }

  template <class Tile>
  WINNOW_INLINE void attend(const Tile& tile) {
    const auto find_key = [&](int key) { return tile.find_row(key).key; };
    const auto find_value = [&](int key) { return tile.find_row(key).value; };
    auto scores = make_tile<Scores>(team_);
    int column = 0;
    for (; is_wide(); column += max_pass_width) {
      stage_queries(column);
      if (column + max_pass_width >= format_.width) break;
      stage_tile(scratch_.keys, column, get_key_chunk_width(column), find_key, [] {});
      add_scores(scores, column);
      team_.barrier();
    }
    stage_tile(scratch_.keys, column, get_key_chunk_width(column), find_key, [&] {
      if (has_weights_) accumulate_values();
    });
    stage_tile(scratch_.values, first_column_, get_value_chunk_width(), find_value, [&] {
      if (!has_rows_) return;
      add_scores(scores, column);
      compute_weights(tile, scores);
    });
    has_weights_ = has_rows_;
  }

  WINNOW_INLINE void add_scores(Scores& scores, int column) const {
    scores.template add_scores<T>(team_, scratch_.queries, scratch_.keys,
                                  round_up(get_key_chunk_width(column), k_block_size));
  }

  template <class Tile>
  WINNOW_INLINE void compute_weights(const Tile& tile, Scores& scores) {
    const float scale = format_.logit_scale;
    scores.for_each([=](int /*row*/, int /*key*/, float& score) { score *= scale; });
    tile.mask(scores);
    const auto rescale =
        softmax_.template compute_weights<T>(team_, scores, weights_, {log2_e, Source::adds_bias ? 1 : infinity});
    if (rescale.is_needed) for_each_block([&](OutputTile& block, int /*first*/) { rescale.apply(block); });
  }

  WINNOW_INLINE void accumulate_values() {
    for_each_block([&](OutputTile& block, int first) {
      block.template add_weighted_values<T>(team_, weights_, scratch_.values.from(first));
    });
  }

  WINNOW_INLINE void store_output() {
    auto factors = epilogue_.finish_softmax(softmax_);
    WINNOW_UNROLL
    for (int r = 0; r < Scores::thread_rows; ++r) factors[r] *= format_.value_scale;
    for_each_block([&](OutputTile& block, int first) {
      source_.check_output(block, factors);
      source_.get_output().with_element([&]<class Output>(Output /*type*/) {
        epilogue_.template store<Output>(block, first_column_ + first, format_.value_width, factors);
      });
    });
  }

  template <class Visit>
  WINNOW_INLINE void for_each_block(const Visit& visit) {
    WINNOW_UNROLL
    for (int block = 0; block < block_count; ++block) {
      const int first = block * OutputTile::columns;
      if (first < get_value_chunk_width()) visit(accumulator_[block], first);
    }
  }

  const Team& team_;
  const Source& source_;
  KvFormat format_;
  int first_column_;
  Scratch scratch_;
  Epilogue<Scores, const Source&> epilogue_;
  bool has_rows_ = false;     // This warp has a valid query row.
  bool has_weights_ = false;  // The previous tile's P V is pending.
  TileSoftmax<Scores::thread_rows, Source::rescale_threshold> softmax_;
  typename Scores::Weights weights_;
  OutputTile accumulator_[block_count];
};

/// Computes the output rows of `source`, and ends with a barrier. The team's scratch holds a `MainloopScratch`.
template <class Team, KvSource Source>
WINNOW_INLINE void run_mainloop(const Team& team, const Source& source) {
  using Pass = Mainloop<Team, Source>;
  int column = 0;
  do {
    Pass(team, source, Arena(team.scratch()), column, typename Pass::Blocks{}).run();
    team.barrier();
  } while (Source::max_width > max_pass_width && (column += max_pass_width) < source.get_format().value_width);
}

template <class Source, class Params>
struct MainloopKernel {
  static constexpr int threads = 32 * mainloop_warps;
  static constexpr int teams_per_sm = 2;

  Params params;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    if constexpr (TiledKeys<Source>) {
      run_mainloop(team, Source(params, team.league_rank(), team.warp(), team.lane()));
    } else {
      run_mainloop(team, Source(params, team.league_rank()));
    }
  }
};

/// Launches `team_count` teams, of which team i runs the main loop on `Source(params, i)`. A source with `TiledKeys`
/// also gets the thread's warp and lane. Neither width of its `KvFormat` exceeds `width`.
template <KvSource Source, class Exec, class Params>
void launch_mainloop(const Call<Exec>& call, const char* label, std::int64_t team_count, int width,
                     const Params& params) {
  static_assert(Source::max_rows <= mainloop_rows<is_simt<Exec>>);
  call.in_range("the head width", width, 1, Source::max_width);
  launch(call, label, {team_count, get_layout_bytes<MainloopScratch<is_simt<Exec>, Source>>(width)},
         MainloopKernel<Source, Params>{params});
}

}  // namespace winnow::detail
