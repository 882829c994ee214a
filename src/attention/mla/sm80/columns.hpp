// A warp's 64 latent columns of the queries, of a tile's rows and of the output, all in registers. Four lanes share a
// row, with 16 adjacent values each. A dot product permits any order of K, so rows need no shuffling before the MMA.
#pragma once

#include "attention/mla/sm80/shared.hpp"

namespace winnow::detail::mla_sm80 {

template <CacheFormat Format>
class Columns {
  static constexpr int vector_size = 16;
  static constexpr int k_blocks = warp_columns / 16;
  using Latent = std::conditional_t<Format == CacheFormat::bf16, bfloat16, float8_e4m3>;
  using Rotary = std::conditional_t<Format == CacheFormat::fp8, float8_e4m3, bfloat16>;
  using Vector = Pack<bfloat16, vector_size>;

 public:
  /// The rotary MMAs are divided by keys and heads: a warp takes one n-block and one half of the heads.
  struct Stored {
    Pack<Latent, vector_size> latent[n_blocks];
    Pack<Rotary, vector_size> rotary;
    float scale;  // Of group `quad_lane_` of `get_scale_key()`.
  };

  WINNOW_DEVICE Columns(Shared& shared, int warp, int lane)
      : shared_(shared), warp_(warp), quad_(lane / 4), quad_lane_(lane % 4) {}

  template <class Source>
  WINNOW_DEVICE void load_queries(const Source& find_query) {
    const auto load_half = [&](Fragment* k_blocks, int half, int column) {
      const Vector top = load_vector<bfloat16>(find_query(16 * half + quad_), 2 * column);
      const Vector bottom = load_vector<bfloat16>(find_query(16 * half + 8 + quad_), 2 * column);
      // The shuffle completes the loads here, and fixes each fragment in adjacent registers.
      WINNOW_UNROLL
      for (int i = 0; i < vector_size; ++i)
        k_blocks[i / 4].matrix[i % 4] = __shfl_xor_sync(~0U, (i % 2 == 0 ? top : bottom).words[i / 2], 0);
    };
    WINNOW_UNROLL
    for (int half = 0; half < head_halves; ++half) load_half(q_[half], half, warp_ * warp_columns);
    if (warp_ >= head_halves) return;
    Fragment rotary[k_blocks];
    load_half(rotary, warp_, specialized_latent);
    WINNOW_UNROLL
    for (int k_block = 0; k_block < k_blocks; ++k_block) shared_.q_rotary[warp_][k_block][lane()] = rotary[k_block];
  }

  WINNOW_DEVICE Stored load(const TileRows& tile) const {
    Stored stored;
    WINNOW_UNROLL
    for (int n_block = 0; n_block < n_blocks; ++n_block) {
      stored.latent[n_block] = load_vector<Latent>(tile.rows[quad_][n_block], warp_ * warp_columns * sizeof(Latent));
    }
    stored.rotary = load_vector<Rotary>(tile.rows[quad_][warp_ % n_blocks], row_bytes(Format, specialized_latent, 0));
    if constexpr (Format == CacheFormat::fp8_scaled) {
      stored.scale =
          __ldca(reinterpret_cast<const float*>(tile.get_row(get_scale_key()) + specialized_latent) + quad_lane_);
    }
    return stored;
  }

  WINNOW_DEVICE void upcast_tile(const Stored& stored) {
    WINNOW_UNROLL
    for (int n_block = 0; n_block < n_blocks; ++n_block) rows_[n_block] = upcast(stored.latent[n_block]);
    rotary_ = upcast(stored.rotary);
    if (Format == CacheFormat::fp8_scaled && warp_ < n_blocks)
      shared_.scales[quad_lane_][get_scale_key()] = stored.scale;
  }

  /// Stores this warp's K split of the scores, unscaled, and its slice of the rotary scores.
  WINNOW_DEVICE void compute_scores() const {
    WINNOW_UNROLL
    for (int half = 0; half < head_halves; ++half) {
      WINNOW_UNROLL
      for (int n_block = 0; n_block < n_blocks; ++n_block)
        get_scores(warp_, half, n_block) = multiply(q_[half], rows_[n_block]);
    }
    Fragment q_rotary[k_blocks];
    WINNOW_UNROLL
    for (int k_block = 0; k_block < k_blocks; ++k_block)
      q_rotary[k_block] = shared_.q_rotary[warp_ / n_blocks][k_block][lane()];
    get_scores(warps, warp_ / n_blocks, warp_ % n_blocks) = multiply(q_rotary, rotary_);
  }

