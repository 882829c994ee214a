// Host planning for `gather_prefill_kv`: where each query row's tokens go in the compact output.
#pragma once

#include <winnow/context.hpp>
#include <winnow/region_layout.hpp>
#include <winnow/tensor.hpp>

#include <cstdint>
#include <memory>
#include <vector>

namespace winnow {

/// The query rows' positions, as a `std::vector` or a host View.
struct HostPositions : BasicIndexTensor<Kokkos::HostSpace, 1> {
  using BasicTensor::BasicTensor;
  // NOLINTBEGIN(google-explicit-constructor)
  HostPositions(const BasicTensor& tensor) : BasicTensor(tensor) {}
  template <class Integer>
  HostPositions(const std::vector<Integer>& positions)
      : BasicTensor(positions.data(), {static_cast<std::int64_t>(positions.size())}, {1}) {}
  // NOLINTEND(google-explicit-constructor)
};

/// The prefix sums of L, from 0: one more than there are positions. Throws for a position outside 0 to 2^31 - 1, for
/// `region_count` < 1 and for a total past int32.
Kokkos::View<std::int32_t*, Kokkos::HostSpace> make_indptr(const HostPositions& positions, int region_count,
                                                           const RegionLayout& layout = {});

/// A range of n query rows. Its Views stay valid for as long as the chunk, or a copy of it, lives, or a graph that
/// captured its gather.
template <class Exec = Kokkos::DefaultExecutionSpace>
struct PrefillChunk {
  template <class Memory>
  using Offsets = Kokkos::View<const std::int32_t*, Memory, Kokkos::MemoryUnmanaged>;

  int first_row = 0;
  int rows = 0;                                        ///< n
  int total_tokens = 0;                                ///< The sum of its rows' L.
  int max_length = 0;                                  ///< The largest L.
  Offsets<Kokkos::HostSpace> cu_q{};                   ///< 0, 1, ..., n
  Offsets<Kokkos::HostSpace> cu_k{};                   ///< [n + 1] prefix sums of L, from 0.
  Offsets<typename Exec::memory_space> cu_q_device{};  ///< As `cu_q`.
  Offsets<typename Exec::memory_space> cu_k_device{};  ///< A slice of the whole batch's prefix, so not from 0.
  std::shared_ptr<const void> plan{};                  ///< The last chunk to let go of it waits for queued work.
};

struct ChunkOptions {
  int chunk_rows = 32;
  RegionLayout layout{};
};

/// Cuts the rows into chunks, for region rows of `topk` + 1 columns. It queues one copy to the device on the context's
/// instance, and does not wait. The chunks serve every layer. It throws as `make_indptr` does, and in graph capture.
template <class Exec>
std::vector<PrefillChunk<Exec>> make_prefill_chunks(Context<Exec>& ctx, const HostPositions& positions, int topk,
                                                    const ChunkOptions& options = {});

}  // namespace winnow
