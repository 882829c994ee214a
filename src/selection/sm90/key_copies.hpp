// A warp's copy of 32 keys by `cp.async`, for any page size.
#pragma once

#include "primitives/async_copy.hpp"
#include "selection/sm90/shared.hpp"

namespace winnow::detail::sm90::scoring {

/// Each lane has the addresses of one key, and eight lanes copy it.
class KeyCopies {
 public:
  /// If `page` is not mapped, the key becomes zeros with a NaN scale.
  WINNOW_DEVICE KeyCopies(const IndexKeys& keys, int page, int key)
      : codes_(keys.codes.table.is_mapped(page) ? keys.codes.storage.at(page, keys.get_slot(key)) : nullptr),
        scale_(keys.scales.at(page, keys.get_slot(key))),
        width_(keys.width) {}

  /// `first_row` is a multiple of 32.
  template <class Shape>
  WINNOW_DEVICE void start(Shared<Shape>& shared, int stage, int first_row, int lane) const {
    const int chunk = lane % 8;
#pragma unroll
    for (int i = 0; i < 32; i += 4) {
      const auto address = __shfl_sync(~0U, reinterpret_cast<std::uintptr_t>(codes_), i + lane / 8);
      copy_async_16(shared.keys[stage].at(i % 8 + lane / 8, chunk) + (first_row + i / 8 * 8) * key_width,
                    reinterpret_cast<const std::uint8_t*>(address) + 16 * chunk, address != 0 && 16 * chunk < width_);
    }
    float* scale = &shared.scales[stage][first_row + lane];
    codes_ != nullptr ? copy_async_float(scale, scale_) : static_cast<void>(*scale = not_a_number);
  }

 private:
  const std::uint8_t* codes_;
  const float* scale_;
  int width_;
};

}  // namespace winnow::detail::sm90::scoring
