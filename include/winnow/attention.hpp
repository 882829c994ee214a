// Masked attention. Sizes: B sequences of Q queries and K keys, H query heads, G key heads, widths D and Dv.
#pragma once

#include <winnow/context.hpp>
#include <winnow/masks.hpp>
#include <winnow/tensor.hpp>

#include <optional>

namespace winnow {

inline constexpr int max_head_width = 256;

/// q, k and v hold the same one of these types. Only their last axis must be contiguous.
template <class Exec, int Rank>
using HeadRows = Tensor<Exec, Rank, const bfloat16, const float16>;

/// q's type, or float.
template <class Exec, int Rank>
using AttendedRows = Tensor<Exec, Rank, bfloat16, float16, float>;

/// Sequence b has tokens `cu[b] - cu[0]` to `cu[b + 1] - cu[0] - 1`. Queries past the last sequence give zeros.
template <class Exec = Kokkos::DefaultExecutionSpace>
struct RaggedOffsets {
  OffsetTensor<Exec, 1> cu_q;  ///< [B + 1]
  OffsetTensor<Exec, 1> cu_k;  ///< [B + 1]
};

/// `Rank` is q's: 4 for dense input and 3 for ragged.
template <class Exec = Kokkos::DefaultExecutionSpace, int Rank = 4>
struct MaskedAttentionOptions {
  std::optional<float> scale{};         ///< 1 / sqrt(D) by default.
  IndexTensor<Exec, 1> key_lengths{};   ///< [B], for dense input: each sequence's keys, 0 to K.
  FloatTensor<Exec, 1> attn_sink{};     ///< [H]: an unscaled logit with no value. -inf means none.
  Tensor<Exec, Rank - 1, float> lse{};  ///< Output, shaped as q without D. The sink is left out.
  int num_partitions = 0;               ///< The number of splits of the keys. 0 chooses for speed.
  Path path = Path::automatic;
  bool enable_pdl = true;
  Status<Exec> status{};  ///< [B]
};

/// What a call would do.
struct MaskedAttentionPlan {
  Path path;  ///< `portable` or `hopper`.
  int num_partitions;
  bool builds_tile_map;
  std::size_t workspace_bytes;
};

/// `output [B, Q, H, Dv]` = softmax(mask(scale * q k^T)) v, for `q [B, Q, H, D]`, `k [B, K, G, D]` and
/// `v [B, K, G, Dv]`.
/// Head h uses key head h / (H / G). Query i of a sequence stands at its keys less its queries plus i, or at the
/// mask's start_pos plus i. A query that sees no key gives output 0 and lse -inf. Faults, which give a sequence zeros:
/// `index_out_of_range` for a key length, and `position_out_of_range` for a start_pos past +-`max_mask_extent`. A query
/// that has no row in the mask gives zeros, and is a `position_out_of_range` of its sequence. Keys and values that the
/// mask hides from all queries of a sequence may hold any bytes.
template <class Exec>
void masked_attention(Context<Exec>& ctx, HeadRows<Exec, 4> q, HeadRows<Exec, 4> k, HeadRows<Exec, 4> v,
                      const Mask<Exec>& mask, AttendedRows<Exec, 4> output,
                      const MaskedAttentionOptions<Exec, 4>& options = defaults);

/// The same for sequences laid end to end: the first two axes of each tensor become one.
/// A further fault is `bad_offsets`. In `cu_k` it gives that sequence zeros, and in `cu_q` every sequence.
template <class Exec>
void masked_attention(Context<Exec>& ctx, HeadRows<Exec, 3> q, HeadRows<Exec, 3> k, HeadRows<Exec, 3> v,
                      const RaggedOffsets<Exec>& offsets, const Mask<Exec>& mask, AttendedRows<Exec, 3> output,
                      const MaskedAttentionOptions<Exec, 3>& options = defaults);

template <class Exec>
MaskedAttentionPlan plan_masked_attention(Context<Exec>& ctx, HeadRows<Exec, 4> q, HeadRows<Exec, 4> k,
                                          HeadRows<Exec, 4> v, const Mask<Exec>& mask,
                                          const MaskedAttentionOptions<Exec, 4>& options = defaults);

template <class Exec>
MaskedAttentionPlan plan_masked_attention(Context<Exec>& ctx, HeadRows<Exec, 3> q, HeadRows<Exec, 3> k,
                                          HeadRows<Exec, 3> v, const RaggedOffsets<Exec>& offsets,
                                          const Mask<Exec>& mask,
                                          const MaskedAttentionOptions<Exec, 3>& options = defaults);

}  // namespace winnow
