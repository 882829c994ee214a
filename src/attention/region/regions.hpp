// The index rules of region attention: the tokens that a row of regions refers to, and their cache rows.
//
// A row's entries are numbered from the right, so 0 is the query's own region. Their addresses are then independent of
// the position, and they load together with it. Key R e + i of a row is token i of entry e.
#pragma once

#include <winnow/prefill.hpp>

#include "cache/kv_rows.hpp"
#include "cache/region_layout.hpp"
#include "core/fault_sink.hpp"

namespace winnow::detail {

/// The valid keys of one row.
struct RowExtent {
  int position = 0;
  int own_tokens = 0;
  unsigned key_count = 0;  // R m, or 0 for a row without a position.
};

/// The rows of regions of a call.
struct RegionTable {
  Strided<std::uint8_t, 3> regions;              // [row, group, column]
  Strided<const std::int32_t, 1> region_counts;  // Optional.
  bool has_int64_regions;
  int columns;  // N
  RegionLayout layout;
  int region_shift;  // log2(R)

  [[nodiscard]] WINNOW_INLINE int get_max_keys() const { return columns << region_shift; }
  [[nodiscard]] WINNOW_INLINE int get_offset(unsigned key) const { return key & (layout.region_size - 1); }
  [[nodiscard]] WINNOW_INLINE bool is_own_key(unsigned key) const { return key >> region_shift == 0; }

  [[nodiscard]] WINNOW_INLINE RowExtent load_extent(int row, int position) const {
    const unsigned max_entries = region_counts ? clamp(region_counts(row), 1, columns) : columns;
    if (position < 0) return {position};
    const unsigned start = layout.get_own_region_start(position);
    return {position, static_cast<int>(position + 1U - start),
            min(start + layout.region_size, max_entries << region_shift)};
  }

  /// Returns L.
  [[nodiscard]] WINNOW_INLINE int get_length(const RowExtent& extent) const {
    return extent.key_count == 0 ? 0 : static_cast<int>(extent.key_count) - layout.region_size + extent.own_tokens;
  }

  /// Returns the index of a valid key among the row's L tokens, in the order of the columns.
  [[nodiscard]] WINNOW_INLINE int get_token_index(const RowExtent& extent, unsigned key) const {
    return static_cast<int>(extent.key_count - 1 - reverse_offset(key));
  }

  /// Converts between a key and its distance from the last token of the last column.
  [[nodiscard]] WINNOW_INLINE unsigned reverse_offset(unsigned key) const { return key ^ (layout.region_size - 1); }

  /// Returns the number of tokens of the entry of `key`, from that key on. It is positive only for a valid key.
  [[nodiscard]] WINNOW_INLINE int count_tokens(const RowExtent& extent, unsigned key) const {
    if (key >= extent.key_count) return 0;
    return (is_own_key(key) ? extent.own_tokens : layout.region_size) - get_offset(key);
  }

  /// Returns whether none of the first `tokens` tokens of `region` follows the query.
  [[nodiscard]] WINNOW_INLINE bool can_select(const RowExtent& extent, std::int64_t region, int tokens) const {
    return region >= 0 && region <= (extent.position - (tokens - 1)) >> region_shift;
  }

  /// Returns the entry of `key`. A key before the row's first column gives that column.
  [[nodiscard]] WINNOW_INLINE std::int64_t load_region(int row, int group, unsigned key) const {
    const void* region = regions.at(row, group, columns - 1 - static_cast<int>(min(key >> region_shift, columns - 1U)));
    return has_int64_regions ? *static_cast<const std::int64_t*>(region) : *static_cast<const std::int32_t*>(region);
  }

  /// Returns the position of a valid `key` whose entry holds `region`, or -1 if the row cannot select that region.
  [[nodiscard]] WINNOW_INLINE int find_position(const RowExtent& extent, unsigned key, std::int64_t region) const {
    if (!can_select(extent, region, is_own_key(key) ? extent.own_tokens : layout.region_size)) return -1;
    return (static_cast<int>(region) << region_shift) + get_offset(key);
  }
};

struct QueryRow : RowExtent {
  int row;
  int group;
  int sequence = 0;
  KvScales scales{};
  Fault fault = Fault::none;  // Of the whole row.
};

struct RegionSource : RegionTable {
  KvRows cache;
  Strided<const std::int32_t, 1> owners;
  Strided<const std::int32_t, 1> positions;
  int rows;
  FaultSink faults{};

