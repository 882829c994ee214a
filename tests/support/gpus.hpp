// Descriptions of three GPUs, for testing the planners on the host.
#pragma once

#include "core/backend.hpp"

namespace winnow::test::gpus {

/// The limits are those of the CUDA programming guide's table of compute capabilities.
inline detail::Device describe_without_clusters(int compute_capability, int sm_count, std::size_t scratch_kib) {
  return {.sm_count = sm_count,
          .max_scratch_bytes = scratch_kib << 10,
          .resident_clusters = {0, sm_count},
          .is_gpu = true,
          .compute_capability = compute_capability};
}

/// A cluster lies within one GPC. GPC sizes differ between cards; these counts are from one H100 80GB HBM3.
inline detail::Device describe_h100() {
  detail::Device device = describe_without_clusters(90, 132, 227);
  device.runs_sm90 = true;
  device.peak_bytes_per_us = 3.35e6;
  device.portable_cluster = 8;
  device.resident_clusters = {0, 132, 66, 39, 30, 22, 17, 15, 15, 9, 7, 7, 7, 7, 7, 7, 7};
  return device;
}

inline const detail::Device h100 = describe_h100();
inline const detail::Device a100 = describe_without_clusters(80, 108, 163);
inline const detail::Device rtx4090 = describe_without_clusters(89, 128, 99);

/// Returns whether `grid` fits the device's shared memory, and whether all of its clusters are resident at once.
inline bool can_launch(const detail::Device& device, const detail::Grid& grid, int teams_per_sm = 1) {
  const int resident = teams_per_sm * device.resident_clusters.at(grid.cluster);
  const bool is_resident = grid.cluster == 1 || grid.teams / grid.cluster <= resident;
  return teams_per_sm * grid.scratch_bytes <= device.max_scratch_bytes && grid.teams % grid.cluster == 0 && is_resident;
}

}  // namespace winnow::test::gpus
