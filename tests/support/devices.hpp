// Descriptions of GPUs other than the one under test.
#pragma once

#include "core/backend.hpp"

namespace winnow::test {

/// The shared memory of one team at compute capability 8.6, 8.9 and 12.0.
inline constexpr std::size_t small_gpu_scratch_bytes = std::size_t{99} << 10;

/// Describes a GPU as one before compute capability 9.0, with `scratch_bytes` of shared memory.
inline void limit_device(detail::Device& device, std::size_t scratch_bytes) {
  if (!device.is_gpu) return;
  device.max_scratch_bytes = scratch_bytes;
  device.runs_sm90 = false;
  device.dependent_launch = false;
  device.portable_cluster = 1;
  device.resident_clusters = {0, device.sm_count};
}

/// Returns whether the device of `Exec` has too little scratch for the widest MLA rows and the largest vocabulary.
template <class Exec>
bool has_small_scratch() {
  return detail::describe_device(Exec{}).max_scratch_bytes <= small_gpu_scratch_bytes;
}

/// Within its scope, new GPU contexts plan for `small_gpu_scratch_bytes`.
class SmallGpuScope {
 public:
  SmallGpuScope() {
    detail::device_override = [](detail::Device& device) { limit_device(device, small_gpu_scratch_bytes); };
  }
  SmallGpuScope(const SmallGpuScope&) = delete;
  SmallGpuScope& operator=(const SmallGpuScope&) = delete;
  ~SmallGpuScope() { detail::device_override = previous_; }

 private:
  void (*previous_)(detail::Device&) = detail::device_override;
};

}  // namespace winnow::test
