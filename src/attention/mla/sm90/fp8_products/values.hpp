// The PV consumer: output[column, head] += rows^T weights. A warp takes 64 columns. FP8 operands in shared memory
// cannot be transposed, so the rows are the A operand, and ldmatrix transposes them into registers.
#pragma once

#include "attention/mla/sm90/fp8_products/shared.hpp"

namespace winnow::detail::sm90::fp8_products {

class PvConsumer {
 public:
  template <class Team>
  WINNOW_DEVICE PvConsumer(const Team& team, Shared& shared, int warp)
      : shared_(shared),
        warp_(warp),
        lane_(team.lane()),
        quad_lane_(keep_in_register(lane_ % 4)),
        row_offset_(keep_in_register(warp / 2 * sizeof(Block) + Block::offset_of(lane_, warp % 2 * blocks))) {}

  WINNOW_DEVICE void run(Progress<stages>& progress) {
#pragma unroll
    for (int i = 0; i < query_stages; ++i) ++progress.rows;
    for (bool done = false; !done; ++progress.rows, ++progress.tile_count) {
      const PipelineState<weight_stages> weight_state(progress.tile_count);
      const WeightHeader& header = shared_.weight_headers[weight_state.stage];
      shared_.weight_pipeline.consumer_wait(weight_state);
      const int flags = make_warp_uniform(*reinterpret_cast<const int*>(header.flags));
      shared_.row_pipeline.consumer_wait(progress.rows);
#pragma unroll
      for (int group = 0; group < score_warps; ++group) {
        if ((flags >> 8 * group & WeightHeader::needs_rescale) != 0) rescale(header.rescale_factors, group);
      }
      accumulate(progress.rows.stage, weight_state.stage);
      shared_.row_pipeline.consumer_release(progress.rows);
      done = (flags & WeightHeader::is_last) != 0;
#pragma unroll
      for (int group = 0; done && group < score_warps; ++group) rescale(header.final_factors, group);
      shared_.weight_pipeline.consumer_release(weight_state);
    }
  }

  template <class T>
  WINNOW_DEVICE void store(const AttentionOutput& output, const WorkTile& work) {
    const unsigned lane = keep_in_register(lane_);  // Otherwise all addresses are hoisted, and spilled.
    const int first_head = lane % 4 * 2;
    const std::int64_t stride = output.values.bytes.stride[2];
    std::uint8_t* first_row = output.values.bytes.at(work.stored_split, work.token, work.first_head + first_head) +
                              (warp_ * warp_columns + lane / 4 * 2) * sizeof(T);
#pragma unroll
    for (int column = 0; column < block_heads / 4; ++column) {
      const int head = column / 2 * 8 + column % 2;
      if (first_head + head >= work.heads) continue;
#pragma unroll
      for (int block = 0; block < blocks; ++block) {
        const float* held = &accumulator_[block][column / 2 * 4 + column % 2];
        reinterpret_cast<Pack<T, 2>*>(first_row + head * stride)[block * 8] = to_pack<T>(Floats<2>{held[0], held[2]});
      }
    }
  }

 private:
  using Tile = Accumulator<block_heads>;
  static constexpr int warp_columns = specialized_latent / value_warps;
  static constexpr int blocks = warp_columns / 16;

  /// Multiplies the accumulator of one QK warp's 16 heads.
  WINNOW_DEVICE void rescale(const HeadFactors& all_factors, int group) {
    const float4 loaded = all_factors.values[group][quad_lane_];
    const float factors[] = {loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
    for (int i = 0; i < 8 * blocks; ++i) accumulator_[i / 8][8 * group + i % 8] *= factors[i % 8 / 4 * 2 + i % 2];
  }

  /// MMA p takes k-block p / `blocks` of the keys, and block p % `blocks` of 16 columns in each warp. The transposing
  /// load gives a lane two adjacent columns of two keys, so an accumulator's rows r and r + 8 are columns 2 r and
  /// 2 r + 1.
  WINNOW_DEVICE void accumulate(unsigned stage, unsigned weight_stage) {
    constexpr int mma_count = tile_keys / k_block_width * blocks;
    const std::uint32_t address = get_shared_address(shared_.latent[stage]) + row_offset_;
    const auto load = [&](int p) {
      return load_fragment<true>((address ^ p % blocks * 16) + p / blocks * k_block_width * 128);
    };
    const TileDescriptor<block_heads> weights(&shared_.weights);
    Fragment loaded = load(0);
#pragma unroll
    for (int p = 0; p < mma_count; ++p) {
      if (p > 1) wgmma_wait<1>();
      Fragment a;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        a.matrix[i] = __byte_perm(loaded.matrix[i / 2 * 2], loaded.matrix[i / 2 * 2 + 1], i % 2 == 0 ? 0x6420 : 0x7531);
      }
      if (p + 1 < mma_count) loaded = load(p + 1);
      wgmma_fence();
      wgmma<float8_e4m3>(accumulator_[p % blocks], a, weights.at_k_block(weight_stage * 2 + p / blocks));
      wgmma_commit();
    }
    wgmma_wait<0>();
#pragma unroll
    for (Tile& sums : accumulator_) sums.fence_operands();
  }

  Shared& shared_;
  int warp_;
  unsigned lane_;
  unsigned quad_lane_;
  std::uint32_t row_offset_;
  Tile accumulator_[blocks] = {};
};

}  // namespace winnow::detail::sm90::fp8_products
