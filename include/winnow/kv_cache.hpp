// The paged cache of grouped-query attention: one row per token and KV group, D key values followed by D value ones.
#pragma once

#include <winnow/batch.hpp>
#include <winnow/context.hpp>
#include <winnow/per_row.hpp>
#include <winnow/tensor.hpp>
#include <winnow/types.hpp>

#include <optional>

namespace winnow {

/// The largest D.
inline constexpr int max_kv_width = 1024;

/// A number, or a float, bfloat16 or float16 View of one element, of rank 0 or 1.
template <class MemorySpace>
struct BasicKvScale : BasicPerRow<MemorySpace, float> {
  using Base = BasicPerRow<MemorySpace, float>;
  using Single = BasicFloatTensor<MemorySpace, 0>;
  using Base::Base;

  // NOLINTBEGIN(google-explicit-constructor)
  BasicKvScale(const Base& scale) : Base(scale) {}
  template <class... Elements>
  BasicKvScale(const BasicTensor<MemorySpace, 0, Elements...>& scale) : Base(add_axis(scale)) {}
  template <class Data, class... Properties>
  BasicKvScale(const Kokkos::View<Data, Properties...>& view)
      : BasicKvScale(std::conditional_t<Kokkos::View<Data, Properties...>::traits::rank == 0, Single, Base>(view)) {}
  // NOLINTEND(google-explicit-constructor)

 private:
  static typename Base::Rows add_axis(const Single& scale) {
    const auto make_rows = [&]<class T>(T /*element*/) {
      return typename Base::Rows(static_cast<const T*>(scale.data()), {1}, {1}, scale.owner());
    };
    if (scale.template holds<float>()) return make_rows(float{});
    return scale.template holds<bfloat16>() ? make_rows(bfloat16{}) : make_rows(float16{});
  }
};

template <class Exec>
using KvScale = BasicKvScale<typename Exec::memory_space>;

template <class Exec = Kokkos::DefaultExecutionSpace>
struct KvCache {
  /// [pages, groups, P, 2 D], where the last axis is contiguous. Bytes are E4M3 codes. Only `append_kv` throws on a
  /// const View.
  Tensor<Exec, 4, const bfloat16, const float16, const float8_e4m3, const std::uint8_t> storage;
  /// [B, max_pages]. An entry outside 0..pages-1 is unmapped.
  OffsetTensor<Exec, 2> block_table;
  /// A stored code stands for code * scale. Each is positive and finite. An E4M3 cache needs both, and a
  /// 16-bit cache takes neither. A View that holds a bad scale is a `bad_setting` fault of every row.
  std::optional<KvScale<Exec>> k_scale{};
  std::optional<KvScale<Exec>> v_scale{};
};

template <class Exec = Kokkos::DefaultExecutionSpace>
struct AppendKvOptions {
  bool enable_pdl = true;
  Status<Exec> status{};  ///< [T]
};

/// Stores `keys` and `values [T, groups, D]` at their tokens' positions, rounded to the cache's type. An E4M3 cache
/// gets value / scale, saturated. The lengths stay as they are.
/// Faults, which write nothing for that row: `unmapped_page`, `position_out_of_range` and `bad_offsets`. An infinite
/// value that an E4M3 cache saturates is a `non_finite_input`.
template <class Exec>
void append_kv(Context<Exec>& ctx, Tensor<Exec, 3, const bfloat16, const float16, const float> keys,
               Tensor<Exec, 3, const bfloat16, const float16, const float> values, const RaggedBatch<Exec>& batch,
               const KvCache<Exec>& cache, const AppendKvOptions<Exec>& options = defaults);

}  // namespace winnow
