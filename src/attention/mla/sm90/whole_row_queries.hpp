// `load_queries` for rows of 512 values, with the norm and the rotation of compressed attention.
// Thread mapping: 8 lanes take a head, so that its reductions are short and every lane has rotary values.
#pragma once

#include <array>

#include "attention/mla/sm90/shared.hpp"
#include "attention/mla/sm90/whole_rows.hpp"
#include "primitives/collectives.hpp"

namespace winnow::detail::sm90 {

/// A lane's part of one head's query: a vector of 8 values from each 64.
template <class C, class Team>
class QuerySlice {
 public:
  static constexpr int head_lanes = 8;
  static constexpr int vector_count = specialized_latent / 64;
  using Vectors = std::array<Pack<bfloat16, 8>, vector_count>;

  /// `rotations` are those of the last vector's pairs, or null.
  WINNOW_DEVICE QuerySlice(const Team& team, const Vectors& vectors, const float2* rotations) : team_(team) {
    float squares[4] = {};
    std::uint32_t amax[2] = {};
#pragma unroll
    for (int v = 0; v < vector_count; ++v) {
      values_[v] = to_floats(vectors[v]);
#pragma unroll
      for (int i = 0; i < 8; ++i) squares[i % 4] = fmaf(values_[v][i], values_[v][i], squares[i % 4]);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (v == rotated && rotations != nullptr) rotate_pair(values_[v][2 * i], values_[v][2 * i + 1], rotations[i]);
        const std::uint32_t pair =
            v == rotated ? pack_pair<bfloat16>(values_[v][2 * i], values_[v][2 * i + 1]) : vectors[v].words[i];
        amax[i % 2] = get_max_magnitudes(amax[i % 2], pair);
      }
    }
    square_sum_ = team.template warp_reduce<head_lanes>(squares[0] + squares[1] + (squares[2] + squares[3]), Sum{});
    amax_ = get_max_magnitude(team.template warp_reduce<head_lanes>(
        get_max_magnitudes(amax[0], amax[1]), [](auto a, auto b) { return get_max_magnitudes(a, b); }));
  }

  /// Stores the query, rounded to bfloat16, like `store_query`. Returns the inverse of its scaling.
  template <class Params>
  WINNOW_DEVICE float store(SwizzledTile<C::heads>* tiles, int head, const Params& params) const {
    const CompressedInputs& inputs = params.compressed;
    float factor = params.is_compressed() && inputs.normalizes_queries
                       ? rsqrtf(fmaf(square_sum_, 1.0F / specialized_latent, inputs.epsilon))
                       : 1;
    float inverse_gain = 1;
    if constexpr (C::fp8_latent) {  // Only the factor's significand affects the rounding.
      const int exponent = min(13 - get_exponent(amax_), 100);
      const auto bits = bit_cast<std::uint32_t>(factor);
      // `round_to_float16_pair` loses a NaN, so this factor carries it.
      inverse_gain = fmaf(amax_ + factor, 0, bit_cast<float>(bits & 0x7F800000) * power_of_two(-exponent));
      factor = bit_cast<float>((bits & 0x7FFFFF) | 0x3F800000) * power_of_two(exponent);
    }
    // Otherwise the addresses are hoisted, and spilled.
    const unsigned chunk = keep_in_register(team_.lane()) % head_lanes;
#pragma unroll
    for (int v = 0; v < vector_count; ++v) {
      Floats<8> values = values_[v];
#pragma unroll
      for (float& value : values.values) value *= factor;
      if constexpr (!C::fp8_latent) {
        store_pack<true>(tiles[v].at(head, chunk), to_pack<bfloat16>(values));
      } else {
        // Products of bfloat16 values are often ties, which must round to even.
        if (v == rotated) values = to_floats(to_pack<bfloat16>(values));
        const int step = C::has_tail && v == rotated ? 2 : 1;  // See `BlockScales::convert_tail`.
#pragma unroll
        for (int half = 0, first = 0; half < 2; ++half, first += 3 - step) {
          reinterpret_cast<uint2*>(tiles[v].at(head, (chunk & ~1) + half))[chunk % 2] = {
              round_to_float16_pair(values[first], values[first + step]),
              round_to_float16_pair(values[first + 4], values[first + 4 + step])};
        }
      }
    }
    return inverse_gain;
  }

 private:
  static constexpr int rotated = vector_count - 1;
  static_assert(max_rotated_width == 64 && bfloat16_tail_width == 64);

  /// Rounds to nearest with the 8 significant bits of bfloat16, and ties away from zero.
  WINNOW_DEVICE static std::uint32_t round_to_float16_pair(float low, float high) {
    std::uint32_t truncated;
    asm("cvt.rz.f16x2.f32 %0, %1, %2;" : "=r"(truncated) : "f"(high), "f"(low));
    return (truncated + 0x00040004) & 0xFFF8FFF8;
  }

  const Team& team_;
  Floats<8> values_[vector_count];
  float square_sum_;
  float amax_;
};

template <int Warps, class Barrier, class C, class Team, CacheFormat Format>
WINNOW_DEVICE void load_queries(const Team& team, Shared<C>& shared, const WholeRowParams<Format>& params,
                                const WorkTile& work, int iteration, PipelineState<C::stages> first_tile, int warp) {
  using Slice = QuerySlice<C, Team>;
  constexpr int warp_heads = 32 / Slice::head_lanes;
  const Attention& attention = params.attention;
  const unsigned lane = keep_in_register(team.lane());
  const int chunk = lane % Slice::head_lanes;
  typename Slice::Vectors vectors;
  int first_head = warp * warp_heads;
  const int head_offset = lane / Slice::head_lanes;
  const auto load = [&] {  // Heads past the end repeat the last one.
    const bfloat16* q = attention.q.at(work.token, work.first_head + min(first_head + head_offset, work.heads - 1));
#pragma unroll
    for (int v = 0; v < Slice::vector_count; ++v)
      vectors[v] = load_pack<bfloat16, 8, true>(q + 64 * v + 8 * chunk, first_head < C::heads ? 8 : 0);
  };
  load();
  float2* rotations = shared.get_rotations(iteration);
  if constexpr (Warps < compute_warps) {
    if (params.is_compressed()) shared.row_pipeline.consumer_wait(first_tile);  // The producer has stored `rotations`.
  } else if (params.is_compressed() && warp == Warps - 1) {  // The first work tile's queries cannot wait for its rows.
    const TokenPosition located = attention.keys.locate(team, attention.keys.first_token + work.token);
    rotations[lane] = params.load_rotation(static_cast<bool>(located), located.position, lane);
  }
  Barrier::sync();
#pragma unroll 1
  while (first_head < C::heads) {
    const int head = first_head + head_offset;
    const typename Slice::Vectors current = vectors;
    first_head += Warps * warp_heads;
    if constexpr (Warps * warp_heads < C::heads) load();
    const Slice slice(team, current, params.is_compressed() ? rotations + 4 * chunk : nullptr);
    const float inverse_gain = slice.store(shared.buffers.q, head, params);
    shared.query_factor[head] = inverse_gain * attention.keys.cache.layout.cache_scale * attention.scale * log2_e;
  }
  fence_proxy_async();
  Barrier::sync();
}

}  // namespace winnow::detail::sm90
