#pragma once

#include <algorithm>
#include <utility>

#include "core/backend.hpp"

namespace winnow::test {

/// Within its scope, new contexts plan for two SMs, so that a few tokens fill the device.
class TwoSmScope {
 public:
  TwoSmScope() {
    previous = std::exchange(detail::device_override, [](detail::Device& device) {
      if (previous != nullptr) previous(device);
      device.sm_count = 2;
      device.resident_clusters = {0, 2, std::min(device.resident_clusters[2], 1)};
    });
  }
  TwoSmScope(const TwoSmScope&) = delete;
  TwoSmScope& operator=(const TwoSmScope&) = delete;
  ~TwoSmScope() { detail::device_override = previous; }

 private:
  static inline void (*previous)(detail::Device&) = nullptr;
};

}  // namespace winnow::test