  /// Converts the rows from the B operand of Q K^T to that of P V.
  WINNOW_DEVICE void transpose() {
    WINNOW_UNROLL
    for (int i = 0; i < n_blocks * vector_size / 2; ++i)
      values_[i % n_blocks].words[i / n_blocks] = transpose_matrix(rows_[i % n_blocks].words[i / n_blocks]);
  }

  WINNOW_DEVICE void accumulate(const Weights& weights) {
    const auto& group_weights = weights[warp_ * warp_columns / scale_group_width];
    WINNOW_UNROLL
    for (int half = 0; half < head_halves; ++half) {
      WINNOW_UNROLL
      for (int n_block = 0; n_block < n_blocks; n_block += 2) {
        const Fragment a = group_weights[half][n_block / 2][lane()];
        WINNOW_UNROLL
        for (int pair = 0; pair < vector_size / 2; ++pair) {
          multiply_add(output_[half][pair], a, values_[n_block].words[pair], values_[n_block + 1].words[pair]);
        }
      }
    }
  }

  /// Multiplies each head's output by its entry of `head_factors`.
  WINNOW_DEVICE void rescale() {
    WINNOW_UNROLL
    for (int i = 0; i < 2 * head_halves; ++i) {
      const float factor = shared_.head_factors[8 * i + quad_];
      WINNOW_UNROLL
      for (int j = 0; j < vector_size; ++j) output(i, j) *= factor;
    }
  }

  /// Calls `visit(head, first column, values)` on this lane's output.
  template <class Visit>
  WINNOW_DEVICE void for_each_vector(const Visit& visit) {
    WINNOW_UNROLL
    for (int i = 0; i < 2 * head_halves; ++i) {
      Floats<vector_size> values;
      WINNOW_UNROLL
      for (int j = 0; j < vector_size; ++j) values[j] = output(i, j);
      visit(8 * i + quad_, warp_ * warp_columns + quad_lane_ * vector_size, values);
    }
  }

 private:
  WINNOW_DEVICE int lane() const { return 4 * quad_ + quad_lane_; }
  WINNOW_DEVICE int get_scale_key() const { return warp_ % n_blocks * 8 + quad_; }
  WINNOW_DEVICE float4& get_scores(int k_split, int half, int n_block) const {
    return shared_.scores[k_split][8 * half + quad_][4 * n_block + quad_lane_];
  }
  /// Of head 8 `i` + `quad_`.
  WINNOW_DEVICE float& output(int i, int column) { return output_[i / 2][column / 2][i % 2 * 2 + column % 2]; }

  template <class T>
  WINNOW_DEVICE Pack<T, vector_size> load_vector(const void* row, int offset) const {
    Pack<T, vector_size> pack;
    const auto* words =
        reinterpret_cast<const uint4*>(static_cast<const std::uint8_t*>(row) + offset) + quad_lane_ * sizeof(T);
    WINNOW_UNROLL
    for (int i = 0; i < static_cast<int>(sizeof(T)); ++i) reinterpret_cast<uint4*>(pack.words)[i] = __ldca(words + i);
    return pack;
  }

  template <class T>
  WINNOW_DEVICE static Vector upcast(const Pack<T, vector_size>& stored) {
    if constexpr (std::is_same_v<T, bfloat16>) {
      return stored;
    } else {
      const Floats<vector_size> values = to_floats(stored);
      Vector result;
      WINNOW_UNROLL
      for (int i = 0; i < vector_size; i += 2) {  // Their high halves are exact.
        result.words[i / 2] =
            __byte_perm(bit_cast<std::uint32_t>(values[i]), bit_cast<std::uint32_t>(values[i + 1]), 0x7632);
      }
      return result;
    }
  }

  WINNOW_DEVICE static float4 multiply(const Fragment* heads, const Vector& keys) {
    float sums[4] = {};
    WINNOW_UNROLL
    for (int k_block = 0; k_block < k_blocks; ++k_block)
      multiply_add(sums, heads[k_block], keys.words[2 * k_block], keys.words[2 * k_block + 1]);
    return {sums[0], sums[1], sums[2], sums[3]};
  }

  Shared& shared_;
  unsigned warp_;
  unsigned quad_;
  unsigned quad_lane_;
  Fragment q_[head_halves][k_blocks];
  Vector rows_[n_blocks];
  Vector rotary_;
  Vector values_[n_blocks] = {};
  float output_[head_halves][vector_size / 2][4] = {};
};

}  // namespace winnow::detail::mla_sm80
