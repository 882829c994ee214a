#pragma once

#include <winnow/mla.hpp>

#include <algorithm>

#include "attention/common/launch_predicate.hpp"
#include "attention/common/softmax.hpp"
#include "core/call.hpp"

namespace winnow::detail {

struct SplitRange {
  int first;
  int end;
};

struct Merge {
  DynamicFloatTensor<4> partials;  // [split, token, head, column]
  Strided<const float, 3> partial_lse;
  AttentionOutput output;
  int split_count;
  int tokens;
  int heads;
  int width;
  /// If `tokens` exceeds this, the output's first axis is the sequence, and each sequence has this many tokens.
  int sequence_tokens = int32_max;
  const SplitRange* token_splits = nullptr;  // Optional, for aligned rows. The primary kernel may write them.
  LaunchPredicate predicate{};
};

template <class Exec>
void launch_merge(const Call<Exec>& call, const Merge& merge);

/// Allocates `split_count` partial results in float, and their lse.
inline AttentionOutput allocate_partials(Arena& workspace, std::int64_t split_count, std::int64_t tokens,
                                         std::int64_t heads, std::int64_t width) {
  const std::int64_t rows = tokens * heads;
  const std::int64_t row = round_up(width * std::int64_t{sizeof(float)}, 16);
  return {{{workspace.allocate<std::uint8_t>(split_count * rows * row), {rows * row, heads * row, row, 4}}, true},
          {workspace.allocate<float>(split_count * rows), {rows, heads, 1}},
          {}};
}

/// Returns `tensor` behind leading axes of extent 1, as many as give it `Rank` axes.
template <int Rank, class T, int InputRank>
Strided<T, Rank> with_rank(const Strided<T, InputRank>& tensor) {
  Strided<T, Rank> result{tensor.data};
  std::copy_n(tensor.stride, InputRank, result.stride + (Rank - InputRank));
  return result;
}

/// Checks the final output of attention, of shape [..., H, C].
template <class Exec, class Values, class Lse, std::size_t Rank>
AttentionOutput validate_output(const Call<Exec>& call, const Values& values, const Lse& lse,
                                const std::type_identity_t<FloatTensor<Exec, 1>>& sink,
                                const std::array<std::int64_t, Rank>& shape) {
  std::array<std::int64_t, Rank - 1> rows;
  std::copy_n(shape.begin(), Rank - 1, rows.begin());
  call.rows("output", values, shape);
  call.optional_shape("lse", lse, rows);
  call.optional_shape("attn_sink", sink, {rows.back()});
  return {{with_rank<4>(strided_bytes(values)), values.template holds<float>(), values.template holds<float16>()},
          with_rank<3>(strided(lse)),
          call.as_float(sink)};
}

}  // namespace winnow::detail
