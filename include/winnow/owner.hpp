#pragma once

#include <Kokkos_Core.hpp>

#include <atomic>

namespace winnow::detail {

/// Shares ownership of the allocation of a managed View, whatever its type, by holding a copy of that View on the heap.
/// A copy of an `Owner` that is made in device code does not count.
class Owner {
 public:
  struct Record {
    Record() = default;
    Record(const Record&) = delete;
    Record& operator=(const Record&) = delete;
    virtual ~Record() = default;

    std::atomic<int> reference_count = 1;
    const void* data = nullptr;
  };

  Owner() = default;
  template <class Data, class... Properties>
  explicit Owner(const Kokkos::View<Data, Properties...>& view) noexcept {
    if (view.use_count() > 0) create_record(&view, view.data(), copy_view<Kokkos::View<Data, Properties...>>);
  }
  KOKKOS_INLINE_FUNCTION Owner(const Owner& other) noexcept : record_(other.record_) { acquire(); }
  KOKKOS_INLINE_FUNCTION Owner& operator=(Owner other) noexcept {
    Record* previous = record_;
    record_ = other.record_;
    other.record_ = previous;
    return *this;
  }
  KOKKOS_INLINE_FUNCTION ~Owner() {
#ifndef __CUDA_ARCH__
    if (record_ != nullptr) decrement_count();
#endif
  }

  /// Returns the View's address, or null if it is unmanaged.
  [[nodiscard]] const void* get_data() const { return record_ != nullptr ? record_->data : nullptr; }

 private:
  template <class View>
  struct ViewRecord final : Record {
    explicit ViewRecord(const View& source) : view(source) {}
    View view;
  };

  template <class View>
  static Record* copy_view(const void* view) {
    return new ViewRecord<View>(*static_cast<const View*>(view));
  }

  void create_record(const void* view, const void* data, Record* (*copy)(const void*)) noexcept;
  KOKKOS_INLINE_FUNCTION void acquire() const noexcept {
#ifndef __CUDA_ARCH__
    if (record_ != nullptr) increment_count();
#endif
  }
  void increment_count() const noexcept;
  void decrement_count() const noexcept;

  Record* record_ = nullptr;
};

}  // namespace winnow::detail
