#include "core/resources.hpp"

#include <winnow/device_guard.hpp>

#include <algorithm>
#include <iostream>
#include <limits>
#include <memory>
#include <utility>

#include "core/checks.hpp"

namespace winnow::detail {
namespace {

template <class T, class Space = Kokkos::HostSpace>
auto make_view(T* value) {
  return Kokkos::View<T, Space, Kokkos::MemoryUnmanaged>(value);
}

}  // namespace

template <class Exec>
Resources<Exec>::Resources(const Exec& exec, const ContextOptions& options)
    : exec_(exec), device_(describe_device(exec)) {
  const DeviceGuard guard(exec_);
  if constexpr (is_cuda<Exec>) release_destroyed_graphs();
  state_ = decltype(state_)(Kokkos::view_alloc(exec_, Kokkos::WithoutInitializing, "winnow::state"));
  raised_ = decltype(raised_)(Kokkos::view_alloc(Kokkos::WithoutInitializing, "winnow::fault_raised"));
  const auto initial = std::make_unique<PersistentState>();
  initial->generator[0] = options.seed;
  Kokkos::deep_copy(exec_, state_, make_view(initial.get()));
  exec_.fence();
  raised_() = 0;
}

template <class Exec>
Resources<Exec>::~Resources() {
  const DeviceGuard guard(exec_);
  try {
    if (const auto fault = consume_fault()) std::cerr << fault->what() << " (its context ended without a check)\n";
  } catch (const std::exception& error) {
    std::cerr << "winnow::Context: " << error.what() << '\n';
  }
  // Kokkos selects a device to free memory and to destroy an instance, so both happen within the guard.
  if constexpr (is_cuda<Exec>) release_destroyed_graphs();
  workspaces_.clear();
  state_ = {};
  raised_ = {};
  [[maybe_unused]] const Exec last_reference = std::exchange(exec_, Exec{});
}

template <class Exec>
std::unique_lock<CallMutex> Resources<Exec>::lock_for_call(const char* op) {
  std::unique_lock lock(call_mutex_, std::try_to_lock);
  Checks(op).require(lock.owns_lock(), "another thread is using this context, expected a context for each thread");
  return lock;
}

template <class Exec>
void Resources<Exec>::add_references(GraphReferences& references) const {
  references.retain(Owner(state_));
  references.retain(Owner(raised_));
  if (!workspaces_.empty()) references.retain(Owner(workspaces_.back()));
}

template <class Exec>
void Resources<Exec>::set_exec(const Exec& exec) {
  const DeviceGuard guard(exec_);
  Backend<Exec>::order_instances(exec_, exec);
  exec_ = exec;
}

template <class Exec>
std::byte* Resources<Exec>::workspace(const char* op, std::size_t bytes) {
  if (bytes > workspace_bytes()) {
    Checks(op).require(!Backend<Exec>::capturing(exec_),
                       "the workspace must grow from {} to {} bytes during graph capture; call reserve first",
                       workspace_bytes(), bytes);
    // Doubling bounds the memory that the outgrown workspaces keep, but must not fail a request that fits.
    const bool grown = (bytes < 2 * workspace_bytes() && add_workspace(2 * workspace_bytes())) || add_workspace(bytes);
    Checks(op).require(grown, "cannot allocate a workspace of {} bytes", bytes);
  }
  return workspaces_.empty() ? nullptr : workspaces_.back().data();
}

template <class Exec>
bool Resources<Exec>::add_workspace(std::size_t bytes) {
  // Kokkos adds a header to the size without checking for overflow, and aborts on the largest.
  if (bytes > std::numeric_limits<std::size_t>::max() / 2) return false;
  const DeviceGuard guard(exec_);
  try {
    workspaces_.emplace_back(Kokkos::view_alloc(exec_, Kokkos::WithoutInitializing, "winnow::workspace"), bytes);
  } catch (const std::exception&) {
    return false;
  }
  return true;
}

template <class Exec>
FaultSink Resources<Exec>::begin(std::string_view op) {
  volatile int* raised = raised_.data();
  if (*raised != 0 && !Backend<Exec>::capturing(exec_)) {
    if (const auto fault = consume_fault()) throw Error(*fault);
  }
  auto op_entry = std::find(ops_.begin(), ops_.end(), op);
  if (op_entry == ops_.end()) op_entry = ops_.insert(op_entry, op);
  return {{}, &state()->fault, raised, FaultRecord::for_call(++calls_, static_cast<int>(op_entry - ops_.begin()))};
}

template <class Exec>
std::optional<Error> Resources<Exec>::consume_fault() {
  exec_.fence();
  if (raised_() == 0) return std::nullopt;
  FaultRecord record{};
  std::uint64_t cleared = 0;
  const auto recorded = make_view<std::uint64_t, Memory>(&state()->fault);
  Kokkos::deep_copy(exec_, make_view(&record.word), recorded);
  Kokkos::deep_copy(exec_, recorded, make_view(&cleared));
  exec_.fence();
  raised_() = 0;
  return Error("winnow::" + std::string(ops_[record.op()]) + ": row " + std::to_string(record.row()) + ": " +
                   describe(record.cause()),
               record.cause(), record.row());
}

WINNOW_INSTANTIATE_CLASS(Resources)

}  // namespace winnow::detail
