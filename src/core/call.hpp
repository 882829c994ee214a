#pragma once

#include <winnow/context.hpp>
#include <winnow/device_guard.hpp>
#include <winnow/tensor.hpp>

#include <functional>
#include <span>
#include <vector>

#include "core/arena.hpp"
#include "core/conversion.hpp"
#include "core/resources.hpp"
#include "core/strided.hpp"
#include "core/tensor_checks.hpp"

namespace winnow::detail {

/// Returns whether a call runs on its op's sm90 kernel. `unsupported_reason` is the first requirement of that kernel
/// that the call violates, or nullptr.
inline bool selects_sm90(const Checks& checks, Path path, const char* unsupported_reason) {
  checks.in_range("path", static_cast<int>(path), 0, static_cast<int>(Path::hopper));
  if (unsupported_reason == nullptr) return path != Path::portable;
  checks.require(path != Path::hopper, "path is hopper, which needs {}", unsupported_reason);
  return false;
}

/// Selects a call that only sizes its workspace, and neither allocates nor launches.
struct PlanOnly {};

/// One call of an op. An entry point makes one, checks and converts its arguments with it, asks for its workspace,
/// calls `start` and launches.
template <class Exec>
class Call : public TensorChecks {
 public:
  /// Throws a fault that an earlier kernel has made visible. `op` is a string literal.
  Call(Context<Exec>& ctx, const char* op, bool enable_pdl = true);
  Call(Context<Exec>& ctx, const char* op, PlanOnly /*tag*/) : Call(ctx, op) { is_plan_ = true; }

  [[nodiscard]] const Exec& exec() const { return resources_.exec(); }
  [[nodiscard]] const Device& device() const { return resources_.device(); }
  [[nodiscard]] Resources<Exec>& resources() const { return resources_; }
  [[nodiscard]] bool is_capturing() const { return graph_references_ != nullptr; }
  [[nodiscard]] bool dependent_launch() const { return enable_pdl_ && device().dependent_launch; }

  /// Returns an integer tensor as `T`, which is int32 or uint32: in place, or converted if it holds int64.
  template <class T = std::int32_t, class Space, int Rank, class... Elements>
  Strided<const T, Rank> as_int32(const BasicTensor<Space, Rank, Elements...>& tensor,
                                  const OverflowPolicy& overflow = {}) const {
    if (!tensor || tensor.element_bytes() != sizeof(std::int64_t)) return strided<const T>(tensor);
    return from_bytes<const T, Rank>(convert(ConversionKind::int64_to_int32, get_layout(tensor), overflow));
  }

  /// Returns a floating-point tensor as float: in place, or converted.
  template <int Rank>
  Strided<const float, Rank> as_float(const FloatTensor<Exec, Rank>& tensor) const {
    if (!tensor || tensor.template holds<float>()) return strided<const float>(tensor);
    const auto kind =
        tensor.template holds<float16>() ? ConversionKind::float16_to_float : ConversionKind::bfloat16_to_float;
    return from_bytes<const float, Rank>(convert(kind, get_layout(tensor)));
  }

  /// Returns a copy of a float tensor.
  template <int Rank>
  Strided<const float, Rank> copy_input(const Tensor<Exec, Rank, const float>& tensor) const {
    return from_bytes<const float, Rank>(convert(ConversionKind::copy, get_layout(tensor)));
  }

  /// Returns the array in the workspace that `start` converts `source` into. Axes with stride 0 stay broadcast, apart
  /// from the last.
  Strided<std::uint8_t, MemoryLayout::max_rank> convert(ConversionKind kind, MemoryLayout source,
                                                        const OverflowPolicy& overflow = {}) const;

  /// Returns workspace for what `start` computes. A plan gets a pointer that it must not dereference.
  [[nodiscard]] std::byte* allocate_input(std::size_t bytes) const;
  /// The workspace that `allocate_input` has taken, which a plan adds to its own.
  [[nodiscard]] std::size_t input_bytes() const { return input_bytes_; }

  /// Has `start` call `launch_kernel` after the conversions.
  void add_prologue(std::function<void(const FaultSink&)> launch_kernel) const {
    prologues_.push_back(std::move(launch_kernel));
  }

  /// Returns the workspace after the converted inputs. It grows if need be, so ask before the first launch.
  [[nodiscard]] Arena workspace(std::size_t bytes) const {
    return Arena(resources_.workspace(op(), input_bytes_ + bytes) + input_bytes_);
  }

  /// Ends the checks, and queues the clearing of `status [rows]`, the conversions and the prologues. Returns where the
  /// call's kernels report faults. Call it after everything else that can throw.
  FaultSink start(const Status<Exec>& status = {}, std::int64_t rows = 0) const;

  /// Throws if the device cannot run `grid`. Returns false if `grid` is empty.
  [[nodiscard]] bool validate_grid(const Grid& grid) const;

 private:
  template <class T, int Rank>
  static Strided<T, Rank> from_bytes(const Strided<std::uint8_t, MemoryLayout::max_rank>& bytes) {
    Strided<T, Rank> result{reinterpret_cast<T*>(bytes.data)};
    for (int axis = 0; axis < Rank; ++axis) result.stride[axis] = bytes.stride[axis] / std::int64_t{sizeof(T)};
    return result;
  }

  Resources<Exec>& resources_;
  std::unique_lock<CallMutex> lock_;
  DeviceGuard device_guard_;
  FaultSink sink_;
  bool enable_pdl_;
  bool is_plan_ = false;
  std::unique_ptr<GraphReferences> graph_references_;
  mutable std::size_t input_bytes_ = 0;
  mutable std::vector<Conversion> conversions_;
  mutable std::vector<std::function<void(const FaultSink&)>> prologues_;
};

template <class Exec>
void launch_conversions(const Call<Exec>& call, std::span<const Conversion> conversions, const FaultSink& faults);

}  // namespace winnow::detail
