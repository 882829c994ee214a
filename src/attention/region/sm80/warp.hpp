// One warp's attention of 16 heads over its tiles, all in registers. Lane l holds heads l / 4 and l / 4 + 8.
#pragma once

#include "attention/region/sm80/pipeline.hpp"

namespace winnow::detail::region_sm80 {

inline constexpr float rescale_threshold = 1;

/// A warp collective. Returns whether a tile raises a running maximum. Most do not, and then need no reduction.
template <class Team>
WINNOW_DEVICE bool raises_maximum(const Team& team, const OnlineSoftmax<2>& softmax, const Floats<2>& thread_maxima) {
  return team.ballot(thread_maxima[0] - softmax.get_max(0) > rescale_threshold ||
                     thread_maxima[1] - softmax.get_max(1) > rescale_threshold) != 0;
}

/// Returns this lane's ldmatrix address. Matrices 0 and 1 are the two n-blocks' rows; 2 and 3 are their next 16 bytes.
template <class Shared>
WINNOW_DEVICE std::uint32_t get_lane_address(const StagedTile<Shared>& tile, int lane) {
  return tile.address + lane % 16 * Shared::row_pitch + lane / 16 * 16;
}

template <class Shared, class Team>
class WarpAttention {
 public:
  WINNOW_DEVICE explicit WarpAttention(const Team& team) : team_(team) {}

  /// `scale` converts a dot product of a query and stored values to a base-2 logit.
  WINNOW_DEVICE void load_queries(const Shared& shared, float scale) {
    const std::uint32_t rows = get_shared_address(&shared.q[team_.lane() % 16][team_.lane() / 16 * 8]);
    WINNOW_UNROLL
    for (int k_block = 0; k_block < k_blocks; ++k_block) q_[k_block] = load_fragment(rows + 32 * k_block);
    WINNOW_UNROLL
    for (int r = 0; r < 2; ++r) scales_[r] = scale * shared.q_factors[get_head(r)];
  }

  WINNOW_DEVICE void attend(const StagedTile<Shared>& tile, int value_offset) {
    const std::uint32_t rows = get_lane_address(tile, team_.lane());
    Scores scores = {};
    compute_scores(scores, rows);
    accumulate(compute_weights(scores, tile), rows + value_offset);
  }

  /// The same for two tiles. The second one's Q K^T overlaps the first one's softmax.
  WINNOW_DEVICE void attend_pair(const StagedTile<Shared>& first, const StagedTile<Shared>& second, int value_offset) {
    const std::uint32_t rows[] = {get_lane_address(first, team_.lane()), get_lane_address(second, team_.lane())};
    Scores scores[2] = {};
    compute_scores(scores[0], rows[0]);
    compute_scores(scores[1], rows[1]);
    accumulate(compute_weights(scores[0], first), rows[0] + value_offset);
    accumulate(compute_weights(scores[1], second), rows[1] + value_offset);
  }

  /// Stores the warp's softmax states, and its unnormalized accumulator in place of its pipeline's stages.
  WINNOW_DEVICE void store_partials(Shared& shared) const {
    WINNOW_UNROLL
    for (int r = 0; r < 2; ++r) {
      const SoftmaxState state = softmax_.get_state(r, make_lane_reduction<4>(team_));
      if (get_quad_lane() == 0) {
        shared.row_maxima[team_.warp()][get_head(r)] = state.row_max;
        shared.row_sums[team_.warp()][get_head(r)] = state.sum;
      }
      float* row = shared.warp_buffers[team_.warp()].sums[get_head(r)];
      WINNOW_UNROLL
      for (int k_block = 0; k_block < k_blocks; ++k_block, row += 16) {
        const float* first = accumulator_[2 * k_block] + 2 * r;
        const float* second = accumulator_[2 * k_block + 1] + 2 * r;
        if constexpr (Shared::is_fp8) {
          reinterpret_cast<float4*>(row)[get_quad_lane()] = {first[0], second[0], first[1], second[1]};
        } else {
          reinterpret_cast<float2*>(row)[get_quad_lane()] = {first[0], first[1]};
          reinterpret_cast<float2*>(row)[get_quad_lane() + 4] = {second[0], second[1]};
        }
      }
    }
  }

 private:
  using Operand = typename Shared::Operand;
  using Scores = float[tile_n_blocks][4];  // Of each head, the lane's two adjacent tokens.
  static constexpr int k_blocks = Shared::width / 16;
  static constexpr int loads = Shared::key_bytes / 32;

  [[nodiscard]] WINNOW_DEVICE int get_head(int r) const { return team_.lane() / 4 + 8 * r; }
  [[nodiscard]] WINNOW_DEVICE int get_quad_lane() const { return team_.lane() % 4; }

