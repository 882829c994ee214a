// The PV consumer: output[column, head] += rows^T weights. A warp takes 64 columns.
#pragma once

#include "attention/mla/sm90/softmax.hpp"
#include "attention/mla/sm90/whole_rows.hpp"

namespace winnow::detail::sm90 {

/// The values of one head that a thread holds: a pair of columns from each 16 of its warp's 64.
inline constexpr int vector_size = 8;

template <class C>
class PvConsumer {
 public:
  WINNOW_DEVICE PvConsumer(Shared<C>& shared, int warp, int lane)
      : shared_(shared),
        warp_(warp),
        lane_(lane),
        row_offset_(keep_in_register(get_row_offset())),
        first_ratio_(keep_in_register(lane % 4 * 4)) {}

  WINNOW_DEVICE void run(Progress<C::stages>& progress, WarpSoftmax<C>& softmax) {
    for_each_valid_tile(shared_, progress, [&](PipelineState<C::stages> state, int phase) {
      if (softmax.compute_weights(state.stage, phase)) rescale();
      accumulate(state);
    });
  }

  WINNOW_DEVICE auto get_accumulators() const -> const Accumulator<C::heads> (&)[4] { return accumulator_; }

  /// Rotates each pair of adjacent columns by the inverse of its entry in `rotations`: a cosine and a sine.
  WINNOW_DEVICE void rotate_back(const float2* rotations) {
#pragma unroll
    for (int i = 0; i < blocks * Tile::size; ++i) {
      if (i % 8 == 0) __syncwarp();  // Otherwise the products are hoisted, and spilled.
      float* values = accumulator_[i / Tile::size].values + i % Tile::size;
      const int first_pair = i / Tile::size * 8;
      if constexpr (!C::fp8_latent) {  // Adjacent rows hold a pair.
        const float2 rotation = rotations[first_pair + i / 2 % 2 * 4 + lane_ / 8];
        const float sine = lane_ / 4 % 2 == 1 ? -rotation.y : rotation.y;
        values[0] = fmaf(values[0], rotation.x, __shfl_xor_sync(~0U, values[0], 4) * sine);
      } else if (i % 4 < 2) {
        rotate_pair(values[0], values[2], rotations[first_pair + lane_ / 4], -1);
      }
    }
  }

  /// Calls `visit(head, vector, values)` with the accumulator of the first `heads` heads, times their final factors.
  template <class Visit>
  WINNOW_DEVICE void for_each_vector(int heads, const Visit& visit) {
    const unsigned lane = keep_in_register(lane_);  // Otherwise the addresses are hoisted, and spilled.
    const bool odd = lane / 4 % 2 == 1;
#pragma unroll
    for (int column = 0; column < C::heads / 4; ++column) {
      const float factor = shared_.final_factor[get_head(column, lane)];
      Floats<vector_size> values;
#pragma unroll
      for (int block = 0; block < blocks; ++block) {
        float top = factor * accumulator_[block][column / 2 * 4 + column % 2];
        float bottom = factor * accumulator_[block][column / 2 * 4 + column % 2 + 2];
        if constexpr (!C::fp8_latent) {  // The two are 8 columns apart, so adjacent rows exchange one.
          const float exchanged = __shfl_xor_sync(~0U, odd ? top : bottom, 4);
          top = odd ? exchanged : top;
          bottom = odd ? bottom : exchanged;
        }
        values[2 * block] = top;
        values[2 * block + 1] = bottom;
      }
      if (get_head(column, lane) < heads) visit(get_head(column, lane), warp_ * 8 + lane / 4, values);
    }
  }

  /// Returns the column of value `i` of a vector, for an even `i`.
  WINNOW_DEVICE static int get_column(unsigned vector, int i) {
    return vector / 8 * warp_columns + i / 2 * 16 + (C::fp8_latent ? vector % 8 * 2 : vector % 8 + vector % 2 * 7);
  }

 private:
  using Tile = Accumulator<C::heads>;
  static constexpr int warp_columns = specialized_latent / value_warps;
  static constexpr int blocks = warp_columns / 16;
  static constexpr int block_bytes = C::fp8_latent ? 16 : 32;
  static constexpr int load_blocks = 32 / block_bytes;  // Per ldmatrix.
  static constexpr int mma_count = tile_keys / 16 * blocks;
  /// MMAs per commit group. The registers beside the accumulator hold the A operands of two groups.
  static constexpr int commit_size = C::heads == 64 ? 2 : blocks;
  static constexpr int warp_groups = ceil_div(warp_columns, C::group_width);

  WINNOW_DEVICE bool is_tail() const { return C::has_tail && warp_ == value_warps - 1; }

