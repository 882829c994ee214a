// Turns DLPack arrays into the library's tensor arguments, without copying.
#pragma once

#include <winnow/tensor.hpp>

#include <nanobind/stl/optional.h>

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>

#include "array.hpp"

namespace winnow::python {

using OptionalInput = std::optional<Input>;
using OptionalOutput = std::optional<Output>;

template <class T>
constexpr nb::dlpack::dtype dtype_of() {
  using Code = nb::dlpack::dtype_code;
  const auto make_dtype = [](Code code) {
    return nb::dlpack::dtype{static_cast<std::uint8_t>(code), 8 * sizeof(T), 1};
  };
  if constexpr (std::is_same_v<T, float8_e4m3>) {
    return make_dtype(Code::Float8_E4M3FN);
  } else if constexpr (std::is_same_v<T, bfloat16>) {
    return make_dtype(Code::Bfloat);
  } else if constexpr (std::is_same_v<T, float16>) {
    return make_dtype(Code::Float);
  } else {
    return nb::dtype<T>();
  }
}

template <class Memory, int Rank, class... Elements>
bool accepts_dtype(const BasicTensor<Memory, Rank, Elements...>& /*tensor*/, nb::dlpack::dtype dtype) {
  return ((dtype == dtype_of<std::remove_const_t<Elements>>()) || ...);
}

/// Raises TypeError unless `tensor` has this rank and one of `dtypes`, and lies in host or in CUDA memory.
void check_tensor(const char* name, const nb::dlpack::dltensor& tensor, int rank,
                  std::span<const nb::dlpack::dtype> dtypes, bool is_host);

/// Converts to whichever `Tensor` the op takes: `op(ctx, Argument{"q", q})`. None gives an absent argument. It refers
/// to its array, which must outlive the call.
class Argument {
 public:
  /// Pass `Access::write` for a cache that this call writes.
  Argument(const char* name, const Input& array, Access access = Access::read)
      : name_(name), array_(&array), access_(access) {}
  Argument(const char* name, const Output& array) : Argument(name, array, Access::write) {}
  template <class Given>
  Argument(const char* name, const std::optional<Given>& array)
      : name_(name),
        array_(array ? &*array : nullptr),
        access_(std::is_same_v<Given, Output> ? Access::write : Access::read) {}

  template <class Memory, int Rank, class... Elements>
  operator BasicTensor<Memory, Rank, Elements...>() const {  // NOLINT(google-explicit-constructor)
    BasicTensor<Memory, Rank, Elements...> tensor;
    if (array_ == nullptr) return tensor;
    const Access access = (std::is_const_v<Elements> && ...) ? access_ : Access::write;
    const nb::dlpack::dltensor exported = array_->export_tensor(name_, access);
    const std::array dtypes{dtype_of<std::remove_const_t<Elements>>()...};
    check_tensor(name_, exported, Rank, dtypes, std::is_same_v<Memory, Kokkos::HostSpace>);
    (wrap_if_holds<Elements>(exported, access, tensor), ...);
    return tensor;
  }

 private:
  template <class Element, class Tensor>
  static void wrap_if_holds(const nb::dlpack::dltensor& exported, Access access, Tensor& tensor) {
    using Mutable = std::remove_const_t<Element>;
    if (exported.dtype != dtype_of<Mutable>()) return;
    typename Tensor::Shape extents;
    typename Tensor::Shape strides;
    std::copy_n(exported.shape, extents.size(), extents.begin());
    std::copy_n(exported.strides, strides.size(), strides.begin());
    auto* data = reinterpret_cast<Mutable*>(static_cast<std::byte*>(exported.data) + exported.byte_offset);
    tensor = access == Access::write ? Tensor(data, extents, strides)
                                     : Tensor(static_cast<Element*>(data), extents, strides);
  }

  const char* name_;
  const Array* array_;
  Access access_;
};

}  // namespace winnow::python
