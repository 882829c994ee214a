// The configuration and shared memory of the main sm90 MLA kernel. docs/design/attention.md describes the data flow.
#pragma once

#include <winnow/cache.hpp>

#include "arch/sm90/wgmma.hpp"
#include "attention/mla/sm90/tiles.hpp"
#include "primitives/cluster_channel.hpp"

namespace winnow::detail::sm90 {

/// A row has 512 values and then `KeyOnlyWidth` more, 64 or 0, which take part only in Q K^T.
template <CacheFormat Format, int Heads, int KeyOnlyWidth = specialized_rotary>
struct Config {
  static constexpr int heads = Heads;
  static constexpr int width = specialized_latent + KeyOnlyWidth;
  static constexpr bool has_rotary = KeyOnlyWidth > 0;
  static constexpr bool fp8_latent = Format != CacheFormat::bf16;
  static constexpr bool fp8_rotary = Format == CacheFormat::fp8;
  static constexpr bool has_float_scales = Format == CacheFormat::fp8_scaled;
  static constexpr bool has_block_scales = get_scale_block_width(Format) > 0;
  static constexpr bool scaled = has_float_scales || has_block_scales;
  static constexpr int group_width = has_block_scales ? get_scale_block_width(Format) : scale_group_width;
  static constexpr int scale_groups = specialized_latent / group_width;
  /// The value's last columns are bfloat16. The QK consumer replaces them by float16 values, scaled like the codes.
  static constexpr bool has_tail = Format == CacheFormat::fp8_ue8m0;
  /// Each row is `nvfp4` or `mxfp8`. The QK consumer replaces E2M1 codes by E4M3 ones.
  static constexpr bool has_fp4_rows = Format == CacheFormat::nvfp4;
  static constexpr int code_width = specialized_latent - (has_tail ? bfloat16_tail_width : 0);
  /// The hardware converts E4M3 to float16 only.
  using Operand = std::conditional_t<fp8_latent, float16, bfloat16>;

  static constexpr int bytes = has_fp4_rows ? width : row_bytes(Format, code_width, width - code_width);
  static constexpr int rotary_offset = row_bytes(Format, specialized_latent, 0);
  /// So that ldmatrix has no bank conflicts, FP8 rows are an odd multiple of 16 bytes apart. bfloat16 rows are swizzled
  /// instead, since they need an SM's full bandwidth, and copies to such addresses get only three quarters of it.
  /// Block scales lie in the padding.
  static constexpr int row_stride = fp8_latent ? (bytes + (has_fp4_rows ? scale_groups : 0)) | 16 : bytes;
  /// In the first of a warp's rows: a bit for each of them that is `nvfp4`.
  static constexpr int fp4_mask_offset = bytes + scale_groups;
  static constexpr int head_bytes = 2 * width + (4 + 2) * tile_keys;  // Query, scores and weights.
  /// The rows form a ring of blocks of 16, so that a part of one more bfloat16 tile can load where a whole one does not
  /// fit.
  using RowBlock =
      std::conditional_t<fp8_latent, std::uint8_t[warp_keys][row_stride], SwizzledTile<warp_keys>[width / 64]>;
  static constexpr int block_bytes = sizeof(RowBlock);
  /// The tables of scales and rotations take the rest of shared memory.
  static constexpr int buffer_bytes = (has_rotary ? 222 : (has_fp4_rows ? 200 : 216)) * 1024;
  static constexpr int fitting_blocks = min((buffer_bytes - Heads * head_bytes) / block_bytes, 4 * load_warps);
  static constexpr int ring_blocks = fitting_blocks - (fp8_latent ? fitting_blocks % load_warps : 0);
  static constexpr int stages = ceil_div(ring_blocks, load_warps);
  static constexpr bool has_partial_stage = ring_blocks % load_warps != 0;

  /// A key's scales are 2^e times float16 ratios below 2^(1 + this), so that an FP8 value times a ratio cannot
  /// overflow.
  static constexpr int ratio_exponent = scaled ? 6 : 0;
};

/// The softmax states of two adjacent heads.
struct alignas(16) StatePair {
  SoftmaxState first;
  SoftmaxState second;