  /// Returns this lane's ldmatrix address within a block of rows.
  WINNOW_DEVICE std::uint32_t get_row_offset() const {
    const int key = lane_ / 16 * 8 + lane_ % 8;  // For 16-bit values.
    if (is_tail()) return key * C::row_stride + lane_ / 8 % 2 * 16 + C::code_width;
    if (C::fp8_latent) return lane_ % 16 * C::row_stride + lane_ / 16 * 16 + warp_ * warp_columns;
    return SwizzledTile<warp_keys>::offset_of(key, lane_ / 8 % 2) + warp_ * sizeof(SwizzledTile<warp_keys>);
  }

  /// The head in one of the `heads / 4` accumulator columns that `lane` holds.
  WINNOW_DEVICE static int get_head(int column, unsigned lane) { return column / 2 * 8 + lane % 4 * 2 + column % 2; }

  WINNOW_DEVICE void rescale() {
#pragma unroll
    for (int i = 0; i < Tile::size; i += 4) {
      const float2 factors = *reinterpret_cast<const float2*>(&shared_.rescale_factor[get_head(i / 2, lane_)]);
#pragma unroll
      for (int j = 0; j < 4 * blocks; ++j) accumulator_[j / 4][i + j % 4] *= j % 2 == 0 ? factors.x : factors.y;
    }
  }

  /// Converts the FP8 values of 8 keys and 16 columns to two matrices. The transposing load gives a lane two adjacent
  /// columns of two keys, so an accumulator's rows r and r + 8 are columns 2 r and 2 r + 1.
  WINNOW_DEVICE static void upcast(std::uint32_t codes, std::uint32_t ratios, std::uint32_t* matrices) {
    upcast_fp8x4(__byte_perm(codes, 0, 0x3120), matrices[0], matrices[1]);
#pragma unroll
    for (int i = 0; C::scaled && i < 2; ++i) {
      matrices[i] = bit_cast<std::uint32_t>(__hmul2(bit_cast<__half2>(matrices[i]), bit_cast<__half2>(ratios)));
    }
  }

  /// MMA p takes k-block p / `blocks` of the keys, and block p % `blocks` of 16 columns in each warp.
  WINNOW_DEVICE void accumulate(PipelineState<C::stages> state) {
    const auto& scales = shared_.scales[state.stage];
    const unsigned first_block = get_ring_block<C>(state, 0);
    const std::uint32_t address = get_shared_address(shared_.buffers.rows[first_block]) + row_offset_;
    const auto load = [&](int p) {
      const bool wraps = C::has_partial_stage && first_block + p / blocks >= C::ring_blocks;
      const std::uint32_t column =
          C::fp8_latent ? address + p % blocks * block_bytes : address ^ p % blocks * block_bytes;
      return load_fragment<true>(column + (p / blocks - (wraps ? C::ring_blocks : 0)) * C::block_bytes);
    };
    const TileDescriptor<C::heads> weights(&shared_.buffers.weights);
    Fragment loaded;
    Fragment next = load(0);
    uint2 ratios[warp_groups] = {};
#pragma unroll
    for (int first = 0; first < mma_count; first += commit_size) {
#pragma unroll
      for (int i = 0; C::scaled && i < warp_groups; ++i) {
        if (i * blocks / warp_groups / commit_size != first % blocks / commit_size) continue;
        const int group = C::group_width > warp_columns ? warp_ / 2 : warp_ * warp_groups + i;
        ratios[i] = *reinterpret_cast<const uint2*>(&scales.ratios[group][first / blocks * 16 + first_ratio_]);
      }
      if (first > commit_size) wgmma_wait<1>();
      Fragment a[commit_size];
      if (is_tail()) {
#pragma unroll
        for (int p = first; p < first + commit_size; ++p)
          a[p - first] = load_fragment<true>(address + p % blocks * 32 + p / blocks * C::block_bytes);
      } else {
#pragma unroll
        for (int i = 0; i < commit_size; ++i) {
          const int p = first + i;
          if (p % load_blocks == 0) {
            loaded = next;
            if (p + load_blocks < mma_count) next = load(p + load_blocks);
          }
          if constexpr (C::fp8_latent) {
            const uint2 block_ratios = ratios[p % blocks * warp_groups / blocks];
            upcast(loaded.matrix[p % 2 * 2], block_ratios.x, a[i].matrix);
            upcast(loaded.matrix[p % 2 * 2 + 1], block_ratios.y, a[i].matrix + 2);
          } else {
            a[i] = loaded;
          }
        }
      }
      wgmma_fence();
#pragma unroll
      for (int i = 0; i < commit_size; ++i) {
        wgmma<typename C::Operand>(accumulator_[(first + i) % blocks], a[i], weights.at_k_block(first / blocks));
      }
      wgmma_commit();
    }
    wgmma_wait<0>();
#pragma unroll
    for (Tile& sums : accumulator_) sums.fence_operands();
  }

  Shared<C>& shared_;
  int warp_;
  int lane_;
  std::uint32_t row_offset_;
  int first_ratio_;
  Tile accumulator_[blocks] = {};
};

}  // namespace winnow::detail::sm90
