// Masks as plain functions, and attention under one.
#pragma once

#include <functional>

#include "oracle/attention.hpp"

namespace winnow::oracle {

/// What a mask adds to a score. Minus infinity masks it.
using Bias = std::function<double(int batch, int head, int q, int k)>;

Bias no_bias();
Bias causal();
Bias sliding_window(int window);
Bias chunked(int chunk);
Bias padding(std::vector<int> lengths);
Bias both(Bias a, Bias b);
Bias either(Bias a, Bias b);

/// An additive mask tensor. A batch or heads of 1 broadcast, and so does a single row without `start_pos`.
struct MaskTensor {
  int batch;
  int heads;
  int rows;
  int columns;
  Vector values{};
  std::vector<int> start_pos{};    ///< Empty, or one for each sequence.
  double lowest = minus_infinity;  ///< The element type's lowest finite value.
};

Bias materialized(MaskTensor tensor);

/// One query of one head. `bias` is indexed by key. Without keys, the output is empty.
AttentionState attend_masked(Span query, const Rows& keys, const Rows& values, Span bias, double scale,
                             double sink = minus_infinity);

inline constexpr double max_masked_error = 5e-3;

/// Describes how `actual` violates the relative L2 bound or the lse bound; empty if it meets both.
std::string broken_masked_bound(const AttentionState& actual, const AttentionState& reference);

}  // namespace winnow::oracle
