// Index scores on Hopper's FP8 tensor cores, for up to 64 heads of width up to 128.
//
// A persistent, warp-specialized kernel with one team per SM and stream-K work tiles. Four producer warps fill a
// pipeline with 128 keys per stage, or one does by TMA, and the last three then run the row tasks. Two consumer
// warpgroups multiply the keys by a block's queries (`Shape`).
#pragma once

#include "launch/prefetch_parameters.hpp"
#include "primitives/uncached.hpp"
#include "selection/sm90/consumer.hpp"
#include "selection/sm90/producer.hpp"

namespace winnow::detail::sm90::scoring {

template <class Shape>
struct Kernel : Parameters {
  static constexpr int threads = 32 * (consumer_warps + producer_warps);
  static constexpr bool waits_for_primary_kernel = true;
  /// With the narrowest shape, a team of the dependent kernel can be resident beside this kernel's.
  static constexpr int teams_per_sm = Shape::columns == 64 ? 2 : 1;
  static constexpr int launch_registers = teams_per_sm == 2 ? 80 : 168;
  /// All shapes reallocate: `setmaxnreg` also tells ptxas that the warp has converged, so that the MMA descriptors stay
  /// in uniform registers.
  static constexpr int consumer_registers = teams_per_sm == 2 ? 88 : (Shape::columns == 256 ? 224 : 200);
  static constexpr int producer_registers = 3 * launch_registers - 2 * consumer_registers;
  static_assert(max_copied_offsets <= 32 * consumer_warps);

  template <class Team>
  WINNOW_DEVICE void operator()(const Team& team) const {
    auto& shared = *reinterpret_cast<Shared<Shape>*>(team.scratch());
    const int warp = make_warp_uniform(team.warp());
    // A top-k kernel reads the batch before its wait, so it must not start earlier than this kernel's wait ends.
    if (!scoring.precedes_top_k) team.trigger_dependent_launch();
    // A schedule and the first addresses take 2 us. So they are computed during the primary kernel, from a copy of the
    // batch, and again only if that kernel changes the batch. The copy's loads bypass L1, where they could become
    // stale.
    const Batch& batch = scoring.candidates.batch;
    bool is_speculative = batch.sequences < max_copied_offsets;
    const bool copies = is_speculative && team.rank() <= batch.sequences;
    const std::int32_t* offset_address = pin_global_address(batch.offsets.at(team.rank()));
    const std::int32_t* length_address =
        pin_global_address(team.rank() < batch.sequences ? batch.lengths.at(team.rank()) : offset_address);
    const int offset = copies ? load_uncached(*offset_address) : 0;
    const int length = copies ? load_uncached(*length_address) : 0;
    if (team.rank() == threads - 32) {
      shared.pipeline.init(32 * consumer_warps, uses_tma ? 1 : CpAsyncProducer<Shape>::arrivals);
      cuda::ptx::fence_mbarrier_init(cuda::ptx::sem_release, cuda::ptx::scope_cluster);
    }
    if (uses_tma && team.rank() == threads - 64) codes.prefetch_descriptor();
    prefetch_parameters(static_cast<const Parameters&>(*this), shared.unused);
    if (copies) {
      shared.offsets[team.rank()] = offset;
      shared.lengths[team.rank()] = length;
    }
    team.barrier();
    if (!is_speculative) team.wait_for_primary_kernel();

    Batch source = batch;
    Scheduler scheduler({scoring, source, Shape::block_tokens});
    ScoreBlock block{};
    bool has_work = false;
    int early_tiles = 0;
#pragma unroll 1
    for (;; is_speculative = false) {
      source.offsets = is_speculative ? decltype(source.offsets){shared.offsets, {1}} : batch.offsets;
      source.lengths = is_speculative ? decltype(source.lengths){shared.lengths, {1}} : batch.lengths;
      const bool is_ordered = has_ordered_offsets(team, scoring, source);
      scheduler.start(team);
      has_work = make_warp_uniform(scheduler.get_next_work(block) && is_ordered);
      if (uses_tma && warp > consumer_warps) {
        // With the widest shapes, which fill an SM, the prefetches would only compete with the consumers' copies.
        if (has_work && Shape::columns < 256) prefetch_inputs(block, team.rank() - 32 * (consumer_warps + 1));
        break;
      }
      // With more tiles than stages, bandwidth decides, and the early copies would only delay the producer.
      const int tiles = has_work && uses_tma && !Shape::shares_tiles ? block.end_tile - block.first_tile : 0;
      early_tiles = tiles <= stages ? min(tiles, 2) : 0;
      // A warpgroup copies its own half of the early tiles.
      const int stage = warp % 4 / 2;
      const int row = warp / 4 * tile_keys + warp % 2 * 32;
      const bool copies_keys = warp < consumer_warps && stage < early_tiles;
      const int key = (block.first_tile + stage) * stage_keys + row + team.lane();
      const std::int32_t* entry = copies_keys ? find_table_entry(block, key) : nullptr;
      const int page = entry != nullptr ? load_uncached(*entry) : -1;
      const QueryLoader queries(scoring, shared, block, team.rank());
      const KeyCopies keys(scoring.keys, page, key);

      team.wait_for_primary_kernel();
      const int current_offset = copies ? *offset_address : 0;
      const int current_length = copies ? *length_address : 0;
      const int current_page = entry != nullptr ? *entry : -1;
      if (copies_keys) keys.start(shared, stage, row, team.lane());
      if (has_work && warp < consumer_warps) queries.start_copies();
      const int difference = (current_offset ^ offset) | (current_length ^ length) | (current_page ^ page);
      const bool is_stale = is_speculative && difference != 0;
      if (!(uses_tma ? NamedBarrier<5, 32 * (consumer_warps + 1)>::any(is_stale) : team.any(is_stale))) {
        if (entry != nullptr && !scoring.keys.codes.table.is_mapped(page)) report_unmapped(scoring, block, key);
        break;
      }
      wait_for_copies();
      fence_proxy_async();
    }

    if (warp < consumer_warps) {
      set_registers<consumer_registers, launch_registers>();
      Consumer<Shape> consumer(*this, shared, warp, team.lane());
      for (bool is_first = true; make_warp_uniform(has_work); has_work = scheduler.get_next_work(block)) {
        if (!is_first) consumer.start_loading_queries(block, team.rank());
        is_first = false;
        consumer.compute_scores(block);
      }
      consumer.finish();
    } else {
      set_registers<producer_registers, launch_registers>();
      const auto run = [&](auto&& producer) {
        for (; has_work; has_work = scheduler.get_next_work(block)) producer.load_keys(block);
      };
      if (!uses_tma) run(CpAsyncProducer<Shape>(scoring, shared, warp - consumer_warps, team.lane()));
      if (warp > consumer_warps) {
        team.wait_for_primary_kernel();
        row_tasks.run<true>(team, scoring, (warp - consumer_warps - 1) * team.league_size() + team.league_rank());
      } else if (uses_tma) {
        TmaProducer<Shape> producer(*this, shared, team.lane());
        producer.skip_loads(early_tiles);
        block.first_tile += early_tiles;
        run(producer);
      }
      wait_for_copies();
    }
  }

