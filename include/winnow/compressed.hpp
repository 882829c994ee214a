// Attention over a window of recent tokens and over compressed rows, as in DeepSeek-V4. All heads share one row of D
// values as key and value, and its last R rotate in adjacent pairs. docs/compressed.md has the formulas.
//
// The caches have the format `bf16`, `fp8_ue8m0`, `mxfp8` or `nvfp4`, and D is their C + R.
#pragma once

#include <winnow/index_cache.hpp>
#include <winnow/mla.hpp>
#include <winnow/mla_decode.hpp>

#include <optional>

namespace winnow {

/// [max_position, R]: cos0, sin0, cos1, sin1, ...
template <class Exec>
using RotaryFrequencies = Tensor<Exec, 2, const float, const bfloat16>;

inline constexpr int max_compression_ratio = 1 << 16;

template <class Exec = Kokkos::DefaultExecutionSpace>
struct Compressor {
  int ratio = 4;                         ///< r: the tokens of one row.
  bool overlap = false;                  ///< A row also pools the preceding r tokens, and m is 2 instead of 1.
  FloatTensor<Exec, 2> position_bias{};  ///< [r, m D], added to the gates.
  FloatTensor<Exec, 1> gamma{};          ///< [D]. Absent means no norm.
  float epsilon = 1e-6F;                 ///< Of the RMSNorm.
  RotaryFrequencies<Exec> freqs_cis{};   ///< Absent means no rotation.
  RotaryPairing pairing = RotaryPairing::interleaved;
  bool rotates_first_values = false;  ///< The first R values of a row are rotary, and not the last.
};

template <class Exec = Kokkos::DefaultExecutionSpace>
struct CompressOptions {
  Tensor<Exec, 2, bfloat16, float> latent{};  ///< [T, D] output: a row before its rotation, at its last token.
  bool apply_hadamard = false;                ///< For an index cache, whose D must then be a power of two.
  bool enable_pdl = true;
  Status<Exec> status{};  ///< [T]
};

/// `values` and `gates [T, m D]` of the new tokens.
template <class Exec>
using CompressorInput = Tensor<Exec, 2, const bfloat16, const float>;

/// Stores each row that the new tokens complete: for each channel, the mean of its tokens' values under the softmax of
/// their gates, which may be absent; then normalized, rotated for its first position and rounded to bfloat16. Row e is
/// at position e of the cache's page table.
///
/// `state [B, S, 2 m D]` holds the recent tokens, and needs no initial value. With S >= m r + J, a sequence may discard
/// its last J tokens. It may be absent if m r is 1.
///
/// Faults, which skip the row of that token: `unmapped_page`; `position_out_of_range`, also past `freqs_cis`;
/// `bad_offsets`; and `tail_overwritten`, if `state` lacks its earlier tokens. A row with a NaN or an infinity is
/// stored, and is a `non_finite_input`.
template <class Exec>
void compress_tokens(Context<Exec>& ctx, CompressorInput<Exec> values, CompressorInput<Exec> gates,
                     const Compressor<Exec>& compressor, const RaggedBatch<Exec>& batch, Tensor<Exec, 3, float> state,
                     const PagedCache<Exec>& cache, const CompressOptions<Exec>& options = defaults);

/// The same into an index cache. An E4M3 key's scale is 2^ceil(log2(max(amax, 1e-4) / 448)).
template <class Exec>
void compress_tokens(Context<Exec>& ctx, CompressorInput<Exec> values, CompressorInput<Exec> gates,
                     const Compressor<Exec>& compressor, const RaggedBatch<Exec>& batch, Tensor<Exec, 3, float> state,
                     const IndexCache<Exec>& cache, const CompressOptions<Exec>& options = defaults);

/// The weights and settings of one layer.
template <class Exec = Kokkos::DefaultExecutionSpace>
struct CompressedLayer {
  RotaryFrequencies<Exec> freqs_cis;
  FloatTensor<Exec, 1> kv_norm_gamma;  ///< [D]
  float epsilon = 1e-6F;               ///< Of both RMSNorms.
  int window = 128;                    ///< W, which includes the token itself.
  bool normalize_query = true;         ///< Per head, without a gamma.
  std::optional<float> scale{};        ///< Of the logits; 1 / sqrt(D) by default.
};

/// Normalizes and rotates `kv [T, D]`, and stores it at its tokens' positions. The faults are those of
/// `compress_tokens`.
template <class Exec>
void append_window_rows(Context<Exec>& ctx, CompressorInput<Exec> kv, const CompressedLayer<Exec>& layer,
                        const RaggedBatch<Exec>& batch, const PagedCache<Exec>& window_cache,
                        const CacheOptions<Exec>& options = defaults);

/// The compressed rows of a layer. The token at position p sees the rows below (p + 1) / `ratio`.
template <class Exec = Kokkos::DefaultExecutionSpace>
struct CompressedRows {
  PagedCache<Exec> cache;
  int ratio;
  IndexTensor<Exec, 2> indices{};  ///< [T, K], with negative padding. Absent means every row that a token sees.
  IndexTensor<Exec, 1> lengths{};  ///< [T]: the slots in use, clamped to 0..K.
};

template <class Exec = Kokkos::DefaultExecutionSpace>
struct CompressedAttentionOptions {
  FloatTensor<Exec, 1> attn_sink{};  ///< [H]
  Tensor<Exec, 2, float> lse{};      ///< [T, H] output.
  /// [T, N], with negative padding: the positions that replace the window. They may follow the token.
  IndexTensor<Exec, 2> window_indices{};
  Split split{};  ///< Of the window's slots, followed by those of the compressed rows.
  Path path = Path::automatic;
  bool enable_pdl = true;
  Status<Exec> status{};  ///< [T]
};

/// Rotates `q [T, H, D]`, attends to the window and the compressed rows in one softmax, and gives `output [T, H, D]`,
/// rotated back. No valid row gives output 0 and lse -inf.
/// Faults: `index_out_of_range` and `unmapped_page` skip the row; `bad_offsets` and `position_out_of_range` skip all.
template <class Exec>
void compute_compressed_attention(Context<Exec>& ctx, Tensor<Exec, 3, const bfloat16> q,
                                  const CompressedLayer<Exec>& layer, const RaggedBatch<Exec>& batch,
                                  const PagedCache<Exec>& window_cache,
                                  const std::type_identity_t<std::optional<CompressedRows<Exec>>>& compressed,
                                  Tensor<Exec, 3, bfloat16, float> output,
                                  const CompressedAttentionOptions<Exec>& options = defaults);

template <class Exec>
MlaPlan plan_compressed_attention(Context<Exec>& ctx, Tensor<Exec, 3, const bfloat16> q,
                                  const CompressedLayer<Exec>& layer, const RaggedBatch<Exec>& batch,
                                  const PagedCache<Exec>& window_cache,
                                  const std::type_identity_t<std::optional<CompressedRows<Exec>>>& compressed,
                                  const CompressedAttentionOptions<Exec>& options = defaults);

}  // namespace winnow
