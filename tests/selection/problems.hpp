// Random selection problems on the host, with the oracle's scores.
#pragma once

#include "oracle/regions.hpp"
#include "oracle/selection.hpp"

namespace winnow::test {

using oracle::Bytes;
using oracle::Ints;
using oracle::Vector;

/// Seeded N(0, deviation^2), as floats.
Vector make_normals(std::size_t count, unsigned seed, double deviation = 1);

struct Sizes {
  oracle::Batch batch;
  int groups = 0;  ///< Above 0, the candidates are regions.
  int heads = 64;
  int width = 128;
  int page_keys = 64;
  int padding_rows = 0;
  int ratio = 1;              ///< Without groups, the tokens that a key stands for.
  oracle::RegionRule rule{};  ///< With groups, like the next two.
  bool has_token_keys = false;
  bool has_summary_cache = true;
  bool has_bfloat16_keys = false;  ///< They have the values of the codes, like such queries.
  bool has_bfloat16_queries = false;
  bool has_weights = true;
  bool applies_relu = true;
};

/// A cache on shuffled pages. Every slot that no token has as a candidate holds NaN, in its codes and its scale.
struct Problem : Sizes {
  int rows;
  int max_pages;
  int pages;
  Ints page_table;
  Bytes codes;
  Vector scales;
  Bytes q;
  Vector weights;
  int initial_count = 0;
  int local_count = 0;
  int block_size = 8;
  Ints candidate_blocks{};  ///< [rows, M], or empty.
  int selected_block_count = 0;

  explicit Problem(const Sizes& sizes);

  int lists() const { return std::max(groups, 1); }
  int get_candidate_keys() const { return has_token_keys ? rule.size : 1; }
  /// In candidates.
  int get_capacity() const { return max_pages * page_keys / get_candidate_keys(); }
  /// page * P + slot, or -1 for a key without a page.
  int slot(int sequence, int key) const;
  int candidates(int row) const;
  /// Of a row's candidates within the page table's capacity.
  Vector scores(int row, int group = 0) const;

 private:
  int get_key_count(int length) const {
    return groups > 0 ? length / rule.size * get_candidate_keys() : length / ratio;
  }
};

}  // namespace winnow::test
