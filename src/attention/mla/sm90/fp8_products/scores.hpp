// The QK consumer: scores[head, key] = q rows^T, and the online softmax. A lane holds 16 keys of two heads.
#pragma once

#include "attention/mla/sm90/fp8_products/queries.hpp"
#include "gemm/warp_tile.hpp"

namespace winnow::detail::sm90::fp8_products {

class QkConsumer {
 public:
  /// `scale` converts the dot product of a query and stored values to a base-2 logit.
  WINNOW_DEVICE QkConsumer(Shared& shared, Progress<stages>& progress, int warp, int lane, float scale)
      : shared_(shared),
        state_(progress.rows),
        weight_index_(progress.tile_count),
        warp_(warp),
        lane_(keep_in_register(lane)),
        queries_(shared, progress.rows, warp, lane_, scale < 0) {
#pragma unroll
    for (int r = 0; r < 2; ++r) logit_factors_[r] = fmaxf(fabsf(scale) / queries_.gains[r], 0x1p-126F);
  }

  /// `finish_head(state, head)` returns the final factor of a head of the block.
  template <bool IsGrouped, class Team, class Finish>
  WINNOW_DEVICE void run(const Team& /*team*/, const std::uint8_t* /*masks*/, const Finish& finish_head) {
    static_assert(!IsGrouped);
    Tile scores;
    Tile exponents;
    Fragment weights;
    multiply(scores, [](int /*k_block*/) {});
    // The second half of a tile's exponentials overlaps the next tile's GEMM. The registers cannot hold both halves.
    for (;;) {
      const bool is_last = compute_exponents(scores, exponents);
#pragma unroll
      for (int word = 0; word < 4; ++word) compute_weights(exponents, word, weights);
      store_weights(weights, 0);
      if (is_last) break;
      multiply(scores, [&](int k_block) {
        if (k_block < 8 && k_block % 2 == 1) compute_weights(exponents, 4 + k_block / 2, weights);
        if (k_block == 10) commit_weights(weights);
      });
    }
#pragma unroll
    for (int word = 4; word < 8; ++word) compute_weights(exponents, word, weights);
    const auto finish_row = [&](int r) {
      const SoftmaxState state =
          softmax_.get_state(r, [](float value, auto combine) { return Tile::reduce_row(value, combine); });
      return finish_head(state, keep_in_register(warp_ * 16 + Tile::row_of(lane_, r)));
    };
    const float factors[2] = {finish_row(0), finish_row(1)};
    if (lane_ % 4 == 0) get_weight_header().final_factors.store(warp_, lane_, factors[0], factors[1]);
    commit_weights(weights);
  }

 private:
  using Tile = MmaWarpTile<tile_keys>;

  WINNOW_DEVICE WeightHeader& get_weight_header() const {
    return shared_.weight_headers[weight_index_ % weight_stages];
  }

  /// Calls `overlapped_work(k_block)` after issuing each MMA.
  template <class Work>
  WINNOW_DEVICE void multiply(Tile& scores, const Work& overlapped_work) {
    const TileDescriptor<64> latent(shared_.latent[state_.stage]);
    const TileDescriptor<64> rotary(&shared_.rotary[state_.stage / 2]);
    const int first_rotary_k_block = state_.stage % 2 * 2;
    shared_.row_pipeline.consumer_wait(state_);
    fence_proxy_async();
    wgmma_fence();
#pragma unroll
    for (int k_block = 0; k_block < row_k_blocks; ++k_block) {
      const std::uint64_t keys = k_block < latent_k_blocks
                                     ? latent.at_k_block(k_block)
                                     : rotary.at_k_block(first_rotary_k_block + k_block - latent_k_blocks);
      wgmma<float8_e4m3>(scores, queries_.k_blocks[k_block], keys, k_block > 0);
      if (k_block + 1 == row_k_blocks) wgmma_commit();
      overlapped_work(k_block);
    }
    wgmma_wait<0>();
    scores.fence_operands();
  }

  /// Updates the running maxima, and writes the tile's `WeightHeader`. Returns whether the tile is the last.
  WINNOW_DEVICE bool compute_exponents(Tile& scores, Tile& exponents) {
    const TileHeader header = shared_.headers[state_.stage];
    ++state_;
    const bool is_last = make_warp_uniform(header.is_last != 0);
    if (make_warp_uniform(~header.valid != 0)) mask_invalid_keys(scores, header.valid, lane_);
    float maxima[2][2] = {{-infinity, -infinity}, {-infinity, -infinity}};
    scores.for_each([&](int r, int key, float score) { maxima[r][key % 2] = fmaxf(maxima[r][key % 2], score); });
    float rescale_factors[2];
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float tile_max = Tile::reduce_row(fmaxf(maxima[r][0], maxima[r][1]), Max{});
      rescale_factors[r] = softmax_.update_max(r, tile_max * logit_factors_[r] - fp8_weight_exponent, 0);
    }
#pragma unroll
    for (int i = 0; i < Tile::size; ++i) {
      exponents[i] = fmaf(scores[i], logit_factors_[i / 2 % 2], -softmax_.get_max(i / 2 % 2));
    }
    const bool needs_rescale = make_warp_uniform(rescale_factors[0] != 1 || rescale_factors[1] != 1);
    shared_.weight_pipeline.producer_acquire(weight_index_);
    if (lane_ % 4 == 0) get_weight_header().rescale_factors.store(warp_, lane_, rescale_factors[0], rescale_factors[1]);
    if (lane_ == 0) {
      get_weight_header().flags[warp_] =
          (needs_rescale ? WeightHeader::needs_rescale : 0) | (is_last ? WeightHeader::is_last : 0);
    }
    return is_last;
  }

  /// Fills one word with a head's keys 2 i, 2 i + 1, 2 i + 8 and 2 i + 9 of 16, which P V takes in that order.
  WINNOW_DEVICE void compute_weights(Tile& exponents, int word, Fragment& weights) {
    Floats<4> values;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      values[i] = fast_exp2(exponents[word / 2 * 8 + word % 2 * 2 + i / 2 * 4 + i % 2]);
      softmax_.add_to_sum(word % 2, values[i]);
    }
    weights.matrix[word % 4] = to_pack<float8_e4m3>(values).words[0];
  }

  WINNOW_DEVICE void store_weights(const Fragment& weights, int k_block) const {
    const FragmentRows<64> rows(&shared_.weights, warp_ * 16, lane_);
    store_fragment(rows.at_k_block(k_block) ^ weight_index_ % weight_stages * tile_keys, weights);
  }

  /// Stores the second k-block.
  WINNOW_DEVICE void commit_weights(const Fragment& weights) {
    store_weights(weights, 1);
    fence_proxy_async();
    shared_.weight_pipeline.producer_commit_if(weight_index_++, true);
  }

  Shared& shared_;
  PipelineState<stages>& state_;
  unsigned& weight_index_;
  int warp_;
  unsigned lane_;
  Queries queries_;
  float logit_factors_[2];
  OnlineSoftmax<2> softmax_;
};

}  // namespace winnow::detail::sm90::fp8_products
