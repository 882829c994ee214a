#pragma once

#include <winnow/cache.hpp>

#include <string>

#include "oracle/paging.hpp"
#include "support/views.hpp"

namespace winnow::synthetic {

using Exec = Kokkos::DefaultExecutionSpace;

template <class T, std::size_t Rank = 1>
using Array = test::Array<Exec, T, Rank>;

inline constexpr int latent_width = 512;
inline constexpr int rotary_width = 64;
inline constexpr int row_width = latent_width + rotary_width;
inline constexpr int page_size = 64;

/// "fp8", "fp8_scaled" or "bf16".
oracle::RowFormat format_named(const std::string& text);

/// A one-layer cache of full sequences on shuffled pages. Values are N(0, deviation^2).
class Cache {
 public:
  Cache(oracle::RowFormat format, int sequences, int context, float deviation, int page_tokens = page_size);

  /// The cache, with the page table of `count` sequences from `first` on.
  PagedCache<> view(int first, int count) const;
  const Array<std::int32_t, 2>& page_table() const { return page_table_; }
  /// Replaces that table by one of the same shape.
  void set_page_table(const oracle::Ints& entries);

  /// Copies back and decodes the rows at these physical indices.
  oracle::Rows rows(const oracle::Ints& slots) const;
  /// The same for positions of one sequence. Negative ones are left out.
  oracle::Rows rows(int sequence, const oracle::Ints& positions) const;

 private:
  oracle::Cache layout_;
  Array<std::uint8_t, 4> storage_;
  Array<std::int32_t, 2> page_table_;
};

/// Copies back `view(first, ...)`.
template <class View>
auto read_slice(const View& view, std::size_t first) {
  const std::size_t size = view.size() / view.extent(0);
  return test::to_vector(Array<typename View::value_type>(view.data() + first * size, size));
}

}  // namespace winnow::synthetic
