// The parameters of the main sm90 MLA kernel for rows of 512 values, and the rotation of compressed attention.
#pragma once

#include "attention/mla/compressed/keys.hpp"
#include "attention/mla/sm90/scheduler.hpp"

namespace winnow::detail::sm90 {

/// Sparse MLA and compressed attention share the kernels of the formats that both support.
template <CacheFormat Format>
struct WholeRowParams : SchedulerParams {
  static constexpr int query_width = specialized_latent;

  CompressedInputs compressed;

  explicit WholeRowParams(const SchedulerParams& params)
      : SchedulerParams(params), compressed(attention.compressed ? *attention.compressed : CompressedInputs{}) {}

  WINNOW_DEVICE bool is_compressed() const {
    return Format == CacheFormat::fp8_ue8m0 || (Format >= CacheFormat::bf16 && attention.compressed != nullptr);
  }

  template <class Visit>
  WINNOW_DEVICE auto visit_keys(const Visit& visit) const {
    return is_compressed() ? visit(CompressedKeys{attention.keys, compressed}) : visit(attention.keys);
  }

  /// Returns the cosine and sine at `position` for pair `lane` of a row's last 64 columns, or the identity unless
  /// `is_valid`.
  WINNOW_DEVICE float2 load_rotation(bool is_valid, int position, int lane) const {
    const TailRotation& rotation = compressed.rotation;
    const int column = specialized_latent - max_rotated_width + 2 * lane - rotation.first_column;
    if (!is_valid || column < 0) return {1, 0};
    return {rotation.table(position, column), rotation.table(position, column + 1)};
  }
};

/// A `direction` of -1 gives the inverse.
WINNOW_DEVICE void rotate_pair(float& first, float& second, float2 rotation, float direction = 1) {
  const float rotated = fmaf(first, rotation.x, -direction * rotation.y * second);
  second = fmaf(second, rotation.x, direction * rotation.y * first);
  first = rotated;
}

}  // namespace winnow::detail::sm90