  WINNOW_DEVICE SoftmaxState select(bool is_second) const {
    const StatePair pair = *this;  // Selecting between values, not addresses, keeps them in registers.
    return {is_second ? +pair.second.row_max : +pair.first.row_max, is_second ? +pair.second.sum : +pair.first.sum};
  }
};

/// Returns the larger magnitude, or a NaN, in each half of two pairs of bfloat16 values. The signs are arbitrary.
WINNOW_DEVICE std::uint32_t get_max_magnitudes(std::uint32_t first, std::uint32_t second) {
  asm("max.NaN.xorsign.abs.bf16x2 %0, %0, %1;" : "+r"(first) : "r"(second));
  return first;
}

/// Returns the larger magnitude, or a NaN, of a pair of bfloat16 values.
WINNOW_DEVICE float get_max_magnitude(std::uint32_t pair) {
  return bit_cast<float>(get_max_magnitudes(pair, pair << 16) & 0x7FFF0000);
}

/// Returns the exponent e of a key with that largest scale. The lower bound keeps the sum of weight * 2^-e finite.
WINNOW_DEVICE int get_key_exponent(float max_scale) { return clamp(get_exponent(max_scale), -80, 126); }

/// What the QK consumer derives from a tile's scales.
template <int Groups>
struct alignas(16) KeyScales {
  // Indexed [key % 8][key / 8]: the exponent e, or -inf for an invalid key, and 2^-e.
  float exponents[8][tile_keys / 8];
  float unscale[8][tile_keys / 8];
  // Of each 16 keys, 2 i, 2 i + 1, 2 i + 8 and 2 i + 9 are adjacent, as a lane needs them for P V.
  std::uint16_t ratios[Groups][tile_keys];

  /// Returns the index in a row of `ratios` of a warp's `key`.
  WINNOW_DEVICE static int get_ratio_index(int warp, int key) {
    return warp * warp_keys + key % 8 / 2 * 4 + key / 8 * 2 + key % 2;
  }

  /// Two lanes call it for each of a warp's keys, and differ in `is_second`.
  WINNOW_DEVICE void store_exponent(int warp, int key, bool is_second, int exponent, bool is_valid) {
    (is_second ? unscale : exponents)[key % 8][2 * warp + key / 8] =
        is_second ? power_of_two(-exponent) : (is_valid ? static_cast<float>(exponent) : -infinity);
  }
};

template <class C>
struct Shared {
  static constexpr bool may_multicast = C::fp8_latent;
  static_assert(!may_multicast || !C::has_partial_stage);

  struct Buffers {
    SwizzledTile<C::heads> q[C::width / 64];
    SwizzledTile<C::heads> weights;
    float4 scores[C::heads / 8][score_warps][32];  // As the accumulators hold them.
    typename C::RowBlock rows[C::ring_blocks];
  };
  union {
    Buffers buffers;
    float receive_buffer[C::heads + max_cluster_splits][specialized_latent];  // The cluster's terms.
  };
  KeyScales<C::scale_groups> scales[C::stages];
  StatePair states[C::heads / 2];
  float query_factor[C::heads];  // Converts a score to a base-2 logit.
  float logit_factor[C::heads];  // Its copy for the tile in `scores`.
  float rescale_factor[C::heads];
  float final_factor[C::heads];

  alignas(16) const std::uint8_t* row_addresses[load_warps][32];
  TeamWork assigned;
  int unused;
  TileHeader headers[C::stages];
  Pipeline<C::stages> row_pipeline;
  Mbarrier multicast_ready[C::stages];
  Mbarrier scores_ready;  // Also: every PV warp has finished with the previous weights.
  Mbarrier scores_taken;
  ClusterChannel channel;
  /// Of compressed attention, by iteration. The producer is at most `stages` + 1 iterations ahead of the epilogue.
  alignas(16) float2 rotations[C::has_rotary ? 1 : C::stages + 2][max_rotated_width / 2];

  WINNOW_DEVICE float2* get_rotations(unsigned iteration) { return rotations[iteration % std::size(rotations)]; }

  WINNOW_DEVICE void init_barriers() {
    row_pipeline.init(32 * compute_warps, 32 * load_warps * (C::fp8_latent && !C::has_block_scales ? 1 : 2));
    for (Mbarrier& barrier : multicast_ready) barrier.init(2 * load_warps);
    scores_ready.init(32 * compute_warps);
    scores_taken.init(32 * C::heads / 8);
    channel.init();
    fence_proxy_async();
  }
};

/// Returns the position in the ring of one of a tile's four blocks of rows.
template <class C>
WINNOW_DEVICE unsigned get_ring_block(PipelineState<C::stages> state, int block) {
  if constexpr (!C::has_partial_stage) return state.stage * load_warps + block;
  return ((state.phase * C::stages + state.stage) * load_warps + block) % C::ring_blocks;
}

/// Calls `visit(state, count of earlier valid tiles)` for each tile of a work tile that has a valid key.
template <class C, class Visit>
WINNOW_DEVICE void for_each_valid_tile(Shared<C>& shared, Progress<C::stages>& progress, const Visit& visit) {
  auto& state = progress.rows;
  for (bool done = false; !done; ++state) {
    shared.row_pipeline.consumer_wait(state);
    const TileHeader header = shared.headers[state.stage];
    done = make_warp_uniform(header.is_last != 0);
    if (make_warp_uniform(header.valid != 0)) visit(state, progress.tile_count++);
    shared.row_pipeline.consumer_release(state);
  }
}

}  // namespace winnow::detail::sm90
