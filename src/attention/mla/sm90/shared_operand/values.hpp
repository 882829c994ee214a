#pragma once

#include "attention/mla/sm90/shared_operand/shared.hpp"

namespace winnow::detail::sm90::shared_operand {

/// output[head, column] += weights rows, for 256 columns.
class PvConsumer {
 public:
  template <class Team>
  WINNOW_DEVICE PvConsumer(const Team& team, Shared& shared, int warp)
      : shared_(shared), group_(warp / 4), thread_(team.rank() % 128) {}

  WINNOW_DEVICE void run(Progress<stages>& progress) {
    ++progress.rows;  // The queries.
    const Factors& factors = shared_.factors[thread_ / 4];
    float2 inverse_sums;
    for (bool done = false; !done; ++progress.rows) {
      shared_.weight_pipeline.consumer_wait(progress.tile_count++);
      const float2 rescale_factors = factors.rescale_factors;
      done = make_warp_uniform(shared_.weights_are_last != 0);
      if (make_warp_uniform(rescale_factors.x != 1 || rescale_factors.y != 1)) rescale(rescale_factors);
      accumulate(progress.rows.stage);
      inverse_sums = factors.inverse_sums;
      shared_.weight_pipeline.consumer_release(0);
    }
    rescale(inverse_sums);
  }

  WINNOW_DEVICE auto get_accumulators() const -> const Accumulator<128> (&)[2] { return accumulator_; }

  /// Adjacent lanes exchange pairs, so that a store fills whole sectors.
  template <class T>
  WINNOW_DEVICE void store(const AttentionOutput& output, const WorkTile& work) {
    const unsigned thread = keep_in_register(thread_);  // Otherwise all addresses are hoisted, and spilled.
    const bool odd = thread % 2 == 1;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int head = static_cast<int>(thread / 32 * 16 + thread % 32 / 4) + 8 * half;
      T* row = reinterpret_cast<T*>(output.values.bytes.at(work.stored_split, work.token, work.first_head + head)) +
               group_ * group_columns + thread % 4 / 2 * 4 + (odd ? 8 : 0);
#pragma unroll
      for (int column = 0; column < group_columns; column += 16) {
        const float* held = &accumulator_[column / mma_columns][column % mma_columns / 2 + 2 * half];
        const auto first = to_pack<T>(Floats<2>{held[0], held[1]});
        const auto second = to_pack<T>(Floats<2>{held[4], held[5]});
        Pack<T, 4> four;
#pragma unroll
        for (int i = 0, words = sizeof(T) / 2; i < words; ++i) {
          const std::uint32_t exchanged = __shfl_xor_sync(~0U, odd ? +first.words[i] : +second.words[i], 1);
          four.words[i] = odd ? exchanged : +first.words[i];
          four.words[words + i] = odd ? +second.words[i] : exchanged;
        }
        store_pack<true>(row + column, four, head < work.heads ? 4 : 0);
      }
    }
  }

 private:
  static constexpr int group_columns = specialized_latent / 2;
  static constexpr int mma_columns = 128;
  static constexpr int mma_count = group_columns / mma_columns;
  using Tile = Accumulator<mma_columns>;

  /// Releases the rows 16 at a time.
  WINNOW_DEVICE void accumulate(int stage) {
    const TileDescriptor<64> weights(&shared_.weights);
    const TileDescriptor<64> rows(shared_.latent[stage] + group_ * group_columns / 64);
    const bool releases_rows = thread_ % 32 < 32 / value_warps;
    wgmma_fence();
#pragma unroll
    for (int k_block = 0; k_block < load_warps; ++k_block) {
#pragma unroll
      for (int i = 0; i < mma_count; ++i) {
        wgmma<bfloat16, true, true>(accumulator_[i], weights.at_k_block(k_block),
                                    rows.at_rows(i * mma_columns / 64, warp_keys * k_block));
      }
      wgmma_commit();
      if (k_block == 0) continue;
      wgmma_wait<1>();
      if (releases_rows) shared_.used[stage][k_block - 1].arrive();
    }
    wgmma_wait<0>();
    if (releases_rows) shared_.used[stage][load_warps - 1].arrive();
#pragma unroll
    for (Tile& sums : accumulator_) sums.fence_operands();
  }

  WINNOW_DEVICE void rescale(float2 factors) {
#pragma unroll
    for (int i = 0; i < mma_count * Tile::size; ++i)
      accumulator_[i / Tile::size][i % Tile::size] *= i % 4 < 2 ? factors.x : factors.y;
  }

  Shared& shared_;
  int group_;
  unsigned thread_;
  Tile accumulator_[mma_count] = {};
};

}  // namespace winnow::detail::sm90::shared_operand
