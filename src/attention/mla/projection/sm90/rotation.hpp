// RoPE of many queries by a few warps, which need many loads in flight to match the GEMM's throughput.
#pragma once

#include "attention/mla/projection/sm90/shared.hpp"
#include "primitives/collectives.hpp"

namespace winnow::detail::sm90::projection {

/// A warp rotates all heads of one token. A lane keeps the same 8 columns, and so their cosines and sines.
template <class Team>
WINNOW_DEVICE void rotate_token(const Team& team, const NewTokens& rotation, int token) {
  constexpr int vector_size = 8;
  constexpr int head_lanes = rotary_width / vector_size;
  constexpr int warp_heads = 32 / head_lanes;
  constexpr int in_flight = 8;
  const int first = team.lane() % head_lanes * vector_size;
  const int call_token = rotation.keys.first_token + token;
  RotaryFactors<vector_size> factors;
  for (int first_head = 0; first_head < rotation.heads; first_head += in_flight * warp_heads) {
    const auto get_head = [&](int i) { return first_head + i * warp_heads + team.lane() / head_lanes; };
    Pack<bfloat16, vector_size> packs[in_flight];
#pragma unroll
    for (int i = 0; i < in_flight; ++i) {
      packs[i] = load_pack<bfloat16, vector_size, true>(
          rotation.q_rotary.at(call_token, min(get_head(i), rotation.heads - 1), first));
    }
    if (first_head == 0) {
      const TokenPosition located = rotation.keys.locate(team, call_token);
      if (!located) return;
      factors = rotation.rotary.load_factors<vector_size>(located.position, first);
    }
#pragma unroll
    for (int i = 0; i < in_flight; ++i) {
      Pack<bfloat16, vector_size> partners;
#pragma unroll
      for (int word = 0; word < vector_size / 2; ++word) {
        const std::uint32_t pair = packs[i].words[word];
        partners.words[word] =
            rotation.rotary.half_split ? team.shuffle_xor(pair, head_lanes / 2) : pair << 16 | pair >> 16;
      }
      const Floats<vector_size> rotated = factors.rotate(to_floats(packs[i]), to_floats(partners));
      if (get_head(i) < rotation.heads)
        store_pack<true>(rotation.rotated_q.at(token, get_head(i), first), to_pack<bfloat16>(rotated));
    }
  }
}

}  // namespace winnow::detail::sm90::projection
