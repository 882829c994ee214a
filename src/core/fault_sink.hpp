#pragma once

#include <winnow/error.hpp>

#include <Kokkos_Core.hpp>

#include <cstdint>

#include "core/strided.hpp"

namespace winnow::detail {

/// A fault in one word, 0 for none. Among the faults of one call, a smaller word has a lower row.
struct FaultRecord {
  std::uint64_t word;  // From the top: 16 bits of call number, 8 of op, 32 of row, 8 of inverted cause.

  static FaultRecord for_call(std::uint16_t number, int op) {
    return {std::uint64_t{number} << 48 | static_cast<std::uint64_t>(op) << 40};
  }
  [[nodiscard]] WINNOW_INLINE FaultRecord with(std::int64_t row, Fault cause) const {
    return {word | std::uint64_t{static_cast<std::uint32_t>(row)} << 8 | (0xFFU - static_cast<unsigned>(cause))};
  }
  [[nodiscard]] WINNOW_INLINE bool shares_call_with(FaultRecord other) const { return other.word >> 40 == word >> 40; }
  [[nodiscard]] int op() const { return static_cast<std::uint8_t>(word >> 40); }
  [[nodiscard]] std::int64_t row() const { return static_cast<std::uint32_t>(word >> 8); }
  [[nodiscard]] Fault cause() const { return static_cast<Fault>(0xFF - (word & 0xFF)); }
};

/// Where a kernel reports bad data: the caller's status View if there is one, or else the context's record.
struct FaultSink {
  Strided<std::int32_t, 1> status;
  std::uint64_t* record;  // In device memory, where many threads can contend for it cheaply.
  volatile int* raised;   // In host-visible memory, where later calls poll it without waiting.
  FaultRecord call;

  /// Any thread may report. Of several causes in one row, the largest is kept.
  KOKKOS_INLINE_FUNCTION void report(std::int64_t row, Fault cause) const {
    if (status) {
      Kokkos::atomic_fetch_max(&status(row), static_cast<std::int32_t>(cause));
      return;
    }
    const FaultRecord fault = call.with(row, cause);
    // No loop, which would cost a GPU kernel its uniform registers. A record keeps its call until the host clears it.
    const FaultRecord recorded{Kokkos::atomic_compare_exchange(record, std::uint64_t{0}, fault.word)};
    if (fault.shares_call_with(recorded)) Kokkos::atomic_fetch_min(record, fault.word);
    *raised = 1;
  }
};

}  // namespace winnow::detail
