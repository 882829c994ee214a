#pragma once

#include <winnow/context.hpp>

#include <atomic>
#include <mutex>
#include <optional>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "core/backend.hpp"
#include "core/fault_sink.hpp"
#include "core/graph_references.hpp"

namespace winnow::detail {

inline constexpr int counter_count = 1 << 15;

/// Lets a kernel ask the next one to redo its work. Both members are 0 between calls.
struct RetryState {
  std::uint32_t is_requested;
  std::uint32_t finished_teams;
};

/// What a context keeps on the device between calls.
struct PersistentState {
  std::uint64_t fault;
  std::uint64_t generator[2];             // Seed, then offset.
  std::uint32_t counters[counter_count];  // Zero between kernels: the last arrival resets each.
  std::int32_t disordered_sequence;       // For `Batch`.
  RetryState retry;
};

/// A mutex that is only ever tried. Unlike `std::mutex::try_lock`, it never fails spuriously.
class CallMutex {
 public:
  bool try_lock() { return !is_locked_.exchange(true, std::memory_order_acquire); }
  void unlock() { is_locked_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> is_locked_ = false;
};

/// The implementation of a `Context`.
template <class Exec>
class Resources {
 public:
  Resources(const Exec& exec, const ContextOptions& options);
  Resources(const Resources&) = delete;
  Resources& operator=(const Resources&) = delete;
  ~Resources();

  [[nodiscard]] const Exec& exec() const { return exec_; }
  void set_exec(const Exec& exec);
  [[nodiscard]] const Device& device() const { return device_; }
  [[nodiscard]] PersistentState* state() const { return state_.data(); }

  /// Returns at least `bytes` of uninitialized workspace. Errors name `op`.
  std::byte* workspace(const char* op, std::size_t bytes);
  [[nodiscard]] std::size_t workspace_bytes() const { return workspaces_.empty() ? 0 : workspaces_.back().size(); }

  /// Throws if another thread is in a call on this context.
  [[nodiscard]] std::unique_lock<CallMutex> lock_for_call(const char* op);
  /// Adds the memory that this context's kernels use besides their arguments.
  void add_references(GraphReferences& references) const;

  /// Starts a call: throws a fault that is already visible, and returns where the new call reports its own.
  FaultSink begin(std::string_view op);
  /// Waits for queued work, then returns and clears the recorded fault.
  std::optional<Error> consume_fault();

  /// Returns true on the first call for each `kernel`.
  bool is_first_launch(const void* kernel) { return launched_.insert(kernel).second; }

 private:
  using Memory = typename Exec::memory_space;

  /// Returns false if the allocation fails.
  bool add_workspace(std::size_t bytes);

  Exec exec_;
  Device device_;
  CallMutex call_mutex_;
  Kokkos::View<PersistentState, Memory> state_;
  Kokkos::View<int, typename Backend<Exec>::HostVisibleSpace> raised_;
  std::vector<Kokkos::View<std::byte*, Memory>> workspaces_;
  std::vector<std::string_view> ops_;  // A fault record holds an index into this.
  std::uint16_t calls_ = 0;
  std::unordered_set<const void*> launched_;
};

}  // namespace winnow::detail
