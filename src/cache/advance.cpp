#include <winnow/batch.hpp>

#include "cache/batch.hpp"
#include "launch/launch.hpp"
#include "primitives/collectives.hpp"

namespace winnow {
namespace detail {

/// A thread adds one sequence's token count to its length. `Length` is the type of the caller's array.
template <class Length>
struct AdvanceKernel {
  static constexpr int threads = 128;

  Batch batch;
  Strided<Length, 1> lengths;
  FaultSink faults;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    const int start = team.league_rank() * threads;
    if constexpr (!Team::is_simt) {
      if (try_vectorized(start, start + min(threads, batch.sequences - start))) return;
    }
    for_each_strided(team, min(threads, batch.sequences - start), [&](int i) {
      const int sequence = start + i;
      const int first = batch.offsets(sequence);
      const int last = batch.offsets(sequence + 1);
      const int length = batch.lengths(sequence);
      Length& output = lengths(sequence);
      const Fault fault = batch.get_fault(first, last, length);
      if (fault == Fault::none) [[likely]] {
        output = length + (last - first);
      } else {
        faults.report(sequence, fault);
      }
    });
  }

 private:
  /// Advances a range of sequences with loops that have no branch. Returns false, and does nothing, if one is a fault.
  [[nodiscard]] WINNOW_INLINE bool try_vectorized(int start, int end) const {
    int faults_seen = 0;
    for (int i = start; i < end; ++i) {
      faults_seen |= static_cast<int>(batch.get_fault(batch.offsets(i), batch.offsets(i + 1), batch.lengths(i)));
    }
    if (faults_seen != 0) return false;
    for (int i = start; i < end; ++i) lengths(i) += batch.offsets(i + 1) - batch.offsets(i);
    return true;
  }
};

}  // namespace detail

template <class Exec>
void advance(Context<Exec>& ctx, const RaggedBatch<Exec>& batch, const AdvanceOptions<Exec>& options) {
  const detail::Call call(ctx, "advance", options.enable_pdl);
  const detail::Batch validated = detail::make_batch(call, batch, detail::int32_max);
  call.writable("batch.cache_lengths", batch.cache_lengths);
  const detail::FaultSink faults = call.start(options.status, validated.sequences);
  const auto launch_as = [&]<class Length>(Length /*type*/) {
    using Kernel = detail::AdvanceKernel<Length>;
    detail::launch(call, "winnow::advance", {detail::ceil_div(validated.sequences, Kernel::threads)},
                   Kernel{validated, detail::strided<Length>(batch.cache_lengths), faults});
  };
  batch.cache_lengths.element_bytes() == sizeof(std::int64_t) ? launch_as(std::int64_t{}) : launch_as(std::int32_t{});
}

WINNOW_INSTANTIATE(advance)

}  // namespace winnow
