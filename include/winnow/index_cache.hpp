// The keys that selection scores, and its queries. Sizes: T tokens, B sequences, G KV groups, H heads, width D.
#pragma once

#include <winnow/batch.hpp>
#include <winnow/context.hpp>
#include <winnow/tensor.hpp>
#include <winnow/types.hpp>

namespace winnow {

/// The largest D.
inline constexpr int max_index_width = 256;

/// The values that share a scale in MXFP4.
inline constexpr int mxfp4_block_width = 32;

/// E4M3 codes or bfloat16 values, with a contiguous last axis. Beside `block_scales`, they are MXFP4: D / 2 bytes of
/// E2M1 codes, the even one in the low half.
template <class Exec, int Rank>
using IndexCodes = Tensor<Exec, Rank, const float8_e4m3, const std::uint8_t, const bfloat16>;

/// One key for each token, or for each row of `compress_tokens`: code * scale. Only those ops throw on const Views.
template <class Exec = Kokkos::DefaultExecutionSpace>
struct IndexCache {
  IndexCodes<Exec, 3> codes;            ///< [pages, P, D]
  Tensor<Exec, 2, const float> scales;  ///< [pages, P]. Only for E4M3.
  /// [B, max_pages], of the cache that it indexes. An entry outside 0..pages-1 is unmapped.
  OffsetTensor<Exec, 2> page_table;
  Tensor<Exec, 3, const std::uint8_t> block_scales{};  ///< [pages, P, D / 32], in UE8M0. Only for MXFP4.
};

/// One key for each region, without a scale. Only `summarize_regions` throws on a const View.
template <class Exec = Kokkos::DefaultExecutionSpace>
struct SummaryCache {
  IndexCodes<Exec, 3> codes;          ///< [pages, P / R, D]
  OffsetTensor<Exec, 2> block_table;  ///< [B, max_pages], of the KV cache.
};

template <class Exec = Kokkos::DefaultExecutionSpace>
struct IndexQueries {
  IndexCodes<Exec, 3> codes;               ///< [T, H, D]
  Tensor<Exec, 2, const float> weights{};  ///< [T, H], of any sign, with the codes' scales folded in. Absent means 1.
  Tensor<Exec, 3, const std::uint8_t> block_scales{};  ///< [T, H, D / 32], in UE8M0. Only for MXFP4.
};

/// The same for KV groups that each choose their own regions.
template <class Exec = Kokkos::DefaultExecutionSpace>
struct RegionQueries {
  IndexCodes<Exec, 4> codes;               ///< [T, G, H, D]
  Tensor<Exec, 3, const float> weights{};  ///< [T, G, H]
};

template <class Exec = Kokkos::DefaultExecutionSpace>
struct IndexCacheOptions {
  bool enable_pdl = true;
  Status<Exec> status{};  ///< [T]
};

/// Stores `keys [T, D]` at their tokens' positions, each with scale 2^ceil(log2(max(amax / 448, 1e-4))), or
/// rounded to bfloat16, or with the block scales 2^ceil(log2(max(amax / 6, 2^-126))).
/// Faults, which write nothing for that row: `unmapped_page`, `position_out_of_range` and `bad_offsets`. A key with a
/// NaN or an infinity is stored, scores NaN, and is a `non_finite_input`.
template <class Exec>
void append_index_keys(Context<Exec>& ctx, Tensor<Exec, 2, const bfloat16, const float> keys,
                       const RaggedBatch<Exec>& batch, const IndexCache<Exec>& cache,
                       const IndexCacheOptions<Exec>& options = defaults);

template <class Exec = Kokkos::DefaultExecutionSpace>
struct QuantizeOptions {
  Tensor<Exec, 2, const float> weights{};  ///< [T, H], to multiply the scales by. It may be `scales` itself.
  bool enable_pdl = true;
  /// First multiplies each head by the Hadamard matrix over sqrt(D), as the same option of `compress_tokens` does a
  /// key.
  bool apply_hadamard = false;
  /// [T, H, D / 32] output. With it, `codes [T, H, D / 2]` are MXFP4, and a head's scale is 1.
  Tensor<Exec, 3, std::uint8_t> block_scales{};
};

/// Encodes each head of `q [T, H, D]` by the same rule. With weights, `codes` and `scales [T, H]` are `IndexQueries`.
template <class Exec>
void quantize_index_queries(Context<Exec>& ctx, Tensor<Exec, 3, const bfloat16, const float> q,
                            Tensor<Exec, 3, float8_e4m3, std::uint8_t> codes, Tensor<Exec, 2, float> scales,
                            const QuantizeOptions<Exec>& options = defaults);

/// Stores the key of each region of 8 tokens that the new tokens complete: for each channel, the mean of its tokens'
/// `keys [T, D]` under the softmax of their `gates [T, D]`. The tokens of a sequence's last, incomplete region wait in
/// `tails [B, R, 2 D]`, which needs no initial value and stays with the sequence, as its row of the block table does.
/// With R > 8, a sequence may discard its last R - 8 tokens, as after speculation. With R = 8 it may discard only
/// tokens that completed no region. Faults: `unmapped_page` skips a region, and is reported for its first new token;
/// `position_out_of_range` and `bad_offsets` skip the sequence. `tail_overwritten` skips a region whose earlier tokens
/// a ring of R > 8 rows has lost. A summary with a NaN or an infinity is stored, and is a `non_finite_input`.
template <class Exec>
void summarize_regions(Context<Exec>& ctx, Tensor<Exec, 2, const bfloat16, const float> keys,
                       Tensor<Exec, 2, const bfloat16, const float> gates, const RaggedBatch<Exec>& batch,
                       const SummaryCache<Exec>& cache, Tensor<Exec, 3, float> tails,
                       const IndexCacheOptions<Exec>& options = defaults);

}  // namespace winnow
