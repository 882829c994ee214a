#pragma once

#include "attention/common/tile_softmax.hpp"
#include "attention/mla/sm90/shared_operand/shared.hpp"

namespace winnow::detail::sm90::shared_operand {

/// scores[head, key] = q rows^T, and the online softmax. A lane holds 16 keys of two heads.
class QkConsumer {
 public:
  WINNOW_DEVICE QkConsumer(Shared& shared, Progress<stages>& progress, int warp, int lane, float scale)
      : shared_(shared),
        state_(progress.rows),
        weight_index_(progress.tile_count),
        warp_(warp),
        lane_(lane),
        row_offset_(keep_in_register(Block::offset_of(warp * 16 + lane % 16, lane / 16))),
        scale_(fmaxf(fabsf(scale), 0x1p-126F)) {
    load_queries(scale < 0 ? 0x80008000 : 0);
  }

  /// `finish_head(state, head)` returns the inverse sum of a head of the block.
  /// With `IsGrouped`, the token is a group, and `masks` has the mask of each of its keys.
  template <bool IsGrouped, class Team, class Finish>
  WINNOW_DEVICE void run(const Team& team, const std::uint8_t* masks, const Finish& finish_head) {
    Tile::Weights weights{};
    Floats<2> rescale_factors{};
    // The warps' work between two GEMMs is on the critical path, so all but the softmax happens during one.
    for (bool has_weights = false, done = false; !done; has_weights = true, ++state_) {
      Mbarrier& loaded = shared_.loaded[state_.stage];
      if (make_warp_uniform(!loaded.has_completed(state_.phase))) {
        if (has_weights) {  // Otherwise their P V would wait for these rows.
          store_weights(weights, rescale_factors, false);
          shared_.weight_pipeline.producer_commit_if(0, true);
          has_weights = false;
        }
        loaded.wait(state_.phase);
      }
      fence_proxy_async();
      Tile scores;
      issue_gemm(scores);
      if (has_weights) store_weights(weights, rescale_factors, false);
      const auto lane_masks = load_pack<std::uint8_t, 16, true>(masks + lane_ % 4 * 16, IsGrouped ? 16 : 0);
      masks += IsGrouped ? tile_keys : 0;
      const TileHeader& header = shared_.headers[state_.stage];
      done = make_warp_uniform(header.is_last != 0);
      const bool has_invalid_keys = !IsGrouped && make_warp_uniform(~header.valid != 0);
      // The previous tile's P V starts as this GEMM ends, and occupies the tensor cores during this tile's softmax.
      wgmma_wait<1>();
      shared_.weight_pipeline.producer_commit_if(0, has_weights);
      wgmma_wait<0>();
      scores.fence_operands();
      if (has_invalid_keys) mask_invalid_keys(scores, header.valid, lane_);
      if constexpr (IsGrouped) apply_group_masks(scores, lane_masks);
      rescale_factors = softmax_.compute_weights<bfloat16>(team, scores, weights, {scale_, infinity}).factors;
    }
    store_weights(weights, rescale_factors, true);
    const auto get_inverse_sum = [&](int i) {
      return finish_head(softmax_.get_state<Tile>(i), keep_in_register(warp_ * 16 + Tile::row_of(lane_, i)));
    };
    const float2 inverse_sums{get_inverse_sum(0), get_inverse_sum(1)};
    if (lane_ % 4 == 0) get_factors().inverse_sums = inverse_sums;
    shared_.weight_pipeline.producer_commit_if(0, true);
  }

 private:
  using Tile = MmaWarpTile<tile_keys>;
  static constexpr int register_k_blocks = 4 * (latent_blocks - 1) - 1;

