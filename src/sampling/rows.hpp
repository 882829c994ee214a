// The sampler's inputs. A row policy has the members of `UnfilteredPolicy`, and
//   `size`, the length of a row, and `Weights` (weights.hpp);
//   `min_sampled_key` and `min_slab_key`, the smallest keys that can be sampled and that belong in a slab.
// A rows type adds to its policy
//   `Element`, and unless it has `only_slabs`, the tensor `data` and its `Policy`;
//   `make_row(team, row, scratch)`, which returns a `DenseRow` and reads no argument's memory. A barrier follows it.
#pragma once

#include "core/fault_sink.hpp"
#include "primitives/dynamic_float_tensor.hpp"
#include "top_k/dense_row.hpp"

namespace winnow::detail {

struct UnfilteredPolicy {
  [[nodiscard]] WINNOW_INLINE static std::size_t get_scratch_bytes() { return 0; }
  [[nodiscard]] WINNOW_INLINE static bool is_filtered() { return false; }
  [[nodiscard]] WINNOW_INLINE static bool has_valid_settings(int /*row*/) { return true; }
  [[nodiscard]] WINNOW_INLINE static std::int32_t get_token(std::uint32_t index) { return static_cast<int>(index); }

  /// Loads the mask and penalties of a row from `make_row`. Returns the fault that this thread has found.
  template <class Team, class Row>
  WINNOW_INLINE static Fault load_filter(const Team& /*team*/, Row& /*row*/, const FaultSink& /*faults*/) {
    return Fault::none;
  }

  /// Calls `copy_slice`, which stores the row's values in `slice` from `values[0]` on and ends with a barrier. Then it
  /// filters them in place, and ends with a barrier. `bitmap` is scratch with one bit per value.
  template <class Team, class CopySlice>
  WINNOW_INLINE static void materialize_slice(const Team& /*team*/, int /*row*/, Interval /*slice*/, float* /*values*/,
                                              std::uint32_t* /*bitmap*/, const FaultSink& /*faults*/,
                                              CopySlice copy_slice) {
    copy_slice();
  }
};

/// By one thread: prefetches the row that replaces `row` in the next wave, while memory would otherwise be idle.
template <class T>
WINNOW_INLINE void prefetch_next_wave(const Strided<T, 2>& data, int size, int row, int batch, int wave_rows) {
  constexpr int wave_chunks = 5 << 18;  // A whole wave's prefetches must fit in L2.
  if (row >= batch - wave_rows) return;
  using Row = DenseRow<std::remove_const_t<T>, get_chunk_width<T>(true)>;
  Row::make(data.at(row + wave_rows), size).prefetch(0, wave_chunks / max(min(batch - wave_rows, wave_rows), 32));
}

/// The rows of the kernels that read a row once, so that one instance serves all element types.
template <class Policy>
struct DynamicRows : Policy {
  DynamicFloatTensor<2> data;

  /// Calls `visit` with a pointer to the row's elements.
  template <class Visit>
  WINNOW_INLINE void with_elements(int row, Visit visit) const {
    const void* elements = data.bytes.at(row);
    if (data.is_float) return visit(static_cast<const float*>(elements));
    data.is_float16 ? visit(static_cast<const float16*>(elements)) : visit(static_cast<const bfloat16*>(elements));
  }

  /// Calls `visit(load_value)`, where `load_value(i)` returns the row's value i before any filter.
  template <class Visit>
  WINNOW_INLINE void with_row(int row, Visit visit) const {
    with_elements(row, [&](const auto* elements) {
      visit([=](int i) { return typename Policy::Transform{}(static_cast<float>(elements[i])); });
    });
  }

  template <class Team>
  WINNOW_INLINE void load_filtered(const Team& team, int row, float* values, std::uint32_t* bitmap,
                                   const FaultSink& faults) const {
    this->materialize_slice(team, row, {0, this->size}, values, bitmap, faults, [&] {
      with_row(row, [&](auto load_value) {
        for_each_loaded<16, Team::size>(team.rank(), this->size, load_value,
                                        [&](int i, float value) { values[i] = value; });
      });
      team.barrier();
    });
  }
};

}  // namespace winnow::detail
