// The attention of one DeepSeek-style layer, fused. Sizes as in mla.hpp, with Dn non-rotary query and Dv value widths.
#pragma once

#include <winnow/mla.hpp>

namespace winnow {

/// A matrix per head, with weight = code * its block's scale.
template <class Exec = Kokkos::DefaultExecutionSpace>
struct BlockScaledWeights {
  Tensor<Exec, 3, const float8_e4m3, const bfloat16> codes;  ///< [H, out, in]
  /// [H, ceil(out / block_rows), ceil(in / block_columns)]. Required for E4M3 codes.
  Tensor<Exec, 3, const float> scales{};
  int block_rows = 128;     ///< 64 or 128
  int block_columns = 128;  ///< 64 or 128
};

/// Which two of the R rotary values rotate together at frequency m.
enum class RotaryPairing {
  interleaved,  ///< 2m and 2m + 1
  half_split,   ///< m and m + R / 2
};

/// The weights and settings of one layer.
template <class Exec = Kokkos::DefaultExecutionSpace>
struct MlaLayer {
  Tensor<Exec, 2, const float, const bfloat16> freqs_cis;      ///< [max_position, R]: cos0, sin0, cos1, sin1, ...
  Tensor<Exec, 1, const float, const bfloat16> kv_norm_gamma;  ///< [C]
  float epsilon = 1e-6F;                                       ///< Of the RMSNorm.
  BlockScaledWeights<Exec> w_uk;                               ///< [H, C, Dn]
  BlockScaledWeights<Exec> w_uv;                               ///< [H, Dv, C]
  std::optional<float> scale{};                                ///< Of the logits; 1 / sqrt(Dn + R) by default.
  FloatTensor<Exec, 1> attn_sink{};                            ///< [H]
  RotaryPairing pairing = RotaryPairing::interleaved;
};

template <class Exec = Kokkos::DefaultExecutionSpace>
struct DecodeOptions {
  Mask<Exec> mask = CausalMask{};
  Split split{};
  /// Rounds the inputs of both projections to E4M3, per token, head and group of `block_columns`.
  bool quantize_activations = false;
  Path path = Path::automatic;
  bool enable_pdl = true;
  Status<Exec> status{};  ///< [T]
};

/// Rotates `q [T, H, Dn + R]` and `kv [T, C + R]`, normalises the latent, writes it to the cache, attends to the
/// logical `keys` and gives `output [T, H, Dv]`. The lengths stay as they are: call `advance` after the last layer.
/// A position past `freqs_cis` (`position_out_of_range`) or without a page (`unmapped_page`) writes nothing and gives
/// zeros, as padding does. The other faults are those of `sparse_mla_attention`.
template <class Exec>
void mla_decode(Context<Exec>& ctx, Tensor<Exec, 3, const bfloat16> q, Tensor<Exec, 2, const bfloat16> kv,
                const MlaLayer<Exec>& layer, const RaggedBatch<Exec>& batch, const PagedCache<Exec>& cache,
                const SparseIndices<Exec>& keys, Tensor<Exec, 3, bfloat16> output,
                const DecodeOptions<Exec>& options = defaults);

template <class Exec>
MlaPlan plan_mla_decode(Context<Exec>& ctx, Tensor<Exec, 3, const bfloat16> q, const RaggedBatch<Exec>& batch,
                        const PagedCache<Exec>& cache, const SparseIndices<Exec>& keys,
                        const DecodeOptions<Exec>& options = defaults);

}  // namespace winnow
