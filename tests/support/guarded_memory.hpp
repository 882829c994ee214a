#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "support/spacing.hpp"
#include "support/views.hpp"

namespace winnow::test {

/// An array of any element type between guard bytes, with more of them in its gaps. Memory that is never read back is
/// an input: the test fails unless it ends as it began. Under AddressSanitizer, reading a margin fails too.
template <class Exec>
class GuardedMemory {
 public:
  GuardedMemory(const void* packed, int element_bytes, const std::vector<std::int64_t>& extents, Spacing spacing);
  GuardedMemory(const GuardedMemory&) = delete;
  GuardedMemory& operator=(const GuardedMemory&) = delete;
  ~GuardedMemory();

  void* data() const { return memory_.data() + start_; }
  std::int64_t stride(int axis) const { return strides_[axis]; }

  /// Copies the elements out. Fails the test if a guard byte has changed.
  void read(void* packed);

 private:
  template <class Visit>
  void for_each_run(const Visit& visit) const;
  std::vector<char> image() const;
  void fence_off_margins() const;

  int element_bytes_;
  std::vector<std::int64_t> extents_;
  std::vector<std::int64_t> strides_;
  std::int64_t start_;  // In bytes, as is the next.
  std::int64_t end_ = 0;
  std::vector<char> initial_;
  Array<Exec, char> memory_;
  bool was_read_ = false;
};

}  // namespace winnow::test
