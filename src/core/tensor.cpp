#include <winnow/tensor.hpp>

#include "core/thread_safety.hpp"

namespace winnow::detail {

void Owner::create_record(const void* view, const void* data, Record* (*copy)(const void*)) noexcept {
  [[maybe_unused]] const auto lock = lock_kokkos_state<ViewReferenceCounts>();
  record_ = copy(view);
  record_->data = data;
}

void Owner::increment_count() const noexcept { record_->reference_count.fetch_add(1, std::memory_order_relaxed); }

void Owner::decrement_count() const noexcept {
  if (record_->reference_count.fetch_sub(1, std::memory_order_acq_rel) > 1) return;
  [[maybe_unused]] const auto lock = lock_kokkos_state<ViewReferenceCounts>();
  delete record_;
}

template <int Rank>
ErasedView<Rank>::ErasedView(const void* address, const Shape& view_extents, const Shape& view_strides,
                             ElementType element, const Owner& shared) noexcept
    : data(address), extents(view_extents), strides(view_strides), type(element), owner(shared) {}

template <int Rank>
ErasedView<Rank>::ErasedView() noexcept = default;
template <int Rank>
ErasedView<Rank>::ErasedView(const ErasedView&) noexcept = default;
template <int Rank>
ErasedView<Rank>& ErasedView<Rank>::operator=(const ErasedView&) noexcept = default;
template <int Rank>
ErasedView<Rank>::~ErasedView() = default;

template struct ErasedView<0>;
template struct ErasedView<1>;
template struct ErasedView<2>;
template struct ErasedView<3>;
template struct ErasedView<4>;

}  // namespace winnow::detail
