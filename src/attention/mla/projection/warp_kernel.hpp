// A batched GEMM for few tokens, with operands in registers. A warp takes 32 outputs of one head for 16 or 32 `Tokens`,
// 128 inputs at a time. With `SplitK` a team's warps divide the inputs; otherwise they take adjacent outputs.
#pragma once

#include "attention/mla/projection/projection.hpp"
#include "cache/codec.hpp"
#include "gemm/warp_gemm.hpp"
#include "launch/launch.hpp"
#include "primitives/async_copy.hpp"
#include "primitives/streaming.hpp"

namespace winnow::detail {

inline constexpr int projection_threads = 128;
inline constexpr int warp_outputs = 32;
inline constexpr int input_slice = 128;

template <class Team, class Weight, bool SplitK, bool Aligned, int Tokens>
class ProjectionWarp {
 public:
  WINNOW_INLINE ProjectionWarp(const Team& team, const Projection& projection, int head, int first_output,
                               int first_token)
      : team_(team),
        params_(projection),
        gemm_(team),
        first_output_(first_output),
        valid_tokens_(projection.tokens - first_token),
        codes_(projection.codes.at(head, first_output + gemm_.get_first_b_row()) +
               gemm_.get_first_k() * sizeof(Weight)),
        scales_(projection.scales && first_output < projection.outputs
                    ? projection.scales.at(head, first_output >> projection.row_shift)
                    : nullptr),
        input_(projection.input.at(first_token + gemm_.get_first_a_row(), head) + gemm_.get_first_k()),
        output_(projection.output.at(first_token + gemm_.get_first_a_row(), head) + first_output +
                gemm_.get_first_output()) {}

  /// A split-K projection depends on the kernel that writes its input, and loads its first weights before it waits.
  WINNOW_INLINE void run() {
    constexpr int k_stride = input_slice * (SplitK ? Team::warps : 1);
    if (!SplitK) team_.wait_for_primary_kernel();
    int first = SplitK ? team_.warp() * input_slice : 0;
    do {
      Weights weights[halves];
      WINNOW_UNROLL
      for (int half = 0; half < halves; ++half) weights[half] = load_weights(first + half * Gemm::k_block_width);
      if (SplitK && first < k_stride) team_.wait_for_primary_kernel();
      if constexpr (Tokens > 16) {
        add_by_halves(weights, first);
        break;  // One iteration only: a loop would need more address registers than there are.
      } else {
        add_at_once(weights, first);
      }
    } while ((first += k_stride) < params_.inputs);

    if constexpr (SplitK && Team::is_simt) {
      reduce_k_splits();
    } else {
      WINNOW_UNROLL
      for (int i = 0; i < Gemm::thread_a_rows; ++i) store(i, accumulator_[i]);
    }
  }

 private:
  using Gemm = WarpGemm<Team, Tokens>;
  using Inputs = Pack<bfloat16, Gemm::vector_size>;
  static constexpr int halves = input_slice / Gemm::k_block_width;

  struct Weights {
    Pack<Weight, Gemm::vector_size> rows[Gemm::thread_b_rows];
    float scale;
  };

  WINNOW_INLINE void add_at_once(const Weights (&weights)[halves], int first) {
    Inputs inputs[halves][Gemm::thread_a_rows];
    WINNOW_UNROLL
    for (int i = 0; i < get_thread_tokens(); ++i) {
      WINNOW_UNROLL
      for (int half = 0; half < halves; ++half) inputs[half][i] = load_inputs(i, first + half * Gemm::k_block_width);
    }
    Floats<Gemm::thread_a_rows> factors[halves];
    WINNOW_UNROLL
    for (int i = 0; i < get_thread_tokens(); ++i) {
      Floats<halves> scales{weights[0].scale, weights[1].scale};
      if (!Aligned && params_.quantize_input) quantize(inputs, i, scales);
      factors[0][i] = scales[0];
      factors[1][i] = scales[1];
    }
    team_.warp_barrier();  // Keeps the compiler from moving later loads after the first MMAs.
    WINNOW_UNROLL
    for (int half = 0; half < halves; ++half) multiply_accumulate(weights[half], inputs[half], factors[half]);
  }

