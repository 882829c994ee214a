// Repetition, frequency and presence penalties as a scatter update of the logits: one thread per table entry. Several
// teams share a row (segment_scheduler.hpp), and a launch applies one table.
#include <winnow/frequency.hpp>

#include "frequency/penalties.hpp"
#include "launch/launch.hpp"
#include "primitives/async_copy.hpp"
#include "primitives/atomics.hpp"
#include "primitives/pack.hpp"
#include "primitives/uncached.hpp"
#include "scheduler/segment_scheduler.hpp"

namespace winnow {
namespace detail {

/// A row's first team also searches its segment for duplicate tokens, while its loads of logits are in flight.
template <class T>
struct PenaltyKernel {
  static constexpr int threads = 256;
  static constexpr int teams_per_sm = 4;
  static constexpr bool waits_for_primary_kernel = true;
  static constexpr int depth = 4;  // The loads in flight per thread, if it has several entries.

  Strided<T, 2> logits;
  std::uint32_t vocab;
  PenaltyTables tables;
  FaultSink faults;
  SegmentScheduler scheduler;
  bool is_repetition_table;
  int bitmap_words;  // A multiple of 4.

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    const Table& table = is_repetition_table ? tables.repeated : tables.counted;
    const SegmentSlice work = scheduler.get_first_work(team.league_rank());
    if (Team::is_simt && table) prefetch_table(team, table, work.row);
    if (work.index == 0) clear_bitmap(team);
    team.wait_for_primary_kernel();
    const bool may_have_extra = table && scheduler.may_have_extra_work(team, table);
    const Segment segment = table.get_segment(work.row);
    const Penalty penalty = tables.get_penalty(work.row);
    // A long segment is left to the extra work.
    const Interval range = scheduler.is_long(segment.size) ? Interval{} : work.get_range(segment.size);
    apply(team, work.row, range, segment, penalty, [&] {
      if (work.index == 0 && segment.size > 1) check_duplicates(team, segment, work.row);
    });
    if (team.any(may_have_extra)) [[unlikely]] {
      if (const SegmentSlice slice = scheduler.get_extra_work(team, table)) {
        const Segment extra = table.get_segment(slice.row);
        apply(team, slice.row, slice.get_range(extra.size), extra, tables.get_penalty(slice.row), [] {});
      }
    }
  }

 private:
  /// The teams prefetch one entry for each of their threads, so that the misses on entries and on offsets overlap.
  template <class Team>
  WINNOW_INLINE void prefetch_table(const Team& team, const Table& table, int row) const {
    const std::int64_t entry = std::int64_t{team.league_rank()} * Team::size + team.rank();
    if (entry < table.entries && entry % 4 == 0) prefetch(table.data.at(entry));
    if (team.rank() == 0) prefetch(table.offsets.at(row));
  }

  template <class Team>
  WINNOW_INLINE void clear_bitmap(const Team& team) const {
    auto* vectors = reinterpret_cast<Pack<std::uint32_t, 4>*>(team.scratch());
    for_each_strided(team, bitmap_words / 4, [&](int i) { vectors[i] = {}; });
    team.barrier();
  }

  /// Marks the segment's tokens in the cleared bitmap, which covers 32 `bitmap_words` tokens of the vocabulary at a
  /// time.
  template <class Team>
  WINNOW_INLINE void check_duplicates(const Team& team, const Segment& segment, int row) const {
    auto* bitmap = reinterpret_cast<std::uint32_t*>(team.scratch());
    const std::uint32_t bitmap_bits = 32 * bitmap_words;
    bool has_duplicate = false;
    WINNOW_UNROLL_BY(1)
    for (std::uint32_t first = 0; first < vocab; first += bitmap_bits) {
      if (first > 0) {
        team.barrier();
        clear_bitmap(team);
      }
      segment.for_each_entry<depth>(team, [&](std::int32_t token, std::int32_t /*count*/) {
        const std::uint32_t bit = static_cast<std::uint32_t>(token) - first;
        if (bit < min(bitmap_bits, vocab - first)) has_duplicate |= team_test_and_set(bitmap, bit);
      });
    }
    if (has_duplicate) faults.report(row, Fault::duplicate_token);
  }

