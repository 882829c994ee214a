// The scratch of the portable MLA kernel, and the staging of its queries and cache rows.
#pragma once

#include "attention/mla/attention.hpp"
#include "attention/mla/fp8_products.hpp"
#include "cache/block_codec.hpp"
#include "gemm/team_tile.hpp"
#include "primitives/collectives.hpp"

namespace winnow::detail {

static_assert(portable_block_heads == tile_columns);
inline constexpr int output_groups = 4;  // Of one team. Wider rows take further teams.

/// Returns the first column of `group` in a staged row, whose latent part is padded to a multiple of `k_block_size`.
WINNOW_INLINE int get_staged_column(const RowLayout& layout, const QuantizationGroup& group) {
  return group.column < layout.latent ? group.column
                                      : group.column - layout.latent + round_up(layout.latent, k_block_size);
}

template <bool IsSimt>
struct PortableScratch {
  static constexpr int block_heads = portable_block_heads;
  static constexpr int tile_keys = IsSimt ? 32 : 64;
  static constexpr int resolved_keys = 256;
  static constexpr int score_k_splits = IsSimt ? 2 : 1;
  using Scores = float[tile_keys][block_heads + (IsSimt ? 4 : 0)];

  /// The GEMM reads on into `keys` for the heads past `query_count`, whose results are not used.
  OperandB<IsSimt> q;
  int query_count;
  RowMajorTile<IsSimt> keys;
  OperandB<IsSimt> weights[output_groups];  // Times each group's scale.
  const std::uint8_t** rows;                // [resolved_keys]
  std::uint8_t** row_scales;                // The same if `decodes_rows`.
  float (*scales)[tile_keys];               // [group][key]
  Scores* scores;                           // [K split][key][head]
  float* head_factors;
  float* query_gains;  // With FP8 products.
  bool decodes_rows;   // With `BlockCodec`, as they are staged.

  WINNOW_INLINE PortableScratch(Arena& arena, const RowLayout& layout, bool decodes) : decodes_rows(decodes) {
    const int width = round_up(layout.latent, k_block_size) + round_up(layout.rotary, k_block_size);
    query_count = get_portable_block_heads(layout, IsSimt);
    q = OperandB<IsSimt>::allocate(arena, query_count, width);
    keys = RowMajorTile<IsSimt>::allocate(arena, tile_keys, max(width, round_up(layout.latent, scale_group_width)));
    WINNOW_UNROLL
    for (auto& group : weights) group = OperandB<IsSimt>::allocate(arena, block_heads, tile_keys);
    rows = arena.allocate<const std::uint8_t*>(resolved_keys);
    row_scales = arena.allocate<std::uint8_t*>(decodes_rows ? resolved_keys : 0);
    scales = arena.allocate<float[tile_keys]>(layout.group_count());
    scores = arena.allocate<Scores>(score_k_splits);
    head_factors = arena.allocate<float>(block_heads);
    query_gains = arena.allocate<float>(block_heads);
  }
};

template <class Team>
class PortableStaging {
  using Scratch = PortableScratch<Team::is_simt>;
  static constexpr int block_heads = Scratch::block_heads;
  static constexpr int tile_keys = Scratch::tile_keys;

 public:
  WINNOW_INLINE PortableStaging(const Team& team, const RowLayout& layout, const Scratch& scratch)
      : team_(team), layout_(layout), scratch_(scratch) {}

  WINNOW_INLINE void stage_queries(const Attention& attention, int token, int first_head, int head_count) const {
    const auto stage_columns = [&](int column, int width) {
      stage_operand<bfloat16, false>(
          team_, scratch_.q.from(round_up(column, k_block_size)), scratch_.query_count, width,
          [&](int head) { return head < head_count ? attention.q.at(token, first_head + head, column) : nullptr; });
    };
    stage_columns(0, layout_.latent);
    stage_columns(layout_.latent, layout_.rotary);
  }

  /// Scales the staged queries and rounds them to E4M3. A thread takes one head.
  WINNOW_INLINE void round_queries(int head_count) const {
    const int width = round_up(layout_.latent, k_block_size) + round_up(layout_.rotary, k_block_size);
    wait_for_copies();
    team_.barrier();
    for_each_strided(team_, block_heads, [&](int head) {
      const int columns = head < head_count ? width : 0;
      float amax = 0;
      WINNOW_UNROLL_BY(1)
      for (int i = 0; i < columns; ++i) amax = fmaxf(amax, fabsf(static_cast<float>(scratch_.q(head, i))));
      const float gain = scratch_.query_gains[head] = get_fp8_query_gain(amax);
      WINNOW_UNROLL_BY(1)
      for (int i = 0; i < columns; ++i) {
        const float8_e4m3 code = downcast<float8_e4m3>(static_cast<float>(scratch_.q(head, i)) * gain);
        scratch_.q(head, i) = downcast<OperandElement<Team::is_simt>>(static_cast<float>(code));
      }
    });
  }

