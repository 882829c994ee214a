#pragma once

#include "attention/mla/attention.hpp"

namespace winnow::detail {

inline constexpr int max_cluster_splits = 16;
inline constexpr int max_stream_k_tokens = 1024;
/// The cost of a work tile's prologue and epilogue, in tiles of keys.
inline constexpr int stream_k_setup_tiles = 2;
/// The heads of a team are a power of two within these limits.
inline constexpr int sm90_min_block_heads = 16;
inline constexpr int sm90_max_block_heads = 64;
/// The last values of an `fp8_ue8m0` row, which are not quantized.
inline constexpr int bfloat16_tail_width = 64;
/// The most columns that compressed attention rotates.
inline constexpr int max_rotated_width = 64;

/// Returns whether a block with widths 512 and 64 runs on the kernel in shared_operand/, which has no clusters.
constexpr bool uses_shared_operands(CacheFormat format, int block_heads) {
  return format == CacheFormat::bf16 && block_heads == sm90_max_block_heads;
}

/// Defined only where `has_sm90_kernels`.
template <class Exec>
void launch_sm90_attention(const Call<Exec>& call, const Attention& attention, const AttentionPlan& plan);

/// The same for rows of 512 values that all belong to the value.
template <class Exec>
void launch_sm90_whole_row_attention(const Call<Exec>& call, const Attention& attention, const AttentionPlan& plan);

/// Fills `converted` from the FP8 cache of `keys`. Defined only where `has_sm90_kernels`.
template <class Exec>
void launch_row_conversion(const Call<Exec>& call, const KeySource& keys, const ConvertedRows& converted);

}  // namespace winnow::detail
