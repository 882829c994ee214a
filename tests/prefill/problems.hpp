// Inputs of the gather and of region attention on the host, with the oracle's results.
#pragma once

#include <string>

#include "oracle/regions.hpp"

namespace winnow::test {

using oracle::Codes;
using oracle::Ints;

inline const oracle::KvCodec bf16_cache{oracle::bf16};
inline const oracle::KvCodec f16_cache{oracle::f16};
inline const oracle::KvCodec fp8_cache{oracle::e4m3, 0.0031F, 0.0017F};
inline const oracle::KvCodec fp8_unscaled{oracle::e4m3};

/// On two SMs, adjacent rows share their regions from these sizes on.
inline constexpr int min_sharing_columns = 32;
inline constexpr int min_sharing_rows = 12;

struct Sizes {
  oracle::KvCodec codec = bf16_cache;
  Ints positions = {0, 5, 7, 8, 63, 64, 100, 301};
  int columns = 20;
  int width = 64;
  int page_size = 16;
  int groups = 2;
  int heads = 16;
  int sequences = 3;
  unsigned seed = 0;
  oracle::RegionRule rule{};
};

struct Gathered {
  Codes keys;
  Codes values;
  Ints status;

  bool operator==(const Gathered&) const = default;
};

struct Attended {
  oracle::AttentionState state;
  Ints status;
};

struct Problem {
  /// Rows are assigned to sequences round-robin, pages are shuffled, and regions are distinct and unsorted. q is N(0,
  /// 1) and the cache N(0, 0.1^2), both clamped to 1.
  explicit Problem(const Sizes& sizes);

  oracle::KvCache cache;
  Ints owners;
  Ints positions;
  int columns;
  oracle::RegionRule rule;
  std::vector<std::int64_t> regions;  ///< [rows, groups, columns]
  Ints region_counts{};               ///< Optional.
  bool has_shared_selection = false;  ///< All groups read the regions of group 0.
  int heads;
  bool uses_half;    ///< Whether q and the 16-bit outputs are float16.
  oracle::Vector q;  ///< [rows, groups, heads, width], exact in both 16-bit types.
  float scale;

  int rows() const { return static_cast<int>(positions.size()); }
  const oracle::FloatFormat& real_format() const { return uses_half ? oracle::f16 : oracle::bf16; }
  std::int64_t& region(int row, int group, int column) {
    return regions[(row * cache.groups + group) * columns + column];
  }
  /// Gives each row the regions of its predecessor, except for `replaced_count` of them.
  void correlate_regions(int replaced_count);
  Ints tokens(int row, int group) const;
  Ints indptr() const;

  /// Both have a status of zeros.
  Gathered gathered(int group) const;
  Attended attended() const;

  /// Describes the first accuracy bound that a row violates; empty if there is none.
  std::string find_bound_violation(const Attended& actual, oracle::Bound bound = oracle::find_bound_violation) const;
};

/// The cache after the tokens with a mapped position are written.
Codes appended(oracle::KvCache cache, const oracle::Batch& batch, const oracle::Vector& keys,
               const oracle::Vector& values);

}  // namespace winnow::test
