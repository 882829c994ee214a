#pragma once

#include <winnow/masks/tiles.hpp>

#include <cstdint>

namespace winnow::perf {

/// The elements of a `[B, 1, Q, K]` mask tensor that leaves the last `window` keys up to each query unmasked.
struct WindowEntries {
  int queries;
  int keys;
  int window;

  KOKKOS_FUNCTION float operator()(std::int64_t i) const {
    const std::int64_t distance = keys - queries + i / keys % queries - i % keys;
    return distance >= 0 && distance < window ? 0 : hidden_score;
  }
};

}  // namespace winnow::perf
