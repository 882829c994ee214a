#include <winnow/prefill_plan.hpp>

#include <algorithm>
#include <numeric>

#include "cache/region_layout.hpp"
#include "core/call.hpp"
#include "core/thread_safety.hpp"

namespace winnow {
namespace detail {

struct PrefixScan {
  using value_type = std::int64_t;

  Strided<std::uint8_t, 1> position_bytes;
  bool is_int64;
  int region_count;
  RegionLayout layout;
  std::int32_t* prefix;
  int* first_invalid;

  [[nodiscard]] KOKKOS_FUNCTION std::int64_t get_position(int row) const {
    const void* position = position_bytes.at(row);
    return is_int64 ? *static_cast<const std::int64_t*>(position) : *static_cast<const std::int32_t*>(position);
  }

  KOKKOS_FUNCTION void operator()(int row, std::int64_t& total, bool is_final) const {
    const std::int64_t position = get_position(row);
    if (static_cast<std::uint64_t>(position) > int32_max) {
      Kokkos::atomic_fetch_min(first_invalid, row);
    } else {
      total += selected_tokens(static_cast<int>(position), region_count, layout);
    }
    if (is_final) prefix[row + 1] = static_cast<std::int32_t>(total);
  }
};

/// The memory that a plan's chunks point into.
template <class Exec>
struct PlanMemory {
  template <class Space>
  using Ints = Kokkos::View<std::int32_t*, Space>;

  /// A host plan is one allocation. Freeing two of equal size makes glibc trim its heap, so each plan has page faults.
  PlanMemory(const Exec& exec, std::size_t shared, std::size_t host_only)
      : staged(Kokkos::view_alloc(Kokkos::WithoutInitializing, "winnow::prefill_plan"),
               shared + (is_simt<Exec> ? 0 : host_only)),
        device(make_uninitialized_mirror(exec, staged)),
        pageable(is_simt<Exec> ? std::make_unique_for_overwrite<std::int32_t[]>(host_only) : nullptr),
        host(is_simt<Exec> ? pageable.get() : staged.data() + shared) {}
  PlanMemory(const PlanMemory&) = delete;
  PlanMemory& operator=(const PlanMemory&) = delete;
  /// Freeing device memory waits for the work that may use it, and so comes before freeing the source of its copy.
  ~PlanMemory() {
    const DeviceGuard guard(Exec{});
    device = {};
    staged = {};
  }

  /// Given an instance, Kokkos allocates without a fence.
  static auto make_uninitialized_mirror([[maybe_unused]] const Exec& exec,
                                        const Ints<typename Backend<Exec>::HostVisibleSpace>& view) {
    if constexpr (is_simt<Exec>) {
      return Ints<typename Exec::memory_space>(Kokkos::view_alloc(exec, Kokkos::WithoutInitializing, view.label()),
                                               view.size());
    } else {
      return view;
    }
  }