 private:
  /// Returns the address of a key's entry in the page table, or null if it is past the block.
  WINNOW_DEVICE const std::int32_t* find_table_entry(const ScoreBlock& block, int key) const {
    const PageTable& table = scoring.keys.codes.table;
    return key < block.get_end_key(stage_keys) ? table.entries.at(block.sequence, table.page_size.quotient(key))
                                               : nullptr;
  }

  /// Prefetches a block's first queries and pages into L2. The table's entries are only hints here.
  WINNOW_DEVICE void prefetch_inputs(const ScoreBlock& block, int thread) const {
    constexpr int max_keys = 6 * stage_keys;  // 13 MB on 132 SMs.
    const IndexKeys& keys = scoring.keys;
    const PageTable& table = keys.codes.table;
    const int key = block.first_tile * stage_keys + (thread << box_shift);
    const std::int32_t* entry = thread << box_shift < max_keys ? find_table_entry(block, key) : nullptr;
    const int page = entry != nullptr ? load_uncached(*entry) : -1;
    // The first warp has the boxes of large pages, so the others take the queries.
    const int head = thread - 32;
#pragma unroll 1
    for (int row = block.row; head >= 0 && head < scoring.heads && row < block.row + block.tokens; ++row) {
      prefetch(scoring.q.at(row, 0, head));
      prefetch(scoring.q.at(row, 0, head) + keys.width - 1);
      prefetch(scoring.weights.at(row, 0, head));
    }
    if (!table.is_mapped(page) || keys.codes.storage.stride[1] != keys.width) return;
    prefetch_bulk(keys.codes.storage.at(page, keys.get_slot(key)), keys.width << box_shift);
    prefetch_bulk(keys.scales.at(page, keys.get_slot(key)), sizeof(float) << box_shift);
  }
};

}  // namespace winnow::detail::sm90::scoring
