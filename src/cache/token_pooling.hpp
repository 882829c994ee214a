// Softmax-gated pooling of a sequence's tokens, for `compress_tokens` and `summarize_regions`.
#pragma once

#include "cache/tail_ring.hpp"
#include "primitives/dynamic_float_tensor.hpp"

namespace winnow::detail {

/// The channels that a thread pools per iteration.
template <class Team>
inline constexpr int pooled_vector_size = Team::is_simt ? 4 : 16;

/// Where the tokens of one sequence are.
struct SequenceRows {
  int sequence;
  int cached;     // Its length before the call.
  int first_row;  // Of its new tokens.
};

/// The values and gates of tokens: new ones are in the inputs, and earlier ones in the ring.
template <bool HasHeader>
struct PoolingInputs {
  DynamicFloatTensor<2> values;
  DynamicFloatTensor<2> gates;  // Optional.
  int input_width;
  TailRing<HasHeader> ring;

  /// Loads `count` values or gates of the token at `position`.
  template <int N>
  [[nodiscard]] WINNOW_INLINE Floats<N> load(bool is_gate, const SequenceRows& rows, int position, int column,
                                             int count) const {
    if (position < rows.cached)
      return to_floats(load_pack<float, N>(get_saved(is_gate, rows, position, column), count));
    if (is_gate && !gates.bytes) return {};
    return (is_gate ? gates : values).template load<N>(count, rows.first_row + (position - rows.cached), column);
  }

  /// Returns the address that `load` reads.
  [[nodiscard]] WINNOW_INLINE const void* find_element(bool is_gate, const SequenceRows& rows, int position,
                                                       int column) const {
    if (position < rows.cached) return get_saved(is_gate, rows, position, column);
    const int row = rows.first_row + (position - rows.cached);
    return is_gate ? gates.bytes.at(row, column) : values.bytes.at(row, column);
  }

  /// Copies a new token to the ring. This is thread `thread` of `thread_count` that take `N` channels at a time. It
  /// calls `wait` between its loads and its stores.
  template <int N, class Wait>
  WINNOW_INLINE void save_token(const SequenceRows& rows, int position, int thread, int thread_count, Wait wait) const {
    for (int column = N * thread; column < input_width; column += N * thread_count) {
      const int count = input_width - column;
      const Floats<N> token_values = load<N>(false, rows, position, column, count);
      const Floats<N> token_gates = load<N>(true, rows, position, column, count);
      wait();
      store_pack(get_saved(false, rows, position, column), to_pack<float>(token_values), count);
      store_pack(get_saved(true, rows, position, column), to_pack<float>(token_gates), count);
    }
  }

 private:
  [[nodiscard]] WINNOW_INLINE float* get_saved(bool is_gate, const SequenceRows& rows, int position, int column) const {
    return ring.get_element(rows.sequence, position, is_gate ? input_width + column : column);
  }
};

/// The weighted mean of each of `N` channels.
template <int N>
class WeightedMeans {
 public:
  /// `get_weight(j)` is the weight of channel j.
  template <class GetWeight>
  WINNOW_INLINE void add_token(const Floats<N>& values, const GetWeight& get_weight) {
    WINNOW_UNROLL
    for (int j = 0; j < N; ++j) {
      const float weight = get_weight(j);
      totals_[j] += weight;
      sums_[j] = fmaf(weight, values[j], sums_[j]);
    }
  }

  /// Multiplies the earlier weights of channel `j`.
  WINNOW_INLINE void rescale(int j, float factor) {
    totals_[j] *= factor;
    sums_[j] *= factor;
  }

  [[nodiscard]] WINNOW_INLINE Floats<N> get_means() const {
    Floats<N> means;
    WINNOW_UNROLL
    for (int j = 0; j < N; ++j) means[j] = sums_[j] / max(totals_[j], 1e-20F);
    return means;
  }

 private:
  Floats<N> totals_{};
  Floats<N> sums_{};
};

}  // namespace winnow::detail