  /// The registers hold only half of a slice of 32 tokens.
  WINNOW_INLINE void add_by_halves(const Weights (&weights)[halves], int first) {
    WINNOW_UNROLL
    for (int half = 0; half < halves; ++half) {
      Inputs inputs[Gemm::thread_a_rows];
      Floats<Gemm::thread_a_rows> factors;
      WINNOW_UNROLL
      for (int i = 0; i < Gemm::thread_a_rows; ++i) {
        inputs[i] = load_inputs(i, first + half * Gemm::k_block_width);
        factors[i] = weights[half].scale;
        if (half == 0 && has_token(i)) prefetch_into_l1(get_inputs(i) + first + Gemm::k_block_width);
      }
      team_.warp_barrier();
      multiply_accumulate(weights[half], inputs, factors);
      team_.warp_barrier();
    }
  }

  [[nodiscard]] WINNOW_INLINE int count_values_from(int column) const {
    return params_.inputs - column - gemm_.get_first_k();
  }
  [[nodiscard]] WINNOW_INLINE bool has_token(int i) const {
    return gemm_.get_first_a_row() + i * Gemm::a_row_stride < valid_tokens_;
  }
  [[nodiscard]] WINNOW_INLINE const bfloat16* get_inputs(int i) const {
    return input_ + i * Gemm::a_row_stride * params_.input.stride[0];
  }

  [[nodiscard]] WINNOW_INLINE Weights load_weights(int column) const {
    Weights weights;
    WINNOW_UNROLL
    for (int i = 0, row = 0; i < Gemm::thread_b_rows; ++i, row += Gemm::b_row_stride) {
      const bool is_valid = first_output_ + gemm_.get_first_b_row() + row < params_.outputs;
      weights.rows[i] = load_streamed<Weight, Gemm::vector_size, Aligned>(
          codes_ + row * params_.codes.stride[1] + column * sizeof(Weight), is_valid ? count_values_from(column) : 0);
    }
    weights.scale =
        scales_ && column < params_.inputs ? scales_[(column >> params_.column_shift) * params_.scales.stride[2]] : 1;
    return weights;
  }

  [[nodiscard]] WINNOW_INLINE Inputs load_inputs(int i, int column) const {
    return load_pack<bfloat16, Gemm::vector_size, Aligned>(get_inputs(i) + column,
                                                           has_token(i) ? count_values_from(column) : 0);
  }

  [[nodiscard]] WINNOW_INLINE int get_thread_tokens() const {
    return Team::is_simt ? Gemm::thread_a_rows : min(valid_tokens_, Gemm::thread_a_rows);
  }

  WINNOW_INLINE void multiply_accumulate(const Weights& weights, const Inputs (&inputs)[Gemm::thread_a_rows],
                                         const Floats<Gemm::thread_a_rows>& factors) {
    typename Gemm::Vector operands[Gemm::thread_a_rows];
    WINNOW_UNROLL
    for (int i = 0; i < get_thread_tokens(); ++i) operands[i] = Gemm::to_operand(inputs[i]);
    WINNOW_UNROLL
    for (int row = 0; row < Gemm::thread_b_rows; ++row)
      Gemm::add(accumulator_, operands, Gemm::to_operand(weights.rows[row]), row, factors, valid_tokens_);
  }

  /// Replaces a token's inputs by E4M3 values, and multiplies each half's factor by the scale of its group.
  WINNOW_INLINE void quantize(Inputs (&inputs)[halves][Gemm::thread_a_rows], int token, Floats<halves>& factors) const {
    constexpr float amax_limit = 1200;
    Floats<halves> amax;
    WINNOW_UNROLL
    for (int half = 0; half < halves; ++half)
      amax[half] = warp_amax<Gemm::row_lanes>(team_, to_floats(inputs[half][token]));
    if (1 << params_.column_shift == input_slice) amax[0] = amax[1] = max(amax[0], amax[1]);
    WINNOW_UNROLL
    for (int half = 0; half < halves; ++half) {
      const float scale = min(amax[half], amax_limit) / fp8_max;
      const float inverse = min(1 / scale, std::numeric_limits<float>::max());
      Floats<Gemm::vector_size> values = to_floats(inputs[half][token]);
      WINNOW_UNROLL
      for (int k = 0; k < Gemm::vector_size; ++k) values[k] *= inverse;
      inputs[half][token] = to_pack<bfloat16>(to_floats(to_pack<float8_e4m3>(values)));
      factors[half] *= amax[half] == infinity ? infinity : scale;  // E4M3 would saturate an infinite input.
    }
  }

