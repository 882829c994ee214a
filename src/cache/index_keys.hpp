// An `IndexCache` or a `SummaryCache` as kernels read it.
#pragma once

#include <winnow/index_cache.hpp>

#include "cache/rows.hpp"

namespace winnow::detail {

enum class IndexFormat { e4m3, bf16, mxfp4 };

struct IndexKeys {
  CacheRows codes;           // Its positions count keys, and its layout is unused.
  Strided<float, 2> scales;  // [page, slot]. Only for an `IndexCache` in E4M3.
  int width;
  IndexFormat format;

  /// Returns the page of `key`, which is below the table's capacity, or -1 if it is unmapped.
  [[nodiscard]] WINNOW_INLINE int find_page(int sequence, int key) const {
    return codes.table.find_page(sequence, key);
  }
  [[nodiscard]] WINNOW_INLINE int get_slot(int key) const { return codes.table.get_slot(key); }
};

/// Returns the format of `codes`, and checks the shape of `block_scales`, which is present only for MXFP4.
template <class Codes, class Scales>
IndexFormat validate_format(const TensorChecks& checks, const Codes& codes, const char* scales_name,
                            const Scales& block_scales) {
  const bool is_bfloat16 = codes.element_bytes() == sizeof(bfloat16);
  if (!block_scales) return is_bfloat16 ? IndexFormat::bf16 : IndexFormat::e4m3;
  constexpr int block_bytes = mxfp4_block_width / 2;
  const auto [first, second, row_bytes] = codes.extents();
  checks.require(!is_bfloat16 && row_bytes % block_bytes == 0,
                 "{} was given, expected codes whose rows are whole blocks of {} bytes", scales_name, block_bytes);
  checks.rows(scales_name, block_scales, {first, second, row_bytes / block_bytes});
  return IndexFormat::mxfp4;
}

/// Returns the elements of a row of codes that has `width` values.
inline std::int64_t count_codes(IndexFormat format, std::int64_t width) {
  return format == IndexFormat::mxfp4 ? ceil_div(width, 2) : width;
}

template <class Exec>
IndexKeys validate_codes(const Call<Exec>& call, const IndexCache<Exec>& cache, const char* table_name,
                         const Batch& batch) {
  const auto [pages, page_size, code_count] = cache.codes.extents();
  const IndexFormat format = validate_format(call, cache.codes, "cache.block_scales", cache.block_scales);
  const std::int64_t width = format == IndexFormat::mxfp4 ? 2 * code_count : code_count;
  call.in_range("the width of a key", width, 1, max_index_width);
  call.rows("cache.codes", cache.codes, cache.codes.extents());
  call.shape(table_name, cache.page_table, {batch.sequences, cache.page_table.extent(1)});
  return {.codes = {.storage = strided_bytes(cache.codes),
                    .table = make_page_table(call, cache.page_table, pages, page_size),
                    .layout = {},
                    .scales = strided_bytes(cache.block_scales)},
          .scales = {},
          .width = static_cast<int>(width),
          .format = format};
}

template <class Exec>
IndexKeys validate_keys(const Call<Exec>& call, const IndexCache<Exec>& cache, const Batch& batch) {
  IndexKeys keys = validate_codes(call, cache, "cache.page_table", batch);
  if (keys.format != IndexFormat::e4m3) {
    call.require(!cache.scales, "cache.scales was given, but a bfloat16 or MXFP4 cache takes none");
    return keys;
  }
  call.shape("cache.scales", cache.scales, {cache.codes.extent(0), cache.codes.extent(1)});
  keys.scales = strided<float>(cache.scales);
  return keys;
}

template <class Exec>
void check_writable(const TensorChecks& checks, const IndexCache<Exec>& cache) {
  checks.writable("cache.codes", cache.codes);
  if (cache.scales) checks.writable("cache.scales", cache.scales);
  if (cache.block_scales) checks.writable("cache.block_scales", cache.block_scales);
}

template <class Exec>
IndexKeys validate_keys(const Call<Exec>& call, const SummaryCache<Exec>& cache, const Batch& batch) {
  return validate_codes<Exec>(call, {cache.codes, {}, cache.block_table}, "cache.block_table", batch);
}

}  // namespace winnow::detail
