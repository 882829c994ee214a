// Masks as a user writes them: a struct with one function.
#pragma once

#include <winnow/masks.hpp>

namespace winnow::test {

/// Causal within documents, whose length differs by sequence.
struct Documents {
  KOKKOS_FUNCTION float mask(MaskCoord at, float score) const {
    const int length = 150 + 37 * at.batch;
    return at.k <= at.q && at.k / length == at.q / length ? score : hidden_score;
  }
};

/// Each head masks its own stripes.
struct Stripes {
  KOKKOS_FUNCTION float mask(MaskCoord at, float score) const {
    return (at.k + at.head) % 3 == 0 && at.k > 70 ? hidden_score : score;
  }
};

/// Causal, with a bias by head and distance that begins 100 keys back.
struct Slopes {
  KOKKOS_FUNCTION float mask(MaskCoord at, float score) const {
    const int distance = at.q - at.k;
    if (distance < 0) return hidden_score;
    return distance < 100 ? score : score + static_cast<float>((at.head % 3 - 1) * (distance - 100)) / 64;
  }
};

}  // namespace winnow::test
