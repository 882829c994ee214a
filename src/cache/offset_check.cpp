// Checks the order of a large batch's offsets once, in one team, so that other kernels can bisect them.
#include "cache/batch.hpp"
#include "launch/launch.hpp"
#include "primitives/collectives.hpp"

namespace winnow::detail {

struct OffsetCheckKernel {
  static constexpr int threads = 1024;

  Batch batch;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    std::uint32_t disordered_end = 0;  // One past the last disordered sequence.
    WINNOW_UNROLL_BY(4)
    for (std::int64_t i = team.rank(); i < batch.sequences; i += Team::size) {
      const auto sequence = static_cast<int>(i);
      if (batch.is_disordered(sequence, batch.offsets(i), batch.offsets(i + 1))) disordered_end = sequence + 1;
    }
    disordered_end = Collectives(team, team.scratch()).reduce(disordered_end, Max{});
    if (team.rank() == 0) *const_cast<std::int32_t*>(batch.disordered_sequence) = static_cast<int>(disordered_end) - 1;
  }
};

template <class Exec>
void launch_offset_check(const Call<Exec>& call, const Batch& batch) {
  launch(call, "winnow::check_offsets", {1, collective_scratch_bytes}, OffsetCheckKernel{batch});
}

WINNOW_INSTANTIATE(launch_offset_check)

}  // namespace winnow::detail