  WINNOW_DEVICE void compute_scores(Scores& scores, std::uint32_t rows) const {
    WINNOW_UNROLL
    for (int load = 0; load < loads; ++load) {
      const Fragment keys = load_fragment(rows + 32 * load);
      WINNOW_UNROLL
      for (int n_block = 0; n_block < tile_n_blocks; ++n_block) {
        if constexpr (Shared::is_fp8) {
          WINNOW_UNROLL
          for (int half = 0; half < 2; ++half) {
            std::uint32_t pairs[2];
            upcast_fp8x4(keys.matrix[2 * half + n_block], pairs[0], pairs[1]);
            multiply_add<Operand>(scores[n_block], q_[2 * load + half], pairs[0], pairs[1]);
          }
        } else {
          multiply_add<Operand>(scores[n_block], q_[load], keys.matrix[n_block], keys.matrix[2 + n_block]);
        }
      }
    }
  }

  /// Runs the online softmax on one tile. Returns the weights as the A operand of P V.
  WINNOW_DEVICE Fragment compute_weights(const Scores& scores, const StagedTile<Shared>& tile) {
    float logits[2][tile_n_blocks][2];
    Floats<2> thread_maxima{initial_max, initial_max};
    WINNOW_UNROLL
    for (int i = 0; i < 2 * tile_n_blocks; ++i) {
      const bool valid = tile.is_valid(i / 2, 2 * get_quad_lane() + i % 2);
      WINNOW_UNROLL
      for (int r = 0; r < 2; ++r) {
        logits[r][i / 2][i % 2] = valid ? scores[i / 2][2 * r + i % 2] * scales_[r] : -infinity;
        thread_maxima[r] = fmaxf(thread_maxima[r], logits[r][i / 2][i % 2]);
      }
    }
    // Wider heads have no registers to spare, and the earlier branch makes them no faster.
    constexpr bool branches_early = Shared::width <= 128;
    Floats<2> rescale_factors{1, 1};
    const auto update_maxima = [&] {
      WINNOW_UNROLL
      for (int r = 0; r < 2; ++r) {
        rescale_factors[r] =
            softmax_.update_max(r, team_.template warp_reduce<4>(thread_maxima[r], Max{}), rescale_threshold);
      }
    };
    if (!branches_early) {
      update_maxima();
    } else if (raises_maximum(team_, softmax_, thread_maxima)) {
      update_maxima();
      rescale(rescale_factors);
    }
    Fragment weights;
    WINNOW_UNROLL
    for (int i = 0; i < 2 * tile_n_blocks; ++i) {
      const float low = softmax_.get_weight(i % 2, logits[i % 2][i / 2][0]);
      const float high = softmax_.get_weight(i % 2, logits[i % 2][i / 2][1]);
      softmax_.add_to_sum(i % 2, low + high);
      weights.matrix[i] = pack_pair<Operand>(low, high);
    }
    if (!branches_early && team_.ballot(rescale_factors[0] != 1 || rescale_factors[1] != 1) != 0)
      rescale(rescale_factors);
    return weights;
  }

  WINNOW_DEVICE void rescale(const Floats<2>& factors) {
    WINNOW_UNROLL
    for (int i = 0; i < 8 * k_blocks; ++i) accumulator_[i / 4][i % 4] *= factors[i / 2 % 2];
  }

  WINNOW_DEVICE void accumulate(const Fragment& weights, std::uint32_t rows) {
    WINNOW_UNROLL
    for (int load = 0; load < loads; ++load) {
      const Fragment values = load_fragment<true>(rows + 32 * load);
      WINNOW_UNROLL
      for (int half = 0; half < 2; ++half) {
        const std::uint32_t first = values.matrix[2 * half];
        const std::uint32_t second = values.matrix[2 * half + 1];
        if constexpr (Shared::is_fp8) {
          // A word holds two columns of two tokens. The even columns form one MMA, and the odd ones another.
          std::uint32_t even[2];
          std::uint32_t odd[2];
          upcast_fp8x4(__byte_perm(first, 0, 0x3120), even[0], odd[0]);
          upcast_fp8x4(__byte_perm(second, 0, 0x3120), even[1], odd[1]);
          multiply_add<Operand>(accumulator_[4 * load + 2 * half], weights, even[0], even[1]);
          multiply_add<Operand>(accumulator_[4 * load + 2 * half + 1], weights, odd[0], odd[1]);
        } else {
          multiply_add<Operand>(accumulator_[2 * load + half], weights, first, second);
        }
      }
    }
  }

  const Team& team_;
  Fragment q_[k_blocks];
  float scales_[2];
  OnlineSoftmax<2> softmax_;
  float accumulator_[2 * k_blocks][4] = {};
};

}  // namespace winnow::detail::region_sm80
