// The QK consumer: scores[key, head] = rows q^T. A warp takes 16 keys of each tile.
#pragma once

#include "attention/mla/sm90/block_scales.hpp"

namespace winnow::detail::sm90 {

template <class C>
class QkConsumer {
 public:
  WINNOW_DEVICE QkConsumer(Shared<C>& shared, int warp, int lane)
      : shared_(shared), q_(shared.buffers.q), warp_(warp), lane_(lane) {}

  /// With `IsGrouped`, the token is a group, and `masks` has the mask of each of its keys.
  template <bool IsGrouped>
  WINNOW_DEVICE void run(Progress<C::stages>& progress, const std::uint8_t* masks) const {
    const int head = (warp_ * 32 + lane_) % C::heads;
    const float factor = shared_.query_factor[head];
    for_each_valid_tile(shared_, progress, [&](PipelineState<C::stages> state, int phase) {
      // Those of this lane's two keys.
      const int mask_pair = IsGrouped ? *reinterpret_cast<const std::uint16_t*>(
                                            masks + TokenGroups::get_mask_offset(warp_ * warp_keys + lane_ / 4))
                                      : 0;
      masks += IsGrouped ? tile_keys : 0;
      Tile scores;
      auto* rows = reinterpret_cast<std::uint8_t*>(shared_.buffers.rows[get_ring_block<C>(state, warp_)]);
      if constexpr (C::has_block_scales) {
        multiply_scaled_blocks(scores, rows, state.stage);
      } else {
        multiply(scores, rows, [&] { split_scales(state.stage, rows); });
      }
#pragma unroll
      for (int i = 0; IsGrouped && i < Tile::size; ++i) {
        if ((mask_pair >> (i / 2 % 2 * 8 + i / 4) & 1) == 0) scores[i] = copysignf(infinity, -factor);
      }
      shared_.scores_taken.wait(phase - 1);
#pragma unroll
      for (int i = 0; i < Tile::size; i += 4) {
        shared_.buffers.scores[i / 4][warp_][lane_] = {scores[i], scores[i + 1], scores[i + 2], scores[i + 3]};
      }
      if (warp_ * 32 + lane_ < C::heads) shared_.logit_factor[head] = factor;
      shared_.scores_ready.arrive();
    });
  }

 private:
  using Tile = Accumulator<C::heads>;
  static constexpr int chunk_k_blocks = 4;  // A chunk is 64 values of each row.
  static constexpr int latent_chunks = specialized_latent / 64;
  static constexpr int group_chunks = scale_group_width / 64;

  struct Chunk {
    Fragment k_blocks[chunk_k_blocks];
  };

  /// A chunk of the warp's rows as it is stored. FP8 fills half of it.
  template <bool Fp8>
  WINNOW_DEVICE Chunk load(std::uint8_t* rows, int offset) const {
    const std::uint32_t address = get_shared_address(rows + lane_ % 16 * C::row_stride + lane_ / 16 * 16) + offset;
    const FragmentRows<warp_keys> swizzled(reinterpret_cast<SwizzledTile<warp_keys>*>(rows), 0, lane_);
    Chunk chunk{};
#pragma unroll
    for (int i = 0; i < (Fp8 ? chunk_k_blocks / 2 : chunk_k_blocks); ++i) {
      chunk.k_blocks[i] = load_fragment(C::fp8_latent ? address + 32 * i : swizzled.at_k_block(offset / 32 + i));
    }
    return chunk;
  }

  template <bool Fp8>
  WINNOW_DEVICE static Chunk upcast(const Chunk& stored) {
    Chunk result = stored;
#pragma unroll
    for (int i = 0; Fp8 && i < 2 * chunk_k_blocks; ++i) {
      upcast_fp8x4(stored.k_blocks[i / 4].matrix[i % 4], result.k_blocks[i / 2].matrix[i % 2],
                   result.k_blocks[i / 2].matrix[i % 2 + 2]);
    }
    return result;
  }

  template <bool Fp8>
  WINNOW_DEVICE void issue_gemm(Tile& sums, const Chunk& chunk, int index, bool add) const {
    using T = std::conditional_t<Fp8, float16, bfloat16>;
    wgmma_fence();
#pragma unroll
    for (int k_block = 0; k_block < chunk_k_blocks; ++k_block) {
      if (add || k_block > 0) {
        wgmma<T>(sums, chunk.k_blocks[k_block], q_.at_k_block(index * chunk_k_blocks + k_block));
      } else {
        wgmma<T, false>(sums, chunk.k_blocks[k_block], q_.at_k_block(index * chunk_k_blocks));
      }
    }
    wgmma_commit();
  }

