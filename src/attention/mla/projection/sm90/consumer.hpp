// The two consumer warpgroups, with 64 tokens of a tile each. E4M3 codes convert to bfloat16 exactly, and a block's
// scale multiplies its products in float, so the weights are not rounded. That overlaps the other warpgroup's MMAs.
#pragma once

#include "attention/mla/projection/sm90/shared.hpp"
#include "gemm/sm90/tile_store.hpp"
#include "primitives/collectives.hpp"

namespace winnow::detail::sm90::projection {

class Consumer {
  static constexpr int threads = 32 * consumer_warps;

 public:
  WINNOW_DEVICE Consumer(const Params& params, Shared& shared, const WorkTile& work, int warp, int lane)
      : projection_(params.work.projections[work.projection]),
        output_(params.outputs[work.projection]),
        shared_(shared),
        work_(work),
        warp_(warp),
        lane_(lane),
        ping_pong_(warp / 4) {}

  WINNOW_DEVICE void run() const {
    projection_.fp8_codes ? stage_weights<float8_e4m3>() : stage_weights<bfloat16>();
    fence_proxy_async();
    NamedBarrier<3, threads>::sync();
    projection_.is_transposed ? multiply_tiles<true>() : multiply_tiles<false>();
    wait_for_store_reads();
    ping_pong_.finish();
  }

 private:
  template <class Weight>
  WINNOW_DEVICE void stage_weights() const {
    constexpr int vector_size = 16;
    constexpr int row_vectors = block_width / vector_size;
    constexpr int block_vectors = block_width * row_vectors;
    const unsigned thread = 32 * warp_ + lane_;
    const unsigned column_blocks = projection_.inputs / block_width;
    const unsigned block_count = work_.input_blocks * work_.output_blocks;
    const float scale = projection_.scales && thread < block_count
                            ? projection_.scales(work_.head, thread / column_blocks, thread % column_blocks)
                            : 1;
    for_each_loaded<16 / sizeof(Weight), threads>(
        thread, block_count * block_vectors,
        [&](unsigned i) {
          const unsigned block = i / block_vectors;
          return load_pack<Weight, vector_size, true>(
              projection_.codes.at(work_.head, block / column_blocks * block_width + i / row_vectors % block_width,
                                   block % column_blocks * block_width + i % row_vectors * vector_size));
        },
        [&](unsigned i, const Pack<Weight, vector_size>& codes) {
          const auto chunks = bit_cast<Kokkos::Array<Fragment, 2>>(to_pack<bfloat16>(to_floats(codes)));
          auto& tile = shared_.weights[i / block_vectors][i / 4 % 2];
#pragma unroll
          for (int chunk = 0; chunk < 2; ++chunk)
            *reinterpret_cast<Fragment*>(tile.at(i / row_vectors % block_width, i % 4 * 2 + chunk)) = chunks[chunk];
        });
    if (thread < block_count) shared_.scales[thread] = scale * projection_.factor;
  }

  /// A tile's inputs stay in the pipeline until its last block of outputs has read them.
  template <bool Transposed>
  WINNOW_DEVICE void multiply_tiles() const {
    unsigned first_load = 0;
    for (int tile = work_.first_tile; tile < work_.end_tile; ++tile, first_load += 2 * work_.input_blocks) {
#pragma unroll 1
      for (int output = 0; output < work_.output_blocks; ++output) {
        Accumulator<block_width> sums{};
#pragma unroll 1
        for (int input = 0; input < work_.input_blocks; ++input) {
          const int block = Transposed ? input * work_.output_blocks + output : output * work_.input_blocks + input;
          add_block<Transposed>(sums, block, first_load + 2 * input, output + 1 == work_.output_blocks);
        }
        store(sums, {0, tile * tile_tokens + 16 * warp_, work_.head, output * block_width});
      }
    }
  }

  /// Adds the product of a block of weights with pipeline loads `load` and `load` + 1.
  template <bool Transposed>
  WINNOW_DEVICE void add_block(Accumulator<block_width>& sums, int block, unsigned load, bool releases_inputs) const {
    const TileDescriptor<block_width> weights(shared_.weights[block]);
    const float scale = shared_.scales[block];
    Accumulator<block_width> products;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const PipelineState<Shared::stages> state(load + half);
      const TileDescriptor<64> inputs(
          reinterpret_cast<SwizzledTile<64>*>(shared_.inputs[state.stage].at(warp_ / 4 * 64, 0)));
      shared_.pipeline.consumer_wait(state);
      if (half == 0) ping_pong_.wait();
      wgmma_fence();
#pragma unroll
      for (int k_block = 4 * half; k_block < 4 * half + 4; ++k_block) {
        const std::uint64_t a = inputs.at_k_block(k_block % 4);
        const std::uint64_t b = Transposed ? weights.at_rows(0, 16 * k_block) : weights.at_k_block(k_block);
        k_block == 0 ? wgmma<bfloat16, false, Transposed>(products, a, b)
                     : wgmma<bfloat16, true, Transposed>(products, a, b);
      }
      wgmma_commit();
    }
    ping_pong_.signal();
    wgmma_wait<1>();
    shared_.pipeline.consumer_release_if(load, releases_inputs && lane_ == 0);
    wgmma_wait<0>();
    products.fence_operands();
    shared_.pipeline.consumer_release_if(load + 1, releases_inputs && lane_ == 0);
#pragma unroll
    for (int i = 0; i < products.size; ++i) sums[i] += scale * products[i];
  }

  WINNOW_DEVICE void store(Accumulator<block_width>& sums, TileOrigin origin) const {
    store_warp_tile<block_width>(output_, origin, shared_.output_staging[warp_], lane_, [&](int first) {
      Fragment fragment;
#pragma unroll
      for (int i = 0; i < 4; ++i)
        fragment.matrix[i] = pack_pair<bfloat16>(sums[first / 2 + 2 * i], sums[first / 2 + 2 * i + 1]);
      return fragment;
    });
  }

  const Projection& projection_;
  const TensorMap& output_;
  Shared& shared_;
  WorkTile work_;
  int warp_;
  int lane_;
  PingPongBarrier ping_pong_;
};

}  // namespace winnow::detail::sm90::projection
