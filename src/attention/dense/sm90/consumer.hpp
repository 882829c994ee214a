// The two consumer warpgroups, with 64 rows of a block each. A tile's softmax overlaps the previous tile's P V, and
// both GEMMs of the other warpgroup.
#pragma once

#include "attention/dense/sm90/accumulator.hpp"
#include "attention/dense/sm90/key_bit_mask.hpp"
#include "attention/dense/sm90/masker.hpp"

namespace winnow::detail::sm90::masked {

template <class T, class Scratch, class Team>
class Consumer {
  using Scores = typename Masker<Scratch>::Scores;

 public:
  WINNOW_DEVICE Consumer(const Team& team, const Params& params, Scratch& shared, int warp)
      : team_(team),
        params_(params),
        shared_(shared),
        warp_(warp),
        ping_pong_(warp / 4),
        masker_(params, shared, warp, team.lane()) {}

  /// One loop serves every kind of tile, so that it stays in the instruction cache.
  WINNOW_DEVICE void run() {
    for (;; ++tile_index_) {
      const int flags = advance_tile();
      Scores scores;
      if (has_key_bits()) key_bit_mask_.load_next_tile(params_.attention.key_bits);
      issue_gemms(scores);
      accumulates_ = (flags & WorkItem::first) == 0;
      if (flags != 0) {
        if ((flags & WorkItem::last) != 0)
          shared_.query_pipeline.consumer_release_if(params_.get_query_state(block_index_++), is_leader());
        masker_.apply(scores, shared_.get_item(item_index_ - 1), flags);
        if (!accumulates_) {
          if (tile_index_ > 0) finish_block(shared_.get_item(item_index_ - 2));
          if ((flags & WorkItem::end) != 0) break;
          softmax_ = {};
        }
      }

      if constexpr (Scratch::is_expanded) {
        if (has_key_bits()) key_bit_mask_.apply(scores);
      }

      typename Scores::Weights weights;
      const auto rescale = softmax_.template compute_weights<T>(team_, scores, weights, params_.unit);
      output_.wait();
      release(shared_.value_pipeline);
      copy_weights(weights);
      if (rescale.is_needed) output_.for_each_block([&](auto& block, int /*first_column*/) { rescale.apply(block); });
    }
    output_.wait();
    wait_for_store_reads();
    ping_pong_.finish();
  }

 private:
  WINNOW_DEVICE bool is_leader() const { return team_.lane() == 0; }
  WINNOW_DEVICE bool has_key_bits() const { return Scratch::is_expanded && params_.attention.key_bits; }

  /// Returns the next tile's flags. The previous work item is not released yet, since its block may still have to be
  /// stored.
  WINNOW_DEVICE int advance_tile() {
    int flags = static_cast<int>(params_.default_strategy);
    if (--remaining_tiles_ < 0) {
      shared_.item_pipeline.consumer_release_if(item_index_ - 2, item_index_ >= 2);
      const WorkItem& item = shared_.wait_for_item(item_index_++);
      flags = make_warp_uniform(item.flags);
      remaining_tiles_ = make_warp_uniform(item.extra_tiles);
      last_flag_ = flags & WorkItem::last;
      if (has_key_bits()) key_bit_mask_.start_item(params_.attention.key_bits, item, warp_, team_.lane());
      if ((flags & (WorkItem::first | WorkItem::end)) == WorkItem::first)
        shared_.query_pipeline.consumer_wait(params_.get_query_state(block_index_));
    }
    return (flags & ~WorkItem::last) | (remaining_tiles_ == 0 ? last_flag_ : 0);
  }

  /// Returns with this tile's scores, while the previous tile's P V is in flight. Both GEMMs are also issued for a
  /// team's first tile, which has no previous one, and for its end marker; those results are unused.
  WINNOW_DEVICE void issue_gemms(Scores& scores) {
    auto* queries = shared_.get_queries(params_.get_query_state(block_index_).stage);
    const TileDescriptor<block_rows> rows(reinterpret_cast<decltype(queries)>(queries->at(warp_ / 4 * group_rows, 0)));
    const TileDescriptor<Scratch::tile_keys> keys(shared_.keys[tile_index_ % Scratch::stages]);
    shared_.key_pipeline.consumer_wait(tile_index_);
    ping_pong_.wait();
    wgmma_fence();
    wgmma<T, false>(scores, rows.at_k_block(0), keys.at_k_block(0));
#pragma unroll
    for (int d = 1; d < Scratch::width / 16; ++d) wgmma<T>(scores, rows.at_k_block(d), keys.at_k_block(d));
    wgmma_commit();

    shared_.value_pipeline.consumer_wait(tile_index_);
    output_.issue_pv_gemm(weights_, shared_.values[tile_index_ % Scratch::stages], accumulates_);
    ping_pong_.signal();
    wgmma_wait<1>();
    scores.fence_operands();
    release(shared_.key_pipeline);
  }

  WINNOW_DEVICE void release(Pipeline<Scratch::stages>& pipeline) const {
    if (team_.lane() < params_.cluster) pipeline.consumer_release_remote(tile_index_, team_.lane());
  }

  /// ptxas would fold plain copies into the conversions, which run while a wgmma still reads `weights_`, and would then
  /// serialize every wgmma.
  WINNOW_DEVICE void copy_weights(const typename Scores::Weights& weights) {
#pragma unroll
    for (int i = 0; i < Scores::columns / 4; ++i) {
      asm volatile("xor.b32 %0, %1, %2;"
                   : "+r"(weights_.steps[i / 4].matrix[i % 4])
                   : "r"(weights.steps[i / 4].matrix[i % 4]), "r"(params_.zero)
                   : "memory");
    }
  }

  WINNOW_DEVICE void finish_block(const WorkItem& item) {
    const auto rows = masker_.get_rows(item);
    const Floats<2> inverse_sums = rows.finish_softmax(softmax_);
    TileOrigin origin = get_query_origin(item.block);
    origin.token += params_.blocking.get_row(16 * warp_).token;
    origin.head += params_.blocking.get_row(16 * warp_).head;
    const bool uses_tma = make_warp_uniform(params_.stores_by_tma & rows.has_row(15));
    output_.wait();
    if (params_.attention.retry != nullptr) {
      output_.for_each_block(
          [&](auto& block, int /*first_column*/) { rows.get_block_rows().check_finite(block, inverse_sums); });
    }
    const auto store = [&]<class Element>(Element /*type*/) {
      output_.for_each_block([&](auto& block, int first) {
        rows.template store<Element>(block, first, params_.attention.value_width, inverse_sums);
      });
    };
    if (uses_tma)
      return output_.store_by_tma(params_.output, origin, inverse_sums, shared_.output_staging[warp_], team_.lane());
    params_.attention.output.values.is_float ? store(float{}) : store(T{});
  }

  const Team& team_;
  const Params& params_;
  Scratch& shared_;
  int warp_;
  PingPongBarrier ping_pong_;
  Masker<Scratch> masker_;
  KeyBitMask key_bit_mask_;
  unsigned tile_index_ = 0;
  unsigned item_index_ = 0;   // Work items started.
  unsigned block_index_ = 0;  // Blocks whose scores are complete.
  int remaining_tiles_ = 0;   // Of the current work item.
  int last_flag_ = 0;         // The current work item's `last` flag.
  bool accumulates_ = false;  // The weights belong to the block that `output_` holds.
  TileSoftmax<Scores::thread_rows> softmax_;
  typename Scores::Weights weights_{};
  OutputAccumulator<T, Scratch::value_width> output_;
};

}  // namespace winnow::detail::sm90::masked
