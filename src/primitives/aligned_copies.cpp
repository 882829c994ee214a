#include "primitives/aligned_copies.hpp"

#include "core/divisor.hpp"
#include "launch/launch.hpp"
#include "primitives/collectives.hpp"

namespace winnow::detail {

/// A warp copies `warp_rows` rows. Its lanes copy adjacent units, so that their narrow accesses coalesce.
template <class Unit>
struct RowCopyKernel {
  static constexpr int threads = 256;

  Strided<std::uint8_t, 4> from;
  Strided<std::uint8_t, 4> to;
  Divisor middle;
  Divisor inner;
  int rows;
  int units;  // Of a row.
  int warp_rows;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    const int first = (team.league_rank() * Team::warps + team.warp()) * warp_rows;
    for (int row = first; row < min(first + warp_rows, rows); ++row) {
      const int outer = inner.quotient(row);
      const auto start = [&](const Strided<std::uint8_t, 4>& bytes) {
        return reinterpret_cast<Unit*>(bytes.at(middle.quotient(outer), middle.remainder(outer), inner.remainder(row)));
      };
      const Unit* source = start(from);
      Unit* target = start(to);
      for_each_loaded<6, Team::warp_size>(
          team.lane(), units, [&](int i) { return source[i]; }, [&](int i, Unit unit) { target[i] = unit; });
    }
  }
};

template <class Exec>
void launch_row_copy(const Call<Exec>& call, const RowCopy& copy) {
  const auto rows = static_cast<int>(copy.shape[0] * copy.shape[1] * copy.shape[2]);
  if (rows == 0) return;
  const auto launch_as = [&]<class Unit>(Unit /*type*/) {
    using Kernel = RowCopyKernel<Unit>;
    const int warp_rows = clamp(rows / (64 * call.device().sm_count), 1, 4);
    launch(
        call, "winnow::realign", {ceil_div(rows, Kernel::threads / 32 * warp_rows)},
        Kernel{copy.from, copy.to, Divisor(static_cast<int>(copy.shape[1])), Divisor(static_cast<int>(copy.shape[2])),
               rows, static_cast<int>(copy.shape[3] * copy.element_bytes / sizeof(Unit)), warp_rows});
  };
  if (copy.element_bytes == 1) return launch_as(std::uint8_t{});
  launch_as(std::uint16_t{});
}

WINNOW_INSTANTIATE_SIMT(launch_row_copy)

}  // namespace winnow::detail
