#include "support/guarded_memory.hpp"

#include <cstring>
#include <exception>

#include "core/backend.hpp"
#include "support/catch.hpp"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size)
#define ASAN_UNPOISON_MEMORY_REGION(address, size)
#endif

namespace winnow::test {
namespace {

constexpr int margin = 256;      // In elements.
constexpr char filler = '\xFF';  // NaN in every floating-point type.

bool same_bytes(const std::vector<char>& a, const std::vector<char>& b) {
  return std::memcmp(a.data(), b.data(), a.size()) == 0;
}

}  // namespace

template <class Exec>
GuardedMemory<Exec>::GuardedMemory(const void* packed, int element_bytes, const std::vector<std::int64_t>& extents,
                                   Spacing spacing)
    : element_bytes_(element_bytes),
      extents_(extents),
      strides_(extents.size()),
      start_(std::int64_t{margin + spacing.offset} * element_bytes) {
  std::int64_t stride = extents.size() == 1 ? spacing.step : 1;
  std::int64_t last = 0;
  for (auto axis = std::ssize(extents) - 1; axis >= 0; --axis) {
    strides_[axis] = stride;
    last += (extents[axis] - 1) * stride;
    stride = stride * extents[axis] + spacing.padding;
  }
  end_ = start_ + (last + 1) * element_bytes;
  initial_.assign(end_ + margin * element_bytes, filler);
  for_each_run([&](std::int64_t from, std::int64_t spaced, std::int64_t bytes) {
    std::memcpy(&initial_[spaced], static_cast<const char*>(packed) + from, bytes);
  });
  memory_ = to_view<Exec>(initial_);
  fence_off_margins();
}

template <class Exec>
GuardedMemory<Exec>::~GuardedMemory() {
  if (!was_read_ && std::uncaught_exceptions() == 0) {
    const bool input_is_intact = same_bytes(image(), initial_);
    CHECK(input_is_intact);
  }
  ASAN_UNPOISON_MEMORY_REGION(memory_.data(), memory_.size());
}

template <class Exec>
void GuardedMemory<Exec>::read(void* packed) {
  was_read_ = true;
  std::vector<char> now = image();
  for_each_run([&](std::int64_t to, std::int64_t spaced, std::int64_t bytes) {
    std::memcpy(static_cast<char*>(packed) + to, &now[spaced], bytes);
    std::memcpy(&now[spaced], &initial_[spaced], bytes);
  });
  const bool guards_are_intact = same_bytes(now, initial_);
  CHECK(guards_are_intact);
}

/// Visits each contiguous run with its packed offset, its spaced offset and its size, all in bytes.
template <class Exec>
template <class Visit>
void GuardedMemory<Exec>::for_each_run(const Visit& visit) const {
  std::int64_t count = 1;
  for (const std::int64_t extent : extents_) count *= extent;
  const std::int64_t run = strides_.back() == 1 ? extents_.back() : 1;
  for (std::int64_t packed = 0; packed < count; packed += run) {
    std::int64_t spaced = 0;
    std::int64_t rest = packed;
    for (auto axis = std::ssize(extents_) - 1; axis >= 0; --axis) {
      spaced += rest % extents_[axis] * strides_[axis];
      rest /= extents_[axis];
    }
    visit(packed * element_bytes_, start_ + spaced * element_bytes_, run * element_bytes_);
  }
}

template <class Exec>
std::vector<char> GuardedMemory<Exec>::image() const {
  ASAN_UNPOISON_MEMORY_REGION(memory_.data(), memory_.size());
  std::vector<char> bytes = to_vector(memory_);
  fence_off_margins();
  return bytes;
}

template <class Exec>
void GuardedMemory<Exec>::fence_off_margins() const {
  ASAN_POISON_MEMORY_REGION(memory_.data(), start_);
  ASAN_POISON_MEMORY_REGION(memory_.data() + end_, memory_.size() - end_);
}

WINNOW_INSTANTIATE_CLASS(GuardedMemory)

}  // namespace winnow::test
