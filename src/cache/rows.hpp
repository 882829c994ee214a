// The paged MLA cache as kernels read it: the address of a row, and the layout within a row.
#pragma once

#include <winnow/cache.hpp>

#include <cmath>

#include "cache/batch.hpp"
#include "cache/page_table.hpp"
#include "primitives/pack.hpp"

namespace winnow::detail {

/// Up to `scale_group_width` consecutive values of a row, with one type and one scale.
struct QuantizationGroup {
  int index;
  int column;  // Of its first value, among the row's C + R.
  int width;
  int offset;  // In bytes.
  bool is_fp8;
  bool has_scale;  // In the row itself.
};

struct RowLayout {
  CacheFormat format;
  int latent;
  int rotary;
  float cache_scale;

  /// The quantization groups below describe the other formats. Those with block scales use `BlockCodec`.
  [[nodiscard]] WINNOW_INLINE bool has_block_scales() const { return format > CacheFormat::bf16; }

  [[nodiscard]] WINNOW_INLINE int latent_group_count() const { return ceil_div(latent, scale_group_width); }
  [[nodiscard]] WINNOW_INLINE int group_count() const {
    return latent_group_count() + ceil_div(rotary, scale_group_width);
  }
  [[nodiscard]] WINNOW_INLINE int scale_offset(int index) const { return latent + 4 * index; }

  [[nodiscard]] WINNOW_INLINE QuantizationGroup get_group(int index) const {
    const bool is_latent = index < latent_group_count();
    const int start = (is_latent ? index : index - latent_group_count()) * scale_group_width;
    const bool has_scale = is_latent && format == CacheFormat::fp8_scaled;
    const bool is_fp8 = has_scale || format == CacheFormat::fp8;
    const int part_offset = is_latent ? 0 : row_bytes(format, latent, 0);
    return {index,
            (is_latent ? 0 : latent) + start,
            min((is_latent ? latent : rotary) - start, scale_group_width),
            part_offset + start * (is_fp8 ? 1 : 2),
            is_fp8,
            has_scale};
  }

  /// Stored values are multiplied by this, and by the cache's scale, which is 1 outside the `fp8` format.
  [[nodiscard]] WINNOW_INLINE float load_group_scale(const std::uint8_t* row, const QuantizationGroup& group) const {
    return group.has_scale ? to_floats(load_pack<float, 1>(row + scale_offset(group.index)))[0] : 1.0F;
  }
};

/// Calls `visit` with a format without block scales as a `std::integral_constant`.
template <class Visit>
void with_format(CacheFormat format, const Visit& visit) {
  if (format == CacheFormat::fp8) return visit(std::integral_constant<CacheFormat, CacheFormat::fp8>{});
  if (format == CacheFormat::bf16) return visit(std::integral_constant<CacheFormat, CacheFormat::bf16>{});
  visit(std::integral_constant<CacheFormat, CacheFormat::fp8_scaled>{});
}

struct RowAddress {
  std::uint8_t* data = nullptr;
  std::uint8_t* scales = nullptr;
};

struct CacheRows {
  Strided<std::uint8_t, 3> storage;  // [page, slot, byte] of one layer.
  PageTable table;
  RowLayout layout;
  Strided<std::uint8_t, 3> scales{};  // Like `storage`, if the format has block scales.

  /// Returns the row at `index` = page * page_size + slot, or null if that is past the cache. `index` is not negative.
  [[nodiscard]] WINNOW_INLINE std::uint8_t* find_physical_row(int index) const {
    const int page = table.page_size.quotient(index);
    return page < table.page_count ? storage.at(page, table.get_slot(index)) : nullptr;
  }

  /// Returns the row at `position`, which is not negative, or null if its page is unmapped.
  [[nodiscard]] WINNOW_INLINE std::uint8_t* find_row(int sequence, int position) const {
    const int page = table.get_entry(sequence, position);
    return table.is_mapped(page) ? storage.at(page, table.get_slot(position)) : nullptr;
  }

  /// `find_row` with the row's block scales.
  [[nodiscard]] WINNOW_INLINE RowAddress find_address(int sequence, int position) const {
    const int page = table.get_entry(sequence, position);
    return table.is_mapped(page) ? get_address(page, table.get_slot(position)) : RowAddress{};
  }
  [[nodiscard]] WINNOW_INLINE RowAddress get_address(int page, int slot) const {
    return {storage.at(page, slot), scales.at(page, slot)};
  }

