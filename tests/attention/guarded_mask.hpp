#pragma once

#include <winnow/tile_map.hpp>

#include <cmath>

#include "custom_masks.hpp"
#include "masked_problem.hpp"
#include "support/numbers.hpp"

namespace winnow::test {

/// Makes the library's mask for a `MaskChoice`, and keeps its memory.
template <class Exec>
class GuardedMask {
  using Memory = typename Exec::memory_space;

 public:
  /// A custom mask is mapped over `shape`.
  GuardedMask(Context<Exec>& ctx, const MaskChoice& choice, const MaskShape<Exec>& shape, Spacing spacing = {})
      : stage_({spacing.offset, spacing.padding, 1, spacing.uses_int64}) {
    if (choice.window == MaskChoice::causal) {
      mask = CausalMask{};
    } else if (choice.window > 0) {
      mask = SlidingWindowMask(choice.window);
    }
    if (choice.first_keys > 0) mask = unite(mask, PaddingMask<Memory>(stage<int, 1>({choice.first_keys}, {1})));
    if (choice.chunk > 0) mask = intersect(mask, ChunkedMask(choice.chunk));
    if (!choice.padding.empty()) mask = intersect(PaddingMask<Memory>(stage_(choice.padding)), mask);
    if (choice.tensor && choice.mapped) mask = intersect(mask, make_tile_map(ctx, materialized(choice)));
    if (choice.tensor && !choice.mapped) mask = intersect(mask, materialized(choice));
    if (choice.custom == Custom::documents) mask = intersect(mask, make_tile_map(ctx, Documents{}, shape));
    if (choice.custom == Custom::stripes) mask = intersect(mask, make_tile_map(ctx, Stripes{}, shape));
    if (choice.custom == Custom::slopes) mask = intersect(mask, make_tile_map(ctx, Slopes{}, shape));
  }

  MaterializedMask<Memory> materialized(const MaskChoice& choice) {
    const oracle::MaskTensor t = choice.tensor.value_or(oracle::MaskTensor{});
    const Vector& values = t.values;
    if (choice.element == Element::float32) return over(t, choice.rank_3, downcast<float>(values));
    if (choice.element == Element::bfloat16) return over(t, choice.rank_3, downcast<bfloat16>(values));
    if (choice.element == Element::float16) return over(t, choice.rank_3, downcast<float16>(values));
    std::vector<std::uint8_t> shown(values.size());
    std::transform(values.begin(), values.end(), shown.begin(), [](double value) { return value == 0; });
    return over<bool>(t, choice.rank_3, shown);
  }

  Mask<Exec> mask;

 private:
  template <class T, int Rank>
  BasicTensor<Memory, Rank, const T> stage(const std::vector<T>& values, const std::array<std::int64_t, Rank>& shape) {
    return std::apply([&](auto... extents) { return stage_(values, extents...); }, shape);
  }

  template <class As = void, class T>
  MaterializedMask<Memory> over(const oracle::MaskTensor& t, bool rank_3, const std::vector<T>& values) {
    using TensorMask = MaterializedMask<Memory>;
    const auto staged = stage<T, 4>(values, {t.batch, t.heads, t.rows, t.columns});
    const auto* data = static_cast<const std::conditional_t<std::is_void_v<As>, T, As>*>(staged.data());
    const typename TensorMask::StartPositions start_pos = stage_(t.start_pos);
    if (!rank_3)
      return TensorMask(typename TensorMask::template Values<4>(data, staged.extents(), staged.strides()), start_pos);
    return TensorMask(typename TensorMask::template Values<3>(data, {t.batch, t.rows, t.columns},
                                                              {staged.stride(0), staged.stride(2), 1}),
                      start_pos);
  }

  GuardedArguments<Exec> stage_;
};

}  // namespace winnow::test