  [[nodiscard]] WINNOW_INLINE QueryRow load_query(int row, int group) const {
    const int sequence = owners(row);
    const KvScales scales = cache.scales();
    QueryRow query{load_extent(row, positions(row)), row, group, sequence, scales};
    if (sequence < 0 || sequence >= cache.sequences) query.fault = Fault::index_out_of_range;
    if (query.position < 0) query.fault = Fault::position_out_of_range;
    if (!scales.valid()) query.fault = Fault::bad_setting;
    return query;
  }

  /// Returns whether an adjacent row has the same owner, as in prefill and unlike in decoding. It affects only
  /// locality.
  [[nodiscard]] WINNOW_INLINE bool shares_sequence(int row) const {
    const int before = owners(max(row - 1, 0));
    const int after = owners(min(row + 1, rows - 1));
    const int owner = owners(row);
    return (row > 0 && before == owner) || (row < rows - 1 && after == owner);
  }

  /// Returns the cache row of a `key` whose entry holds `region`. It is null for an invalid key, and for a fault, which
  /// is reported. Key 0 reports the fault of the whole row.
  [[nodiscard]] WINNOW_INLINE const std::uint8_t* find_token_row(const QueryRow& query, unsigned key,
                                                                 std::int64_t region) const {
    Fault fault = query.fault;
    const std::uint8_t* row = nullptr;
    if (fault == Fault::none && count_tokens(query, key) > 0) {
      const int position = find_position(query, key, region);
      if (position >= 0) row = cache.row(query.sequence, query.group, position);
      if (row == nullptr) fault = position >= 0 ? Fault::unmapped_page : Fault::index_out_of_range;
    }
    if (fault != Fault::none && (query.fault == Fault::none || key == 0)) faults.report(query.row, fault);
    return row;
  }
};

/// `regions` is [rows, N] or [rows, 1, N], for every group, or [rows, groups, N].
template <class Exec, class Regions>
RegionTable validate_region_table(const Call<Exec>& call, const Regions& regions,
                                  const IndexTensor<Exec, 1>& region_counts, const RegionLayout& layout) {
  const int shift = validate_region_layout(call, layout);
  const std::int64_t columns = regions.extents().back();
  call.in_range("the number of rows", regions.extent(0), 0, int32_max);
  call.in_range("the number of regions in a row", columns, 1, int32_max >> shift);
  call.shape("regions", regions, regions.extents());
  call.optional_shape("region_counts", region_counts, {regions.extent(0)});
  const auto bytes = strided_bytes(regions);
  const auto rank = regions.extents().size();
  const std::int64_t group_stride = rank == 3 && regions.extent(1) > 1 ? bytes.stride[1] : 0;
  return {{bytes.data, {bytes.stride[0], group_stride, bytes.stride[rank - 1]}},
          call.as_int32(region_counts, {.fault = Fault::index_out_of_range}),
          regions.template holds<std::int64_t>(),
          static_cast<int>(columns),
          layout,
          shift};
}

template <class Exec, class Regions>
RegionSource validate_regions(const Call<Exec>& call, const KvCache<Exec>& cache, const QueryRows<Exec>& rows,
                              const Regions& regions, const RegionLayout& layout) {
  const KvRows cache_rows = validate_kv_cache(call, cache);
  const RegionTable table = validate_region_table(call, regions, rows.region_counts, layout);
  const std::int64_t count = regions.extent(0);
  call.shape("rows.owners", rows.owners, {count});
  call.shape("rows.positions", rows.positions, {count});
  return {table, cache_rows, call.as_int32(rows.owners), call.as_int32(rows.positions), static_cast<int>(count)};
}

}  // namespace winnow::detail
