// Rounds the queries of a QK warp's 16 heads to E4M3, as the A operand of Q K^T.
#pragma once

#include "attention/mla/fp8_products.hpp"
#include "attention/mla/sm90/fp8_products/shared.hpp"

namespace winnow::detail::sm90::fp8_products {

struct Queries {
  Fragment k_blocks[row_k_blocks];
  float gains[2];  // Of the thread's two heads.

  /// Consumes the next `query_stages` stages. Negating the queries for a negative scale keeps the order of the logits.
  WINNOW_DEVICE Queries(Shared& shared, PipelineState<stages>& state, int warp, unsigned lane, bool negates) {
    PipelineState<stages> halves[query_stages];
#pragma unroll
    for (auto& half : halves) {
      half = state;
      ++state;
      shared.row_pipeline.consumer_wait(half);
    }
    // A k-block of bfloat16 values is four chunks. `offset` is that of a byte among them in a swizzled block.
    const auto find_bytes = [&](int k_block, unsigned offset) {
      constexpr int half_k_blocks = row_k_blocks / query_stages;
      const unsigned stage = halves[k_block / half_k_blocks].stage;
      const int i = k_block % half_k_blocks;
      return i + 1 < half_k_blocks ? shared.latent[stage][i / 2].bytes + (offset ^ i % 2 * 64)
                                   : shared.rotary[stage / 2].bytes + (offset ^ stage % 2 * 64);
    };

    const unsigned fragment_offset = Block::offset_of(warp * 16 + lane % 16, lane / 16);
    __nv_bfloat162 maxima[2] = {};
#pragma unroll
    for (int i = 0; i < 2 * row_k_blocks; ++i) {
      const Fragment values = load_fragment(get_shared_address(find_bytes(i / 2, fragment_offset ^ i % 2 * 32)));
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        maxima[j % 2] = __hmax2(maxima[j % 2], __habs2(bit_cast<__nv_bfloat162>(values.matrix[j])));
      }
    }
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float2 pair = unpack_pair<bfloat16>(bit_cast<std::uint32_t>(maxima[r]));
      gains[r] = get_fp8_query_gain(reduce_across_columns(fmaxf(pair.x, pair.y), Max{}));
    }

    const unsigned offset = Block::offset_of(warp * 16 + lane / 4, lane % 4 / 2) + lane % 2 * 8;
#pragma unroll
    for (int i = 0; i < 4 * row_k_blocks; ++i) {
      const std::uint8_t* source = find_bytes(i / 4, offset ^ i % 4 / 2 * 32) + i % 2 * 8 * 128;
      Floats<4> values = to_floats(load_pack<bfloat16, 4, true>(source));
#pragma unroll
      for (float& value : values.values) value *= negates ? -gains[i % 2] : gains[i % 2];
      k_blocks[i / 4].matrix[i % 4] = to_pack<float8_e4m3>(values).words[0];
    }
#pragma unroll
    for (int i = 0; i < query_stages * value_warps / score_warps; ++i) {
      shared.row_pipeline.consumer_release(halves[i % query_stages]);  // In place of the PV threads.
    }
  }
};

}  // namespace winnow::detail::sm90::fp8_products
