// The per-token work of mla_decode: RoPE of the query, and RMSNorm, RoPE and quantization of the new cache row.
#pragma once

#include <cmath>

#include "attention/mla/keys.hpp"
#include "cache/codec.hpp"
#include "primitives/async_copy.hpp"
#include "primitives/dynamic_float_tensor.hpp"

namespace winnow::detail {

/// The rotation of N values of a row, each of which has one partner in it.
template <int N>
struct RotaryFactors {
  Floats<N> cosines;
  Floats<N> sines;  // Negated for the first value of a pair.

  [[nodiscard]] WINNOW_INLINE Floats<N> rotate(Floats<N> values, const Floats<N>& partners) const {
    WINNOW_UNROLL
    for (int i = 0; i < N; ++i) values[i] = values[i] * cosines[i] + partners[i] * sines[i];
    return values;
  }
};

struct RotaryTable {
  DynamicFloatTensor<2> table;  // [position][cos0, sin0, cos1, sin1, ...]
  int width;
  bool half_split;

  [[nodiscard]] WINNOW_INLINE int get_row_bytes() const { return width * (table.is_float ? 4 : 2); }

  /// Returns `count` values of `x` from `first` on, rotated for `position`, and then zeros.
  template <int N>
  [[nodiscard]] WINNOW_INLINE Floats<N> rotate(const bfloat16* x, int position, int first, int count) const {
    Floats<N> result{};
    if (!half_split) {
      const Floats<N> values = to_floats(load_pack<bfloat16, N>(x + first, count));
      const Floats<N> cos_sin = table.load<N>(count, position, first);
      WINNOW_UNROLL
      for (int i = 0; i < N; ++i)
        result[i] = rotate_pair(values[i], values[i ^ 1], cos_sin[i & ~1], cos_sin[i | 1], i % 2 == 1);
      return result;
    }
    const int half = width / 2;
    WINNOW_UNROLL
    for (int i = 0; i < N; ++i) {
      if (i >= count) continue;
      const bool second = first + i >= half;
      const int frequency = first + i - (second ? half : 0);
      result[i] = rotate_pair(static_cast<float>(x[first + i]), static_cast<float>(x[frequency + (second ? 0 : half)]),
                              table(position, 2 * frequency), table(position, 2 * frequency + 1), second);
    }
    return result;
  }

  /// Returns the factors of values `first` to `first` + N - 1, for a thread that rotates many rows to one position.
  template <int N>
  [[nodiscard]] WINNOW_INLINE RotaryFactors<N> load_factors(int position, int first) const {
    RotaryFactors<N> factors;
    WINNOW_UNROLL
    for (int i = 0; i < N; ++i) {
      const bool second = half_split ? first + i >= width / 2 : (first + i) % 2 == 1;
      const int frequency = half_split ? first + i - (second ? width / 2 : 0) : (first + i) / 2;
      factors.cosines[i] = table(position, 2 * frequency);
      factors.sines[i] = table(position, 2 * frequency + 1) * (second ? 1 : -1);
    }
    return factors;
  }

 private:
  WINNOW_INLINE static float rotate_pair(float value, float partner, float cosine, float sine, bool second) {
    return value * cosine + (second ? partner : -partner) * sine;
  }
};

/// A token has one warp per quantization group of its cache row, and one per block of query heads. To hide latency,
/// each warp prefetches what is independent of the token's position before it finds that position.
struct NewTokens {
  static constexpr int block_heads = 8;

  KeySource keys;
  RotaryTable rotary;
  Strided<const bfloat16, 2> kv;
  DynamicFloatTensor<1> gamma;
  float epsilon;
  Strided<const bfloat16, 3> q_rotary;
  Strided<bfloat16, 3> rotated_q;
  int heads;
  int written_tokens;  // From the call's first token.
  int rotated;         // Tokens, from `keys.first_token`, which is the first of `rotated_q`.

  [[nodiscard]] std::int64_t get_warp_count() const {
    return std::int64_t{written_tokens} * keys.cache.layout.group_count() +
           std::int64_t{rotated} * ceil_div(heads, block_heads);
  }

