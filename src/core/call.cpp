#include "core/call.hpp"

#include <string>

namespace winnow::detail {

struct ClearStatus {
  Strided<std::int32_t, 1> status;
  KOKKOS_FUNCTION void operator()(std::int64_t row) const { status(row) = 0; }
};

template <class Exec>
Call<Exec>::Call(Context<Exec>& ctx, const char* op, bool enable_pdl)
    : TensorChecks(op),
      resources_(*ctx.resources_),
      lock_(resources_.lock_for_call(op)),
      device_guard_(exec()),
      sink_(resources_.begin(op)),
      enable_pdl_(enable_pdl) {
  if (Backend<Exec>::capturing(exec())) graph_references_ = std::make_unique<GraphReferences>();
  arguments().graph_references = graph_references_.get();
}

template <class Exec>
std::byte* Call<Exec>::allocate_input(std::size_t bytes) const {
  const std::size_t offset = input_bytes_;
  input_bytes_ += round_up(max<std::size_t>(bytes, 1), Arena::alignment);
  // If the workspace grows, earlier inputs stay valid in the previous one.
  return is_plan_ ? reinterpret_cast<std::byte*>(resources_.state())
                  : resources_.workspace(op(), input_bytes_) + offset;
}

template <class Exec>
Strided<std::uint8_t, MemoryLayout::max_rank> Call<Exec>::convert(ConversionKind kind, MemoryLayout source,
                                                                  const OverflowPolicy& overflow) const {
  Strided<std::uint8_t, MemoryLayout::max_rank> target;
  std::int64_t bytes = kind == ConversionKind::integer_to_bool ? 1 : 4;
  if (kind == ConversionKind::copy) bytes = source.element_bytes;
  for (int axis = source.rank - 1; axis >= 0; --axis) {
    const bool is_last = axis == source.rank - 1;
    if (source.strides[axis] == 0 && !is_last && overflow.fault == Fault::none) {
      source.extents[axis] = min<std::int64_t>(source.extents[axis], 1);
      continue;
    }
    target.stride[axis] = bytes;
    require(static_cast<double>(bytes) * static_cast<double>(source.extents[axis]) < 0x1p60,
            "an input is too large to convert");
    bytes = round_up(bytes * source.extents[axis], is_last ? 16 : 1);
  }
  target.data = reinterpret_cast<std::uint8_t*>(allocate_input(bytes));
  if (bytes > 0) conversions_.push_back({kind, source, target, overflow});
  return target;
}

template <class Exec>
FaultSink Call<Exec>::start(const Status<Exec>& status, std::int64_t rows) const {
  optional_shape("status", status, {rows});
  check_overlaps();
  if constexpr (is_cuda<Exec>) {
    if (graph_references_) {
      resources_.add_references(*graph_references_);
      attach_to_captured_graph(exec(), *graph_references_);
    }
  }
  FaultSink sink = sink_;
  if (status) {
    sink.status = strided(status);
    Kokkos::parallel_for(std::string("winnow::") + op() + "::clear_status", Kokkos::RangePolicy<Exec>(exec(), 0, rows),
                         ClearStatus{sink.status});
  }
  launch_conversions(*this, conversions_, sink);
  for (const auto& launch_kernel : prologues_) launch_kernel(sink);
  return sink;
}

template <class Exec>
bool Call<Exec>::validate_grid(const Grid& grid) const {
  in_range("the number of teams", grid.teams, 0, int32_max);
  require(grid.teams == 0 || grid.scratch_bytes <= device().max_scratch_bytes,
          "the kernel needs {} bytes of shared memory, and this device has {}", grid.scratch_bytes,
          device().max_scratch_bytes);
  return grid.teams > 0;
}

WINNOW_INSTANTIATE_CLASS(Call)

}  // namespace winnow::detail