  template <class Team, class OverlappedWork>
  WINNOW_INLINE void apply(const Team& team, int row, Interval range, const Segment& segment, const Penalty& penalty,
                           const OverlappedWork& overlapped_work) const {
    if (team.rank() == 0 && !segment.is_valid) faults.report(row, Fault::bad_offsets);
    if (team.rank() == 0 && !penalty.is_valid()) faults.report(row, Fault::bad_setting);

    struct LoadedEntry {
      TokenCount entry;
      T logit;
    };
    const auto is_in_vocab = [&](TokenCount entry) { return static_cast<std::uint32_t>(entry.token) < vocab; };
    const auto load = [&](int i) {
      const TokenCount entry = segment.load_entry(i);
      return LoadedEntry{entry, entry.count > 0 && is_in_vocab(entry) ? load_uncached(logits(row, entry.token)) : T{}};
    };
    const int first = range.first + team.rank();
    const int end = range.first + (penalty.is_valid() ? range.count : 0);
    // A host core would wait for each logit in turn, since it branches on the sign.
    for (int i = first; !Team::is_simt && i < end; ++i) {
      if (const TokenCount entry = segment.load_entry(i); is_in_vocab(entry)) prefetch(&logits(row, entry.token));
    }
    bool has_bad_token = false;
    const auto update = [&](int /*i*/, const LoadedEntry& loaded) {
      const auto [entry, stored] = loaded;
      has_bad_token |= entry.count > 0 && entry.token >= 0 && !is_in_vocab(entry);
      if (entry.count <= 0 || !is_in_vocab(entry)) return;
      const float logit = tables.apply_entry(penalty, is_repetition_table, static_cast<float>(stored), entry.count);
      store_uncached(logits(row, entry.token), downcast<T>(logit));
    };
    const LoadedEntry first_entry = first < end ? load(first) : LoadedEntry{};
    overlapped_work();
    update(first, first_entry);
    for_each_loaded<depth, Team::size>(first + Team::size, end, load, update);
    if (has_bad_token) faults.report(row, Fault::token_out_of_range);
  }
};

}  // namespace detail

using namespace detail;

template <class Exec>
void apply_penalties(Context<Exec>& ctx, Tensor<Exec, 2, float, bfloat16, float16> logits,
                     const Penalties<Exec>& penalties, const PenaltyOptions<Exec>& options) {
  const Call call(ctx, "apply_penalties", options.enable_pdl);
  const std::int64_t rows = logits.extent(0);
  call.in_range("the batch", rows, 0, int32_max);
  call.in_range("the vocabulary of logits", logits.extent(1), 0, int32_max);
  call.shape("logits", logits, logits.extents());
  const PenaltyTables tables = validate_penalties(call, penalties, rows);
  const FaultSink faults = call.start(options.status, rows);
  const auto bitmap_words = 4 * static_cast<int>(min<std::int64_t>(ceil_div(logits.extent(1), 128), 1 << 11));
  with_float_type(logits, [&]<class T>(T /*element*/) {
    using Kernel = PenaltyKernel<T>;
    const auto apply = [&](const Table& table, bool is_repetition_table) {
      // A thread for each entry of an average segment.
      const std::int64_t required = ceil_div(std::int64_t{table.entries}, Kernel::threads * max<std::int64_t>(rows, 1));
      const int teams = is_simt<Exec> ? static_cast<int>(clamp<std::int64_t>(required, 1, 64)) : 1;
      const int max_size = teams * Kernel::threads * Kernel::depth;
      const bool balances = is_simt<Exec> && rows > 1 && static_cast<int>(table.entries) > max_size;
      const SegmentScheduler scheduler(static_cast<int>(rows), teams, balances ? max_size : int32_max, Kernel::threads);
      launch(call, "winnow::apply_penalties", {scheduler.get_team_count(), bitmap_words * sizeof(std::uint32_t)},
             Kernel{strided<T>(logits), static_cast<std::uint32_t>(logits.extent(1)), tables, faults, scheduler,
                    is_repetition_table, bitmap_words});
    };
    if (tables.repeated) apply(tables.repeated, true);
    if (tables.counted || !tables.repeated) apply(tables.counted, false);
  });
}

WINNOW_INSTANTIATE(apply_penalties)

}  // namespace winnow
