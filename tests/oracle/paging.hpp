// Which cache rows a token attends to. Bad indices are skipped here; tests state the faults that they expect.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

#include "oracle/cache_rows.hpp"

namespace winnow::oracle {

using Ints = std::vector<std::int32_t>;

struct Place {
  int sequence;
  int position;
  int sequence_length;  ///< With all of its new tokens.
};

struct Batch {
  Ints offsets;
  Ints cache_lengths;
  int rows = std::numeric_limits<int>::max();  ///< Of the per-token arguments.

  int sequences() const { return static_cast<int>(cache_lengths.size()); }
  /// Whether the offsets ascend from 0 and stay within the rows.
  bool is_ordered() const;
  /// Nothing for a padding row, for bad offsets and for a sequence whose length is negative or passes int32.
  std::optional<Place> place(int token) const;
};

struct Cache {
  RowCodec codec{};
  int pages = 0;
  int layers = 1;
  int page_size = 64;
  int layer = 0;
  Bytes bytes{};  ///< [pages, layers, page_size, row]
  int max_pages = 0;
  Ints page_table{};  ///< [sequences, max_pages]

  int slots() const { return pages * page_size; }
  /// The physical index of a position, or -1 if it has no page.
  int slot(int sequence, int position) const;
  std::size_t byte_offset(int slot) const;
  Vector row(int slot) const { return codec.decode(&bytes.at(byte_offset(slot))); }
  void store(int slot, const Bytes& row);
  void set_row(int slot, Span values) { store(slot, codec.encode(values)); }
};

struct Keys {
  int slots = 0;   ///< K, or 0 for the whole sequence.
  Ints indices{};  ///< [T, K]
  Ints token_lengths{};
  Ints sequence_lengths{};
  bool causal = true;
  Ints sequence_indices{};  ///< [B, K]. If it is not empty, only the size of `indices` is used.
};

/// A token's indices up to its length.
Ints indices_in_use(const Keys& keys, int token, const std::optional<Place>& place);

/// The physical indices of a token's live slots. `keys` are logical if there is a batch.
Ints valid_slots(const Cache& cache, const std::optional<Batch>& batch, const Keys& keys, int token);

Rows valid_rows(const Cache& cache, const std::optional<Batch>& batch, const Keys& keys, int token);

}  // namespace winnow::oracle
