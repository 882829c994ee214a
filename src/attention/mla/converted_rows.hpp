// Row conversion. A long call with 64 or more heads reads each FP8 row many times, so it converts the rows to bfloat16
// once and runs the shared-operand kernel on them. That is exact for scales that are powers of two. If a value is not
// exact, or the pages do not fit, the conversion fails, and the kernel for FP8 rows runs instead.
#pragma once

#include "attention/mla/keys.hpp"
#include "core/arena.hpp"

namespace winnow::detail {

/// The workspace of the conversion. It holds the whole cache, or with a batch, each sequence's pages in order.
struct ConvertedRows {
  static constexpr int row_bytes = winnow::row_bytes(CacheFormat::bf16);
  static constexpr int max_sequences = 64;
  static constexpr int max_table_entries = 1 << 18;

  std::uint8_t* rows = nullptr;
  std::int32_t* page_table = nullptr;      // Of a batch. Entries past a sequence's length are not written.
  std::uint32_t* has_succeeded = nullptr;  // This and the next are for a `LaunchPredicate`.
  std::uint32_t* has_failed = nullptr;
  int page_count = 0;

  ConvertedRows() = default;
  ConvertedRows(Arena& workspace, const KeySource& keys, int pages) : page_count(pages) {
    if (pages == 0) return;
    const PageTable& table = keys.cache.table;
    rows = workspace.allocate<std::uint8_t>(pages * table.page_size.value() * row_bytes);
    page_table = workspace.allocate<std::int32_t>(keys.batch.sequences * table.width);
    has_succeeded = workspace.allocate<std::uint32_t>(1);
    has_failed = workspace.allocate<std::uint32_t>(1);
  }

  WINNOW_INLINE void set_result(bool is_success) const {
    *has_succeeded = is_success ? 1 : 0;
    *has_failed = is_success ? 0 : 1;
  }

  /// Returns the cache that replaces that of `keys`. It keeps the scale of the `fp8` format.
  [[nodiscard]] CacheRows get_cache(const KeySource& keys) const {
    CacheRows cache = keys.cache;
    cache.storage = {rows, {std::int64_t{cache.table.page_size.value()} * row_bytes, row_bytes, 1}};
    cache.layout.format = CacheFormat::bf16;
    cache.table.page_count = page_count;
    if (keys.batch) cache.table.entries = {page_table, {cache.table.width, 1}};
    return cache;
  }
};

}  // namespace winnow::detail
