// Runs a problem through the library. Outputs start as NaN, and a write beside them fails the test.
#pragma once

#include <winnow/region_layout.hpp>

#include "problems.hpp"
#include "support/guarded_tensor.hpp"

namespace winnow::test {

inline constexpr std::uint16_t unwritten = 0xFFFF;

inline RegionLayout make_layout(const oracle::RegionRule& rule) {
  return {rule.size, rule.selects_complete_regions ? RegionBoundary::complete_regions : RegionBoundary::own_region};
}

struct RunOptions {
  Spacing spacing{};  ///< Of every argument with rows.
  bool has_int64_regions = false;
  bool scales_in_views = false;

  int group = 0;
  Ints cu_kv{};        ///< Empty means the right one.
  int chunk_rows = 0;  ///< Above 0, the rows are planned and gathered chunk by chunk.

  int num_partitions = 0;
  bool float_output = false;

  Real appended = Real::f32;
};

template <class Exec>
struct Runner {
  static Gathered gather(const Problem& problem, const RunOptions& options = {});
  static Attended attend(const Problem& problem, const RunOptions& options = {});
  /// Appends `keys` and `values` to the problem's cache. Returns the status.
  static Ints append(oracle::KvCache& cache, const oracle::Batch& batch, const oracle::Vector& keys,
                     const oracle::Vector& values, const RunOptions& options = {});
};

}  // namespace winnow::test