  Ints<typename Backend<Exec>::HostVisibleSpace> staged;  // The prefix, then 0, 1, 2, ...
  Ints<typename Exec::memory_space> device;               // Its copy, or on the host, itself.
  std::unique_ptr<std::int32_t[]> pageable;               // For a GPU's `host`, since `staged` is pinned.
  std::int32_t* host;                                     // Each chunk's prefix from 0.
};

namespace {

int validate_row_count(const Checks& checks, const HostPositions& positions) {
  checks.in_range("the number of positions", positions.extent(0), 0, int32_max - 1);
  return static_cast<int>(positions.extent(0));
}

void write_prefix(const Checks& checks, const HostPositions& positions, int region_count, const RegionLayout& layout,
                  std::int32_t* prefix) {
  const Kokkos::DefaultHostExecutionSpace host;
  const auto rows = static_cast<int>(positions.extent(0));
  int first_invalid = rows;
  const PrefixScan scan{
      strided_bytes(positions), positions.holds<std::int64_t>(), region_count, layout, prefix, &first_invalid};
  std::int64_t total = 0;
  prefix[0] = 0;
  [[maybe_unused]] const auto lock = lock_kokkos_state<HostScratch>();
  Kokkos::parallel_scan("winnow::make_indptr", Kokkos::RangePolicy<Kokkos::DefaultHostExecutionSpace>(host, 0, rows),
                        scan, total);
  if (first_invalid < rows) {
    checks.require(false, "positions[{}] is {}, expected at least 0 and at most {}", first_invalid,
                   scan.get_position(first_invalid), int32_max);
  }
  checks.require(total <= int32_max, "the {} rows have {} tokens, which overflows int32; plan fewer rows at once", rows,
                 total);
}

}  // namespace
}  // namespace detail

Kokkos::View<std::int32_t*, Kokkos::HostSpace> make_indptr(const HostPositions& positions, int region_count,
                                                           const RegionLayout& layout) {
  const detail::Checks checks("make_indptr");
  checks.in_range("region_count", region_count, 1, detail::int32_max);
  detail::validate_region_layout(checks, layout);
  const Kokkos::View<std::int32_t*, Kokkos::HostSpace> prefix(
      Kokkos::view_alloc(Kokkos::WithoutInitializing, "winnow::indptr"),
      detail::validate_row_count(checks, positions) + 1);
  detail::write_prefix(checks, positions, region_count, layout, prefix.data());
  return prefix;
}

template <class Exec>
std::vector<PrefillChunk<Exec>> make_prefill_chunks(Context<Exec>& ctx, const HostPositions& positions, int topk,
                                                    const ChunkOptions& options) {
  const detail::Call call(ctx, "make_prefill_chunks");
  call.in_range("topk", topk, 0, detail::int32_max - 1);
  call.in_range("chunk_rows", options.chunk_rows, 1, detail::int32_max);
  detail::validate_region_layout(call, options.layout);
  call.require(!call.is_capturing(), "cannot allocate in graph capture; plan first");
  const int rows = detail::validate_row_count(call, positions);
  if (rows == 0) return {};
  const int chunk_rows = std::min(options.chunk_rows, rows);
  std::vector<PrefillChunk<Exec>> chunks(detail::ceil_div(rows, chunk_rows));

  const std::size_t prefix_size = rows + 1;
  const auto memory =
      std::make_shared<detail::PlanMemory<Exec>>(call.exec(), prefix_size + chunk_rows + 1, rows + chunks.size());
  std::int32_t* prefix = memory->staged.data();
  std::int32_t* counting = prefix + prefix_size;
  detail::write_prefix(call, positions, topk + 1, options.layout, prefix);
  std::iota(counting, counting + chunk_rows + 1, 0);
  if constexpr (detail::is_simt<Exec>) Kokkos::deep_copy(call.exec(), memory->device, memory->staged);

  std::int32_t* cu_k = memory->host;
  int first_row = 0;
  for (PrefillChunk<Exec>& chunk : chunks) {
    chunk.first_row = first_row;
    chunk.rows = std::min(chunk_rows, rows - first_row);
    cu_k[0] = 0;
    // Local copies, since `cu_k` could alias the chunk's members and the loop would then not vectorize.
    const std::int32_t* chunk_prefix = prefix + first_row;
    const int row_count = chunk.rows;
    const int first_token = chunk_prefix[0];
    int max_length = 0;
    for (int i = 1; i <= row_count; ++i) {
      cu_k[i] = chunk_prefix[i] - first_token;
      max_length = std::max(max_length, chunk_prefix[i] - chunk_prefix[i - 1]);
    }
    chunk.max_length = max_length;
    chunk.total_tokens = cu_k[chunk.rows];
    const std::size_t size = chunk.rows + 1;
    chunk.cu_q = decltype(chunk.cu_q)(counting, size);
    chunk.cu_k = decltype(chunk.cu_k)(cu_k, size);
    chunk.cu_q_device = decltype(chunk.cu_q_device)(memory->device.data() + prefix_size, size);
    chunk.cu_k_device = decltype(chunk.cu_k_device)(memory->device.data() + first_row, size);
    chunk.plan = memory;
    first_row += chunk.rows;
    cu_k += size;
  }
  return chunks;
}

WINNOW_INSTANTIATE(make_prefill_chunks)

}  // namespace winnow
