// Loads the queries of a head block into shared memory, in the type and order that Q K^T needs.
#pragma once

#include "attention/mla/sm90/shared.hpp"

namespace winnow::detail::sm90 {

/// A lane's fragment of one head's query: two vectors of 8 latent values, 256 apart, and 2 rotary values.
struct QueryFragment {
  Pack<bfloat16, 8> latent[2];
  std::uint32_t rotary;
};

/// Returns the exponent that scales the head's maximum to just below 2^15, where float16 holds bfloat16 values exactly.
template <class C>
WINNOW_DEVICE int get_query_exponent(const QueryFragment& fragment) {
  const auto magnitudes = [](std::uint32_t pair) { return pair & 0x7FFF7FFF; };
  // Rotary values that stay bfloat16 must only not overflow it, so they count as 2^-64 times their value.
  std::uint32_t thread_max = __vsubus2(magnitudes(fragment.rotary), C::fp8_rotary ? 0 : 64 * 0x00800080);
#pragma unroll
  for (int i = 0; i < 8; ++i) thread_max = __vmaxu2(thread_max, magnitudes(fragment.latent[i / 4].words[i % 4]));
  const int exponent = static_cast<int>(__reduce_max_sync(~0U, max(thread_max >> 16, thread_max & 0xFFFF)) >> 7) - 127;
  return min(14 - exponent, 100);
}

/// Stores one head's query as the B operand of Q K^T, and returns the inverse of its scaling. ldmatrix gives a lane
/// four adjacent FP8 values, where wgmma expects two pairs 8 apart, so the query is permuted to match.
template <class C>
WINNOW_DEVICE float store_query(SwizzledTile<C::heads>* tiles, int head, int lane, QueryFragment fragment) {
  float inverse_gain = 1;
  if constexpr (C::fp8_latent) {
    const int exponent = get_query_exponent<C>(fragment);
    const float gain = power_of_two(exponent);
    inverse_gain = power_of_two(-exponent);
    const auto scaled = [gain]<class T>(std::uint32_t pair, T /*type*/) {
      const float2 values = unpack_pair<bfloat16>(pair);
      return pack_pair<T>(values.x * gain, values.y * gain);
    };
#pragma unroll
    for (int i = 0; i < 8; ++i)
      fragment.latent[i / 4].words[i % 4] = scaled(fragment.latent[i / 4].words[i % 4], float16{});
    fragment.rotary = scaled(fragment.rotary, std::conditional_t<C::fp8_rotary, float16, bfloat16>{});
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const std::uint32_t* words = fragment.latent[half].words;
    SwizzledTile<C::heads>& tile = tiles[4 * half + lane / 8];
    if constexpr (C::fp8_latent) {
      reinterpret_cast<uint2*>(tile.at(head, lane % 8 & ~1))[lane % 2] = {words[0], words[2]};
      reinterpret_cast<uint2*>(tile.at(head, lane % 8 | 1))[lane % 2] = {words[1], words[3]};
    } else {
      store_pack<true>(tile.at(head, lane % 8), fragment.latent[half]);
    }
  }
  const int pair = C::fp8_rotary ? lane / 8 * 8 + lane % 2 * 4 + lane % 8 / 2 : lane;
  reinterpret_cast<std::uint32_t*>(tiles[specialized_latent / 64].at(head, pair / 4))[pair % 4] = fragment.rotary;
  return inverse_gain;
}

/// Is called by the `Warps` warps of `Barrier`, and ends with it. The previous queries are in use until all arrive.
template <int Warps, class Barrier, class C, class Team>
WINNOW_DEVICE void load_queries(const Team& team, Shared<C>& shared, const SchedulerParams& params,
                                const WorkTile& work, int /*iteration*/, PipelineState<C::stages> /*first_tile*/,
                                int warp) {
  const Attention& attention = params.attention;
  const int lane = team.lane();
  constexpr int batch_heads = min(ceil_div(C::heads, Warps), 8);  // As many as fit the registers.
  const std::int64_t stride = Warps * attention.q.stride[1] / 8;
  const int rotary_offset = 2 * specialized_latent - 12 * lane;
  const float scale = attention.keys.cache.layout.cache_scale * attention.scale * log2_e;
  const auto* q = reinterpret_cast<const Pack<bfloat16, 8>*>(attention.q.at(work.token, work.first_head + warp)) + lane;
#pragma unroll 1
  for (int first = 0; first < C::heads; first += batch_heads * Warps) {
    QueryFragment fragments[batch_heads] = {};
#pragma unroll
    for (int i = 0, head = first + warp; i < batch_heads; ++i, head += Warps, q += stride) {
      if (head >= work.heads) continue;
      fragments[i] = {{q[0], q[32]},
                      *reinterpret_cast<const std::uint32_t*>(reinterpret_cast<const char*>(q) + rotary_offset)};
    }
    Barrier::sync();  // Also keeps the compiler from moving the later loads after the first uses.
#pragma unroll
    for (int i = 0, head = first + warp; i < batch_heads; ++i, head += Warps) {
      if (C::heads % Warps != 0 && head >= C::heads) continue;
      const float inverse_gain = store_query<C>(shared.buffers.q, head, lane, fragments[i]);
      if (lane == 0) shared.query_factor[head] = inverse_gain * scale;
    }
  }
  fence_proxy_async();
  Barrier::sync();
}

}  // namespace winnow::detail::sm90
