// Converts a call's inputs in one launch. A warp takes `chunk_size` consecutive elements of one row.
#include "core/conversion.hpp"

#include <algorithm>

#include "launch/launch.hpp"
#include "primitives/collectives.hpp"

namespace winnow::detail {

struct ConversionKernel {
  static constexpr int threads = 128;
  static constexpr int max_conversions = 8;
  static constexpr int chunk_size = 256;
  static constexpr int team_chunks = threads / 32;

  Conversion conversions[max_conversions];
  int team_ends[max_conversions];  // Prefix sums of the conversions' team counts.
  FaultSink faults;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    int index = 0;
    while (team.league_rank() >= team_ends[index]) ++index;
    const unsigned first_chunk = (team.league_rank() - (index > 0 ? team_ends[index - 1] : 0)) * team_chunks;
    for (int i = team.warp(); i < team_chunks; i += Team::warps)
      convert_chunk(team, conversions[index], first_chunk + i);
  }

 private:
  template <class Team>
  WINNOW_INLINE void convert_chunk(const Team& team, const Conversion& conversion, unsigned chunk) const {
    const MemoryLayout& layout = conversion.source;
    const int last_axis = layout.rank - 1;
    const auto row_chunks = static_cast<unsigned>(ceil_div(layout.extents[last_axis], chunk_size));
    const std::int64_t first = std::int64_t{chunk % row_chunks} * chunk_size;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): a layout stores its address as an integer.
    const auto* source = reinterpret_cast<const std::uint8_t*>(layout.address) + first * layout.strides[last_axis];
    std::uint8_t* target = conversion.target.data + first * conversion.target.stride[last_axis];
    std::int64_t fault_index = first;
    unsigned row = chunk / row_chunks;
    for (int axis = last_axis - 1; axis >= 0; --axis) {
      const unsigned index = row % static_cast<unsigned>(layout.extents[axis]);
      row /= static_cast<unsigned>(layout.extents[axis]);
      source += index * layout.strides[axis];
      target += index * conversion.target.stride[axis];
      if (axis == conversion.overflow.row_axis) fault_index = index;
    }
    if (row > 0) return;

    const auto count = static_cast<int>(min<std::int64_t>(layout.extents[last_axis] - first, chunk_size));
    const auto transform = [&]<class T>(T /*element*/, auto convert) {
      for_each_loaded<4, Team::warp_size>(
          team.lane(), count,
          [&](int i) { return *reinterpret_cast<const T*>(source + i * layout.strides[last_axis]); },
          [&](int i, T value) { reinterpret_cast<decltype(convert(i, value))*>(target)[i] = convert(i, value); });
    };
    const auto transform_integers = [&](auto convert) {
      if (layout.element_bytes == 1) return transform(std::uint8_t{}, convert);
      if (layout.element_bytes == 2) return transform(std::uint16_t{}, convert);
      layout.element_bytes == 4 ? transform(std::uint32_t{}, convert) : transform(std::uint64_t{}, convert);
    };
    const auto to_float = [](int /*i*/, auto value) { return static_cast<float>(value); };
    switch (conversion.kind) {
      case ConversionKind::copy:
        return transform_integers([](int /*i*/, auto value) { return value; });
      case ConversionKind::integer_to_bool:
        return transform_integers([](int /*i*/, auto value) { return value != 0; });
      case ConversionKind::bfloat16_to_float:
        return transform(bfloat16{}, to_float);
      case ConversionKind::float16_to_float:
        return transform(float16{}, to_float);
      case ConversionKind::int64_to_int32:
        return transform(std::int64_t{}, [&](int i, std::int64_t value) {
          if (value == static_cast<std::int32_t>(value)) return static_cast<std::int32_t>(value);
          report_overflow(conversion.overflow, fault_index + (conversion.overflow.row_axis == last_axis ? i : 0));
          return conversion.overflow.replacement;
        });
    }
  }

  WINNOW_INLINE void report_overflow(const OverflowPolicy& policy, std::int64_t index) const {
    WINNOW_UNROLL_BY(1)
    for (int i = 0; policy.fault != Fault::none && i < policy.rows_per_index; ++i) {
      faults.report(index * policy.rows_per_index + i, policy.fault);
    }
  }
};

template <class Exec>
void launch_conversions(const Call<Exec>& call, std::span<const Conversion> conversions, const FaultSink& faults) {
  while (!conversions.empty()) {
    ConversionKernel kernel{{}, {}, faults};
    const auto count = std::min<std::size_t>(conversions.size(), ConversionKernel::max_conversions);
    std::int64_t teams = 0;
    for (std::size_t i = 0; i < count; ++i) {
      const MemoryLayout& layout = conversions[i].source;
      std::int64_t chunks = ceil_div(layout.extents[layout.rank - 1], ConversionKernel::chunk_size);
      for (int axis = 0; axis + 1 < layout.rank; ++axis) chunks *= layout.extents[axis];
      teams += ceil_div(chunks, ConversionKernel::team_chunks);
      call.in_range("the number of rows to convert", teams * ConversionKernel::team_chunks, 0, int32_max);
      kernel.conversions[i] = conversions[i];
      kernel.team_ends[i] = static_cast<int>(teams);
    }
    launch(call, "winnow::convert_inputs", {teams}, kernel);
    conversions = conversions.subspan(count);
  }
}

WINNOW_INSTANTIATE(launch_conversions)

}  // namespace winnow::detail
