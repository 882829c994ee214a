#pragma once

#include <cstddef>

#include "core/arithmetic.hpp"

namespace winnow::detail {

/// A bump allocator over a workspace or a team's scratch. Without memory it only counts bytes, so that the same code
/// sizes a layout and binds it.
class Arena {
 public:
  static constexpr std::size_t alignment = 128;

  Arena() = default;
  WINNOW_INLINE explicit Arena(std::byte* memory) : memory_(memory), counting_(false) {}

  template <class T>
  WINNOW_INLINE T* allocate(std::size_t count) {
    const std::size_t start = used_;
    used_ += (count * sizeof(T) + alignment - 1) / alignment * alignment;
    return counting_ ? nullptr : reinterpret_cast<T*>(memory_ + start);
  }

  [[nodiscard]] WINNOW_INLINE std::size_t bytes() const { return used_; }

 private:
  std::byte* memory_ = nullptr;
  std::size_t used_ = 0;
  bool counting_ = true;
};

/// Returns the bytes that `Layout(arena, arguments...)` allocates.
template <class Layout, class... Arguments>
std::size_t get_layout_bytes(const Arguments&... arguments) {
  Arena counter;
  [[maybe_unused]] const Layout layout(counter, arguments...);
  return counter.bytes();
}

}  // namespace winnow::detail
