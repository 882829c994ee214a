// Sparse multi-head latent attention. Sizes: T query tokens, B sequences, H heads, K index slots, widths C and R.
#pragma once

#include <winnow/batch.hpp>
#include <winnow/cache.hpp>
#include <winnow/context.hpp>
#include <winnow/masks.hpp>
#include <winnow/tensor.hpp>
#include <winnow/types.hpp>

#include <optional>

namespace winnow {

inline constexpr int max_heads = 1 << 16;
inline constexpr int max_partitions = 1 << 16;

/// The keys of each token. A slot is valid if it is below the token's length, its index is not negative and the mask
/// does not hide it. A repeated index counts twice.
template <class Exec = Kokkos::DefaultExecutionSpace>
struct SparseIndices {
  /// [T, K]. With a batch, if it and `sequence_indices` are absent, each token attends to its whole sequence.
  IndexTensor<Exec, 2> indices{};
  /// [T] or [B], at most one of the two: the slots in use, clamped to 0..K. Without a batch, each sequence has
  /// T / B consecutive tokens.
  IndexTensor<Exec, 1> token_lengths{};
  IndexTensor<Exec, 1> sequence_lengths{};
  /// [B, K], in place of `indices`: one list for all of a sequence's tokens. Masks and lengths still apply to each.
  IndexTensor<Exec, 2> sequence_indices{};
};

/// How a token's slots are divided among teams. Left at 0, the split is chosen for speed. With either member set, a
/// token's bits do not depend on the rest of the batch.
struct Split {
  int num_partitions = 0;  ///< Splits per token. Alone, it divides each token's own length evenly.
  int split_length = 0;    ///< Slots per split. With both set, a product that does not cover the slots throws.
};

/// The plan of a call whose output rows have 16-byte alignment.
struct MlaPlan {
  Path path;  ///< `portable` or `hopper`.
  int num_partitions;
  std::size_t workspace_bytes;
};

template <class Exec = Kokkos::DefaultExecutionSpace>
struct AttentionOptions {
  /// With a batch, indices are logical positions in each token's sequence. Without, they are page * P + slot.
  std::optional<RaggedBatch<Exec>> batch{};
  /// For logical indices only, which are causal by default.
  std::optional<Mask<Exec>> mask{};
  FloatTensor<Exec, 1> attn_sink{};  ///< [H]: an unscaled logit with no value. -inf means none.
  Tensor<Exec, 2, float> lse{};      ///< [T, H] output: ln of the sum of exp(logit), sink left out.
  Split split{};
  Path path = Path::automatic;
  bool enable_pdl = true;  ///< Permits programmatic dependent launch.
  Status<Exec> status{};   ///< [T]
  /// Rounds the queries and the softmax weights to E4M3, so that both GEMMs are in FP8. It requires the `fp8` cache
  /// format, and the usual accuracy bounds do not apply.
  bool fp8_products = false;
};

/// `output [T, H, C]` = softmax(scale * <q, row>) times the latent part of the valid rows, for `q [T, H, C + R]`.
/// No valid slot gives output 0 and lse -inf.
/// Faults: `index_out_of_range` and `unmapped_page` skip the slot; `bad_offsets` and `position_out_of_range` skip all.
template <class Exec>
void sparse_mla_attention(Context<Exec>& ctx, Tensor<Exec, 3, const bfloat16> q, const PagedCache<Exec>& cache,
                          const SparseIndices<Exec>& keys, float scale, Tensor<Exec, 3, bfloat16, float> output,
                          const AttentionOptions<Exec>& options = defaults);

template <class Exec>
MlaPlan plan_sparse_mla_attention(Context<Exec>& ctx, Tensor<Exec, 3, const bfloat16> q, const PagedCache<Exec>& cache,
                                  const SparseIndices<Exec>& keys, const AttentionOptions<Exec>& options = defaults);

template <class Exec = Kokkos::DefaultExecutionSpace>
struct MergeOptions {
  FloatTensor<Exec, 1> attn_sink{};  ///< [H]. Give it here, and not to the calls that made the parts.
  Tensor<Exec, 2, float> lse{};      ///< [T, H] output.
  bool enable_pdl = true;
};

/// Joins attention over N disjoint sets of keys: `parts [N, T, H, C]` and `part_lse [N, T, H]` give `output [T, H, C]`.
/// A part whose lse is -inf or +inf is ignored, whatever it holds. `output` may be one of the parts, and `lse` may
/// overlap `part_lse`; only the latter needs a workspace.
template <class Exec>
void merge_attention_states(Context<Exec>& ctx, Tensor<Exec, 4, const float, const bfloat16, const float16> parts,
                            Tensor<Exec, 3, const float> part_lse, Tensor<Exec, 3, bfloat16, float16, float> output,
                            const MergeOptions<Exec>& options = defaults);

}  // namespace winnow