  /// The scale's sign moves to the queries, so that the largest score gives the largest logit.
  WINNOW_DEVICE void load_queries(std::uint32_t signs) {
    const auto with_signs = [=](Fragment fragment) {
#pragma unroll
      for (std::uint32_t& pair : fragment.matrix) pair ^= signs;
      return fragment;
    };
    shared_.loaded[state_.stage].wait(state_.phase);
    Block* latent = shared_.latent[state_.stage];
    const auto load_latent = [&](int k_block) {
      return with_signs(load_fragment(get_address(latent[k_block / 4], k_block % 4)));
    };
#pragma unroll
    for (int k_block = 0; k_block < 4; ++k_block) {
      store_fragment(get_address(shared_.q_rotary, k_block),
                     with_signs(load_fragment(get_address(shared_.rotary, k_block))));
      store_fragment(get_address(shared_.q_last_block, k_block), load_latent(register_k_blocks + 1 + k_block));
    }
    store_fragment(get_shared_address(shared_.q_odd_k_block.at(warp_ * 16 + lane_ % 16, lane_ / 16)),
                   load_latent(register_k_blocks));
#pragma unroll
    for (int k_block = 0; k_block < register_k_blocks; ++k_block) q_[k_block] = load_latent(k_block);
    fence_proxy_async();
    ScoreBarrier::sync();
    shared_.rotary_used.arrive();
    shared_.used[state_.stage][warp_].arrive();
    ++state_;
  }

  /// This lane's address for the warp's 16 heads and 16 columns of a block.
  WINNOW_DEVICE std::uint32_t get_address(Block& block, int k_block) const {
    return get_shared_address(&block) + (row_offset_ ^ 32 * k_block);
  }

  WINNOW_DEVICE Factors& get_factors() const { return shared_.factors[warp_ * 8 + lane_ / 4]; }

  WINNOW_DEVICE void store_weights(const Tile::Weights& weights, const Floats<2>& rescale_factors, bool is_last) {
    shared_.weight_pipeline.producer_acquire(weight_index_++);
#pragma unroll
    for (int k_block = 0; k_block < tile_keys / 16; ++k_block)
      store_fragment(get_address(shared_.weights, k_block), weights.steps[k_block]);
    get_factors().rescale_factors = {rescale_factors[0], rescale_factors[1]};
    if (warp_ == 0) shared_.weights_are_last = is_last ? 1 : 0;
    fence_proxy_async();
  }

  /// Leaves two commit groups in flight, of which the second has the last six k-blocks.
  WINNOW_DEVICE void issue_gemm(Tile& scores) const {
    constexpr int signal_k_block = register_k_blocks - 6;
    const TileDescriptor<64> q_rotary(&shared_.q_rotary);
    const TileDescriptor<64> q_last_block(&shared_.q_last_block);
    const TileDescriptor<64> rotary(&shared_.rotary);
    const TileDescriptor<64> latent(shared_.latent[state_.stage]);
    wgmma_fence();
    wgmma<bfloat16, false>(scores, q_rotary.at_k_block(0), rotary.at_k_block(0));
#pragma unroll
    for (int k_block = 1; k_block < 4; ++k_block)
      wgmma<bfloat16>(scores, q_rotary.at_k_block(k_block), rotary.at_k_block(k_block));
    wgmma_commit();
#pragma unroll
    for (int k_block = 0; k_block < 4; ++k_block) {
      wgmma<bfloat16>(scores, q_last_block.at_k_block(k_block), latent.at_k_block(register_k_blocks + 1 + k_block));
    }
    wgmma<bfloat16>(scores, shared_.q_odd_k_block.descriptor(), latent.at_k_block(register_k_blocks));
    wgmma_commit();
    wgmma_wait<1>();
    shared_.rotary_used.arrive();
#pragma unroll
    for (int k_block = 0; k_block < register_k_blocks; ++k_block) {
      if (k_block == signal_k_block) wgmma_commit();
      wgmma<bfloat16>(scores, q_[k_block], latent.at_k_block(k_block));
    }
    wgmma_commit();
  }

  WINNOW_DEVICE void apply_group_masks(Tile& scores, Pack<std::uint8_t, 16> masks) const {
#pragma unroll
    for (std::uint32_t& word : masks.words) word >>= warp_ * 16 / heads_per_mask_bit;
    scores.for_each([&](int row, int key, float& score) {
      const unsigned byte = TokenGroups::get_mask_offset(key);
      score = (masks.words[byte / 4] >> (byte % 4 * 8 + row) & 1) != 0 ? score : -infinity;
    });
  }

  Shared& shared_;
  PipelineState<stages>& state_;
  unsigned& weight_index_;
  int warp_;
  unsigned lane_;
  std::uint32_t row_offset_;
  float scale_;
  Fragment q_[register_k_blocks];
  TileSoftmax<2, 1> softmax_;
};

}  // namespace winnow::detail::sm90::shared_operand