  /// Also the barrier between one tile and the next.
  WINNOW_INLINE bool has_valid_key(const std::uint8_t* const* rows) const {
    team_.barrier();
    bool valid = false;
    for (int key = team_.lane(); key < tile_keys; key += Team::warp_size) valid |= rows[key] != nullptr;
    return team_.ballot(valid) != 0;
  }

  WINNOW_INLINE void prefetch_rows(const std::uint8_t* const* rows) const {
    constexpr int cache_line = Team::is_simt ? 128 : 64;
    constexpr int lanes_per_row = ceil_div(Team::size, tile_keys);
    const int bytes = row_bytes(layout_.format, layout_.latent, layout_.rotary);
    for (int key = team_.rank() / lanes_per_row; key < tile_keys; key += Team::size / lanes_per_row) {
      for (int i = team_.rank() % lanes_per_row * cache_line; rows[key] && i < bytes; i += lanes_per_row * cache_line) {
        prefetch(rows[key] + i);
      }
    }
  }

  /// Ends with a barrier. Returns whether a scale is not a power of two.
  WINNOW_INLINE bool stage_keys(const std::uint8_t* const* rows) const {
    const auto stage_columns = [&](const QuantizationGroup& first, int width) {
      const auto operand = scratch_.keys.from(get_staged_column(layout_, first));
      const auto source = [&](int key) { return rows[key] ? rows[key] + first.offset : nullptr; };
      if (first.is_fp8) {
        stage_operand<float8_e4m3, false>(team_, operand, tile_keys, width, source);
      } else {
        stage_operand<bfloat16, false>(team_, operand, tile_keys, width, source);
      }
    };
    // A thread's first scale loads together with its slice of the rows.
    const auto load_scale = [&](int i) {
      const std::uint8_t* row = rows[i % tile_keys];
      return row && i < layout_.group_count() * tile_keys
                 ? layout_.load_group_scale(row, layout_.get_group(i / tile_keys))
                 : 0.0F;
    };
    const float first_scale = load_scale(team_.rank());
    stage_columns(layout_.get_group(layout_.latent_group_count()), layout_.rotary);
    stage_columns(layout_.get_group(0), layout_.latent);
    bool has_inexact_scale = false;
    for (int i = team_.rank(); i < layout_.group_count() * tile_keys; i += Team::size) {
      const float scale = i < Team::size ? first_scale : load_scale(i);
      scratch_.scales[i / tile_keys][i % tile_keys] = scale;
      has_inexact_scale |= bit_cast<std::uint32_t>(scale) << 9 != 0;
    }
    wait_for_copies();
    return team_.any(has_inexact_scale);
  }

  /// `stage_keys` for rows with block scales, from `table_offset` on. It applies the scales, which is exact.
  template <class GetLayout>
  WINNOW_INLINE bool decode_keys(int table_offset, const GetLayout& get_layout) const {
    constexpr int lanes_per_row = ceil_div(Team::size, tile_keys);
    for (int key = team_.rank() / lanes_per_row; key < tile_keys; key += Team::size / lanes_per_row) {
      const RowAddress row{const_cast<std::uint8_t*>(scratch_.rows[table_offset + key]),
                           scratch_.row_scales[table_offset + key]};
      const BlockCodec codec(get_layout(key));
      for (int column = team_.rank() % lanes_per_row * codec_width; column < layout_.latent + layout_.rotary;
           column += lanes_per_row * codec_width) {
        const CodecValues values = row.data != nullptr ? codec.decode(row, column) : CodecValues{};
        scratch_.keys.store(key, column, to_pack<OperandElement<Team::is_simt>>(values), codec_width);
      }
    }
    for_each_strided(team_, layout_.group_count() * tile_keys,
                     [&](int i) { scratch_.scales[i / tile_keys][i % tile_keys] = 1; });
    team_.barrier();
    return false;
  }

 private:
  const Team& team_;
  const RowLayout& layout_;
  const Scratch& scratch_;
};

}  // namespace winnow::detail