  /// Warp w sums row w of every warp's accumulator, in the order of the K slices.
  WINNOW_INLINE void reduce_k_splits() {
    auto* partial_sums = reinterpret_cast<Pack<float, Gemm::thread_outputs>(*)[Team::size]>(team_.scratch());
    WINNOW_UNROLL
    for (int i = 0; i < Gemm::thread_a_rows; ++i) partial_sums[i][team_.rank()] = to_pack<float>(accumulator_[i]);
    team_.barrier();
    if (team_.warp() >= Gemm::thread_a_rows) return;
    typename Gemm::Outputs total{};
    WINNOW_UNROLL
    for (int warp = 0; warp < Team::warps; ++warp) {
      const auto partial_sum = to_floats(partial_sums[team_.warp()][warp * Team::warp_size + team_.lane()]);
      WINNOW_UNROLL
      for (int i = 0; i < Gemm::thread_outputs; ++i) total[i] += partial_sum[i];
    }
    store(team_.warp(), total);
  }

  WINNOW_INLINE void store(int i, const typename Gemm::Outputs& sums) const {
    if (!has_token(i)) return;
    store_pack<Aligned>(output_ + i * Gemm::a_row_stride * params_.output.stride[0], to_pack<bfloat16>(sums),
                        params_.outputs - first_output_ - gemm_.get_first_output());
  }

  const Team& team_;
  const Projection& params_;
  Gemm gemm_;
  int first_output_;
  int valid_tokens_;
  // These point to this lane's first vector of its first row.
  const std::uint8_t* codes_;
  const float* scales_;
  const bfloat16* input_;
  bfloat16* output_;
  typename Gemm::Outputs accumulator_[Gemm::thread_a_rows] = {};
};

template <class Weight, bool SplitK, bool Aligned, int Tokens = 16>
struct ProjectionKernel {
  static constexpr int threads = projection_threads;
  static constexpr int teams_per_sm = Aligned && sizeof(Weight) == 1 && !SplitK && Tokens == 16 ? 5 : 4;
  static constexpr bool waits_for_primary_kernel = true;
  static constexpr std::size_t scratch_bytes = SplitK ? threads / 32 * warp_outputs * Tokens * sizeof(float) : 0;

  ProjectionKernel(const Projection& projection, bool is_simt)
      : projection(projection),
        team_outputs(warp_outputs * (is_simt && !SplitK ? threads / 32 : 1)),
        output_teams(ceil_div(projection.outputs, team_outputs)),
        token_teams(ceil_div(projection.tokens, Tokens)) {}

  [[nodiscard]] std::int64_t get_team_count() const {
    return std::int64_t{projection.heads} * output_teams * token_teams;
  }

  template <class Team>
  WINNOW_INLINE void operator()(const Team& team, unsigned first_team = 0) const {
    const unsigned index = team.league_rank() - first_team;
    const unsigned token_team = index / output_teams;
    const int first_output = static_cast<int>(index % output_teams) * team_outputs;
    ProjectionWarp<Team, Weight, SplitK, Aligned, Tokens>(team, projection, static_cast<int>(token_team / token_teams),
                                                          first_output + (SplitK ? 0 : team.warp() * warp_outputs),
                                                          static_cast<int>(token_team % token_teams) * Tokens)
        .run();
  }

  Projection projection;
  int team_outputs;
  unsigned output_teams;
  unsigned token_teams;
};

/// Calls `visit` with the kernel for the projection's type, alignment and size. All give a token the same bits.
template <class Exec, bool SplitK, class Visit>
void with_projection_kernel(const Device& device, const Projection& projection, const Visit& visit) {
  with_alignment<Exec>(projection.is_aligned(), [&](auto is_aligned) {
    if (!projection.fp8_codes)
      return visit(ProjectionKernel<bfloat16, SplitK, is_aligned()>(projection, is_simt<Exec>));
    const ProjectionKernel<float8_e4m3, SplitK, is_aligned()> kernel(projection, is_simt<Exec>);
    if constexpr (is_aligned()) {
      // Beyond one wave, it is profitable to upcast each weight once for twice the tokens.
      const bool exceeds_one_wave =
          projection.tokens > 16 && kernel.get_team_count() > kernel.teams_per_sm * device.sm_count;
      if (exceeds_one_wave && projection.inputs <= input_slice * (SplitK ? projection_threads / 32 : 1)) {
        return visit(ProjectionKernel<float8_e4m3, SplitK, true, 32>(projection, true));
      }
    }
    visit(kernel);
  });
}

}  // namespace winnow::detail
