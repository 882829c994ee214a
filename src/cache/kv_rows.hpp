// The KV cache as kernels read it.
#pragma once

#include <winnow/kv_cache.hpp>

#include "cache/rows.hpp"
#include "core/setting.hpp"
#include "primitives/dynamic_float_tensor.hpp"

namespace winnow::detail {

enum class KvType { bf16, f16, fp8 };

/// Calls `visit` with a value of the stored type.
template <class Visit>
WINNOW_INLINE void with_stored_type(KvType type, const Visit& visit) {
  if (type == KvType::bf16) return visit(bfloat16{});
  if (type == KvType::f16) return visit(float16{});
  visit(float8_e4m3{});
}

/// `DynamicFloatTensor::load`, for a kernel that is not compiled for one 16-bit type.
template <int N, int Rank, class... Indices>
WINNOW_INLINE Floats<N> load_any(const DynamicFloatTensor<Rank>& rows, int count, Indices... indices) {
  return rows.is_float16 ? rows.template load<N, float16>(count, indices...) : rows.template load<N>(count, indices...);
}

struct KvScales {
  float key;
  float value;

  [[nodiscard]] WINNOW_INLINE bool valid() const {
    return PositiveFinite::is_valid(key) && PositiveFinite::is_valid(value);
  }
};

struct KvRows {
  CacheRows first_group;  // Its layout is unused.
  std::int64_t group_stride;
  int groups;
  int sequences;
  int width;  // D
  KvType type;
  Setting<float> k_scale{1};
  Setting<float> v_scale{1};

  [[nodiscard]] WINNOW_INLINE int element_bytes() const { return type == KvType::fp8 ? 1 : 2; }
  /// Also the offset of a row's value.
  [[nodiscard]] WINNOW_INLINE int key_bytes() const { return width * element_bytes(); }
  [[nodiscard]] WINNOW_INLINE KvScales scales() const { return {k_scale(0), v_scale(0)}; }

  /// Returns the row at `position`, which is not negative, or null if its page is unmapped.
  [[nodiscard]] WINNOW_INLINE std::uint8_t* row(int sequence, int group, int position) const {
    std::uint8_t* first = first_group.find_row(sequence, position);
    return first ? first + group * group_stride : nullptr;
  }

  /// Returns whether every key and every value is aligned to `bytes`.
  [[nodiscard]] bool aligned_to(int bytes) const {
    return rows_aligned(first_group.storage, bytes) && group_stride % bytes == 0 && key_bytes() % bytes == 0;
  }
};

template <class Exec>
KvRows validate_kv_cache(const Call<Exec>& call, const KvCache<Exec>& cache) {
  const auto& storage = cache.storage;
  const auto [pages, groups, page_size, row_width] = storage.extents();
  call.in_range("the number of KV groups", groups, 1, 1 << 16);
  call.require(row_width % 2 == 0, "cache.storage has rows of {} values, expected a key and a value of one width",
               row_width);
  call.in_range("the head width", row_width / 2, 1, max_kv_width);
  call.rows("cache.storage", storage, storage.extents());
  call.in_range("the number of sequences", cache.block_table.extent(0), 0, int32_max);
  call.shape("cache.block_table", cache.block_table, cache.block_table.extents());

  const auto bytes = strided_bytes(storage);
  KvRows rows{.first_group = {.storage = {bytes.data, {bytes.stride[0], bytes.stride[2], 1}},
                              .table = make_page_table(call, cache.block_table, pages, page_size),
                              .layout = {}},
              .group_stride = bytes.stride[1],
              .groups = static_cast<int>(groups),
              .sequences = static_cast<int>(cache.block_table.extent(0)),
              .width = static_cast<int>(row_width / 2),
              .type = storage.template holds<float16>() ? KvType::f16 : KvType::bf16};
  if (storage.element_bytes() == 2) {
    call.require(!cache.k_scale && !cache.v_scale, "cache.{} was given, but a 16-bit cache takes no scales",
                 cache.k_scale ? "k_scale" : "v_scale");
    return rows;
  }
  call.require(cache.k_scale && cache.v_scale, "cache.{} is missing: an E4M3 cache needs both scales",
               cache.k_scale ? "v_scale" : "k_scale");
  rows.type = KvType::fp8;
  // NOLINTBEGIN(bugprone-unchecked-optional-access): `require` has thrown.
  rows.k_scale = validate_setting<PositiveFinite>(call, "cache.k_scale", *cache.k_scale, 1);
  rows.v_scale = validate_setting<PositiveFinite>(call, "cache.v_scale", *cache.v_scale, 1);
  // NOLINTEND(bugprone-unchecked-optional-access)
  return rows;
}

/// Throws unless `tensor`, of bfloat16 or float16, has a type that holds the cache's values exactly.
template <class Tensor>
void check_matches_cache(const Checks& checks, const char* name, const Tensor& tensor, const KvRows& cache) {
  const bool is_half = tensor.template holds<float16>();
  checks.require(cache.type == KvType::fp8 || is_half == (cache.type == KvType::f16),
                 "{} holds {}, expected the cache's {}", name, is_half ? "float16" : "bfloat16",
                 is_half ? "bfloat16" : "float16");
}

}  // namespace winnow::detail
