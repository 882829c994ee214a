// Probabilities as rows (rows.hpp). Negative values and NaNs count as 0.
#pragma once

#include "sampling/rows.hpp"
#include "sampling/weights.hpp"

namespace winnow::detail {

struct ProbabilityPolicy : UnfilteredPolicy {
  struct Transform {
    WINNOW_INLINE float operator()(float value) const { return Max{}(0.0F, value); }
  };
  using Weights = ProbabilityWeights;
  static constexpr RadixKey min_sampled_key = zero_key + 1;
  static constexpr RadixKey min_slab_key = zero_key;

  int size;
};

template <class T>
struct ProbabilityRows : ProbabilityPolicy {
  using Policy = ProbabilityPolicy;
  using Element = T;

  Strided<const T, 2> data;

  template <class Team>
  WINNOW_INLINE auto make_row(const Team& /*team*/, int row, std::byte* /*scratch*/) const {
    return DenseRow<T, get_chunk_width<T>(Team::is_simt), Transform>::make(data.at(row), size);
  }
};

}  // namespace winnow::detail
