// The inputs of DeepSeek-V3.2's indexer.
#pragma once

#include <winnow/index_cache.hpp>

#include "oracle/selection.hpp"
#include "synthetic/cache.hpp"

namespace winnow::synthetic {

inline constexpr int index_heads = 64;
inline constexpr int index_width = 128;

/// A key, near N(0, 1), for every position that a page table maps. The table names each of its pages once, as a
/// `Cache`'s does.
class IndexKeys {
 public:
  explicit IndexKeys(const Array<std::int32_t, 2>& page_table, int page_tokens = page_size);

  /// The cache, with the page table of `count` sequences from `first` on.
  IndexCache<> view(int first, int count) const;
  /// Copies back a sequence's first keys.
  oracle::ScaledCodes keys(int sequence, int count) const;

 private:
  Array<std::int32_t, 2> page_table_;
  Array<float8_e4m3, 3> codes_;
  Array<float, 2> scales_;
};

/// Quantised queries, and weights of both signs.
struct IndexTokens {
  Array<float8_e4m3, 3> codes;
  Array<float, 2> weights;

  IndexTokens(int tokens, std::uint64_t seed, int heads = index_heads);

  IndexQueries<> view() const { return {codes, weights}; }
  /// Copies back one token's.
  oracle::ScaledCodes heads(int token) const;
};

/// Empty if the oracle accepts row `token` of `indices` as that token's choice at `position` of `sequence`.
std::string wrong_selection(const IndexTokens& queries, int token, const IndexKeys& keys, int sequence, int position,
                            const Array<std::int32_t, 2>& indices);

}  // namespace winnow::synthetic
