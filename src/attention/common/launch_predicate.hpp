#pragma once

#include <cstdint>

#include "core/macros.hpp"

namespace winnow::detail {

/// Lets an earlier kernel of a call disable later launches, so that a decision on device data needs no read-back.
struct LaunchPredicate {
  const std::uint32_t* is_enabled = nullptr;  // Optional. It does not change while the launch runs.

  /// A team for which this returns true must end without writing anything.
  template <class Team>
  [[nodiscard]] WINNOW_INLINE bool is_disabled(const Team& team) const {
    if (is_enabled == nullptr) return false;
    team.wait_without_trigger();
    return *is_enabled == 0;
  }
};

}  // namespace winnow::detail