  /// While one chunk multiplies, the next is upcast and the one after it loads. Each quantization group is accumulated
  /// separately and scaled in float, which is exact for any scale.
  template <class Work>
  WINNOW_DEVICE void multiply(Tile& total, std::uint8_t* rows, const Work& overlapped_work) const {
    constexpr bool fp8 = C::fp8_latent;
    const Chunk rotary = C::has_rotary ? load<C::fp8_rotary>(rows, C::rotary_offset) : Chunk{};
    Chunk stored = load<fp8>(rows, 0);
    if constexpr (C::has_rotary) issue_gemm<C::fp8_rotary>(total, upcast<C::fp8_rotary>(rotary), latent_chunks, false);
    overlapped_work();
    Tile group;
#pragma unroll
    for (int index = 0; index < latent_chunks; ++index) {
      const Chunk chunk = upcast<fp8>(stored);
      if (index + 1 < latent_chunks) stored = load<fp8>(rows, (index + 1) * (fp8 ? 64 : 128));
      const bool new_group = C::scaled && index % group_chunks == 0;
      if (new_group && index > 0) add_group(total, group, rows, index / group_chunks - 1);
      issue_gemm<fp8>(C::scaled ? group : total, chunk, index, !new_group && (C::has_rotary || index > 0));
      wgmma_wait<1>();
    }
    if constexpr (C::scaled) add_group(total, group, rows, C::scale_groups - 1);
    wgmma_wait<0>();
    total.fence_operands();
  }

  /// The same with the scales applied to the A operand, which is exact for powers of two.
  WINNOW_DEVICE void multiply_scaled_blocks(Tile& total, std::uint8_t* rows, int stage) const {
    constexpr int code_chunks = C::code_width / 64;
    if constexpr (C::has_fp4_rows) widen_fp4_rows<C>(rows, lane_);
    Chunk stored = load<true>(rows, 0);
    const BlockScales<C> scales(rows, lane_);
    if constexpr (C::has_tail) {
      Chunk tail;
      scales.convert_tail(tail.k_blocks);
      issue_gemm<true>(total, tail, code_chunks, false);
    }
#pragma unroll
    for (int index = 0; index < code_chunks; ++index) {
      Chunk chunk = upcast<true>(stored);
      if (index + 1 < code_chunks) stored = load<true>(rows, (index + 1) * 64);
      scales.apply_ratios(chunk.k_blocks, index * 64);
      issue_gemm<true>(total, chunk, index, C::has_tail || index > 0);
      wgmma_wait<1>();
    }
    scales.store_table(shared_.scales[stage], warp_, shared_.headers[stage].get_warp_valid(warp_));
    wgmma_wait<0>();
    total.fence_operands();
#pragma unroll
    for (int i = 0; i < Tile::size; ++i) total[i] *= scales.get_inverse_gain(i / 2 % 2);
  }

  WINNOW_DEVICE void add_group(Tile& total, Tile& group, const std::uint8_t* rows, int index) const {
    const auto load_scale = [&](int key) {
      return reinterpret_cast<const float*>(rows + key * C::row_stride + specialized_latent)[index];
    };
    const float scales[2] = {load_scale(lane_ / 4), load_scale(lane_ / 4 + 8)};
    wgmma_wait<0>();
    const bool adds = C::has_rotary || index > 0;
    if (adds) total.fence_operands();
    group.fence_operands();
#pragma unroll
    for (int i = 0; i < Tile::size; ++i) total[i] = (adds ? total[i] : -0.0F) + scales[i / 2 % 2] * group[i];
    total.fence_operands();
  }

  /// Two lanes take each of the warp's keys.
  WINNOW_DEVICE void split_scales(int stage, const std::uint8_t* rows) const {
    const int key = lane_ % warp_keys;
    const bool second = lane_ >= warp_keys;
    auto& table = shared_.scales[stage];
    int exponent = 0;
    if constexpr (C::scaled) {
      const float4 all = *reinterpret_cast<const float4*>(rows + key * C::row_stride + specialized_latent);
      exponent = get_key_exponent(fmaxf(fmaxf(fabsf(all.x), fabsf(all.y)), fmaxf(fabsf(all.z), fabsf(all.w))));
      const float gain = power_of_two(C::ratio_exponent - exponent);
      const std::uint32_t ratios = pack_pair<float16>((second ? all.z : all.x) * gain, (second ? all.w : all.y) * gain);
      std::uint16_t* target = &table.ratios[second ? 2 : 0][table.get_ratio_index(warp_, key)];
      target[0] = static_cast<std::uint16_t>(ratios);
      target[tile_keys] = static_cast<std::uint16_t>(ratios >> 16);
    }
    const bool valid = (shared_.headers[stage].get_warp_valid(warp_) >> key & 1) != 0;
    table.store_exponent(warp_, key, second, exponent, valid);
  }

  Shared<C>& shared_;
  TileDescriptor<C::heads> q_;
  int warp_;
  int lane_;
};

}  // namespace winnow::detail::sm90