  /// Returns the row of a new token, or null for padding and for a fault, which is then stored in `token`.
  [[nodiscard]] WINNOW_INLINE std::uint8_t* find_token_row(TokenPosition& token) const {
    if (!token) return nullptr;
    std::uint8_t* row = find_row(token.sequence, token.position);
    if (row == nullptr) token = {.fault = Fault::unmapped_page};
    return row;
  }
};

/// The names of a cache and its tensors, for error messages and the overlap check.
struct CacheNames {
  const char* cache = "cache";
  const char* storage = "cache.storage";
  const char* page_table = "cache.page_table";
  const char* scales = "cache.scales";
};

/// Checks a cache, and its page table if there is a batch.
template <class Exec>
CacheRows validate_cache(const Call<Exec>& call, const PagedCache<Exec>& cache, const Batch& batch,
                         const CacheNames& names = {}) {
  const auto& storage = cache.storage;
  const auto check_range = [&](const char* member, std::int64_t value, std::int64_t low, std::int64_t high) {
    if (value < low || value > high) call.in_range(fmt::format("{}.{}", names.cache, member).c_str(), value, low, high);
  };
  check_range("format", static_cast<int>(cache.format), 0, static_cast<int>(CacheFormat::nvfp4));
  check_range("latent_width", cache.latent_width, 1, max_row_width);
  check_range("rotary_width", cache.rotary_width, 0, max_row_width - cache.latent_width);
  call.require(std::isnormal(cache.scale) && cache.scale > 0, "{}.scale is {}, expected a positive finite number",
               names.cache, cache.scale);
  call.require(cache.scale == 1 || cache.format == CacheFormat::fp8,
               "{}.scale is {}, expected 1: the {} format takes none", names.cache, cache.scale, name(cache.format));
  call.require(!storage.template holds<bfloat16>() || cache.format == CacheFormat::bf16,
               "{} holds bfloat16, expected bytes for the {} format", names.storage, name(cache.format));
  call.require(!storage.template holds<float8_e4m3>() || cache.format != CacheFormat::bf16,
               "{} holds float8_e4m3, expected bytes or bfloat16 for the bf16 format", names.storage);
  check_range("layer", cache.layer, 0, storage.extent(1) - 1);
  auto shape = storage.extents();
  if (const int block_width = get_scale_block_width(cache.format); block_width > 0) {
    const int codes = cache.latent_width + (cache.format == CacheFormat::fp8_ue8m0 ? 0 : cache.rotary_width);
    call.require(codes % block_width == 0 && cache.latent_width % 16 == 0,
                 "{} has {} codes in a row and a latent_width of {}, expected multiples of {} and 16 for the {} format",
                 names.cache, codes, cache.latent_width, block_width, name(cache.format));
    shape[3] = get_row_scale_bytes(cache.format, cache.latent_width, cache.rotary_width);
    call.rows(names.scales, cache.scales, shape);
  } else {
    call.require(!cache.scales, "{} was given, but the {} format takes none", names.scales, name(cache.format));
  }
  shape[3] = row_bytes(cache.format, cache.latent_width, cache.rotary_width) / storage.element_bytes();
  call.rows(names.storage, storage, shape);
  if (batch) call.shape(names.page_table, cache.page_table, {batch.sequences, cache.page_table.extent(1)});

  const auto get_layer = [&](const Strided<std::uint8_t, 4>& bytes) {
    return Strided<std::uint8_t, 3>{bytes.at(0, cache.layer), {bytes.stride[0], bytes.stride[2], 1}};
  };
  return {get_layer(strided_bytes(storage)),
          make_page_table(call, batch ? cache.page_table : decltype(cache.page_table){}, shape[0], shape[2]),
          {cache.format, cache.latent_width, cache.rotary_width, cache.scale},
          get_layer(strided_bytes(cache.scales))};
}

template <class Exec>
void check_writable(const Call<Exec>& call, const PagedCache<Exec>& cache) {
  call.writable("cache.storage", cache.storage);
  if (cache.scales) call.writable("cache.scales", cache.scales);
}

/// For the ops that use only `BlockCodec`.
inline void check_decodes_to_bfloat16(const Checks& checks, CacheFormat format) {
  checks.require(format >= CacheFormat::bf16, "a cache's format is {}, expected bf16, fp8_ue8m0, mxfp8 or nvfp4",
                 name(format));
}

}  // namespace winnow::detail
