// Region-sparse prefill: the tokens that a row of regions refers to, and the results of the gather and of attention.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "oracle/attention.hpp"
#include "oracle/formats.hpp"
#include "oracle/paging.hpp"

namespace winnow::oracle {

/// The bit patterns of 8-bit or 16-bit floats, one per element.
using Codes = std::vector<std::uint16_t>;

struct RegionRule {
  int size = 8;
  bool selects_complete_regions = false;

  /// c, for a position that is not negative.
  int get_own_region(int position) const { return (position + (selects_complete_regions ? 1 : 0)) / size; }
};

/// The positions of a query's L tokens, in order. They are -1 for a negative region, or one that ends after the query.
Ints region_positions(std::span<const std::int64_t> regions, int position, const RegionRule& rule = {});

/// A cache row is a key followed by a value.
struct KvCodec {
  FloatFormat stored = bf16;
  float k_scale = 1;
  float v_scale = 1;

  bool is_fp8() const { return !stored.has_infinity; }
  Codes encode(Span key, Span value) const;
  /// A row as the gather writes it.
  Codes gathered(const Codes& row, const FloatFormat& output) const;
  /// The results of the heads that are concatenated in `queries`.
  AttentionState attend(Span queries, int width, const std::vector<Codes>& rows, double scale) const;
};

struct KvCache {
  KvCodec codec{};
  int pages = 0;
  int groups = 1;
  int page_size = 16;
  int width = 64;
  Codes codes{};  ///< [pages, groups, page_size, 2 width]
  int max_pages = 0;
  Ints block_table{};  ///< [sequences, max_pages]

  /// Where a token's row starts in `codes`, or -1 if it has none.
  std::int64_t offset(int sequence, int group, int position) const;
  /// Empty if it has none.
  Codes row(int sequence, int group, int position) const;
};

}  // namespace winnow::oracle