  template <class Team>
  WINNOW_INLINE void run(const Team& team) const {
    const unsigned warp = static_cast<unsigned>(team.league_rank()) * Team::warps + team.warp();
    const unsigned writers = written_tokens * keys.cache.layout.group_count();
    const unsigned tasks = warp < writers ? keys.cache.layout.group_count() : max(ceil_div(heads, block_heads), 1);
    const auto token = static_cast<int>((warp < writers ? warp : warp - writers) / tasks);
    const auto task = static_cast<int>((warp < writers ? warp : warp - writers) % tasks);
    team.wait_for_primary_kernel();
    if (warp < writers) {
      write_group(team, token, keys.cache.layout.get_group(task));
    } else if (token < rotated && heads > 0) {
      rotate_queries(team, keys.first_token + token, task * block_heads);
    }
  }

 private:
  static constexpr int prefetched_entries = 4096;  // Of the indices and the page table, which attention reads next.

  template <class Team>
  WINNOW_INLINE void write_group(const Team& team, int token, const QuantizationGroup& group) const {
    constexpr int n = lane_vector_size<Team>;
    const int latent = keys.cache.layout.latent;
    const bool is_latent = group.column < latent;
    const int column = group.column + team.lane() * n;
    const int count = group.width - team.lane() * n;
    prefetch(team, kv.at(token), 2 * (latent + rotary.width));
    if (is_latent && count > 0) prefetch(gamma.bytes.at(column));

    TokenPosition located = keys.locate(team, token);
    if (located && !is_latent) prefetch(team, rotary.table.bytes.at(located.position), rotary.get_row_bytes());
    std::uint8_t* row = keys.cache.find_token_row(located);
    if (row == nullptr) return;  // Attention reports the fault.
    const Fault fault =
        encode_group(team, keys.cache.layout, group, row,
                     is_latent ? normalize<n>(team, token, column, count)
                               : rotary.rotate<n>(kv.at(token, latent), located.position, column - latent, count));
    if (fault != Fault::none) keys.faults.report(token, fault);
  }

  template <int N, class Team>
  WINNOW_INLINE Floats<N> normalize(const Team& team, int token, int column, int count) const {
    Floats<N> values = to_floats(load_pack<bfloat16, N>(kv.at(token, column), count));
    const Floats<N> gains = gamma.load<N>(count, column);
    const float rms = compute_rms(team, kv.at(token), keys.cache.layout.latent);
    WINNOW_UNROLL
    for (int i = 0; i < N; ++i) values[i] /= rms;
    if (!gamma.is_float) values = to_floats(to_pack<bfloat16>(values));
    WINNOW_UNROLL
    for (int i = 0; i < N; ++i) values[i] *= gains[i];
    return values;
  }

  template <class Team>
  WINNOW_INLINE float compute_rms(const Team& team, const bfloat16* x, int width) const {
    constexpr int n = 16;
    float squares = 0;
    for (int first = team.lane() * n; first < width; first += Team::warp_size * n) {
      const Floats<n> values = to_floats(load_pack<bfloat16, n>(x + first, width - first));
      WINNOW_UNROLL
      for (int i = 0; i < n; ++i) squares += values[i] * values[i];
    }
    return sqrtf(team.warp_reduce(squares, Sum{}) / static_cast<float>(width) + epsilon);
  }

  template <class Team>
  WINNOW_INLINE void rotate_queries(const Team& team, int token, int first_head) const {
    constexpr int n = 8;
    const int head_vectors = ceil_div(rotary.width, n);
    const int count = min(block_heads, heads - first_head) * head_vectors;
    for (int i = team.lane(); Team::is_simt && i < min(block_heads, heads - first_head); i += Team::warp_size) {
      prefetch(q_rotary.at(token, first_head + i));
      prefetch(q_rotary.at(token, first_head + i, rotary.width / 2));
    }
    if (first_head == 0 && keys.has_token_lists())
      prefetch(team, keys.indices.at(token), 4 * min(keys.slots, prefetched_entries));
    const TokenPosition located = keys.locate(team, token);
    if (!located) return;
    if (const auto& table = keys.cache.table.entries; first_head == 0 && table.stride[1] == 1) {
      prefetch(team, table.at(located.sequence), 4 * min(keys.cache.table.width, prefetched_entries));
    }
    for (int i = team.lane(); i < count; i += Team::warp_size) {
      const int head = first_head + i / head_vectors;
      const int first = i % head_vectors * n;
      const Floats<n> rotated_values =
          rotary.rotate<n>(q_rotary.at(token, head), located.position, first, rotary.width - first);
      store_pack(rotated_q.at(token - keys.first_token, head, first), to_pack<bfloat16>(rotated_values),
                 rotary.width - first);
    }
  }
};

}  // namespace winnow::detail
