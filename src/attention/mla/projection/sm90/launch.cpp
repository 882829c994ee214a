#include "attention/mla/projection/sm90/launch.hpp"

#include "attention/mla/projection/sm90/kernel.hpp"
#include "launch/launch.hpp"

namespace winnow::detail {
namespace {

using sm90::TensorMap;
namespace kernel = sm90::projection;

template <class T>
TensorMap::Rows get_rows(const Strided<T, 3>& rows) {
  return bit_cast<TensorMap::Rows>(with_leading_axis(rows));
}

TensorMap::Shape get_shape(const Projection& projection, int width) {
  return {1, projection.tokens, projection.heads, width};
}

/// Returns the number of teams for each of `matrix_count` matrices that ends the last wave first.
int plan_token_splits(int matrix_count, int tokens, int sm_count) {
  const int tiles = ceil_div(tokens, kernel::tile_tokens);
  const auto estimate_cost = [&](int splits) {
    constexpr int setup_tiles = 1;  // The time to load the weights.
    return std::int64_t{ceil_div(matrix_count * splits, sm_count)} * (ceil_div(tiles, splits) + setup_tiles);
  };
  int fastest = 1;
  for (int splits = 2; splits <= min(tiles, sm_count); ++splits) {
    if (estimate_cost(splits) < estimate_cost(fastest)) fastest = splits;
  }
  return fastest;
}

}  // namespace

bool supports_sm90_projection(const Projection& projection) {
  const int block_shift = find_highest_bit(kernel::block_width);
  const bool has_whole_blocks =
      (projection.inputs | projection.outputs) % kernel::block_width == 0 &&
      (!projection.scales || (projection.row_shift == block_shift && projection.column_shift == block_shift));
  const int block_count = (projection.inputs >> block_shift) * (projection.outputs >> block_shift);
  return has_whole_blocks && block_count <= kernel::max_blocks && projection.is_aligned() &&
         TensorMap::can_describe(get_rows(projection.input), get_shape(projection, projection.get_input_width())) &&
         TensorMap::can_describe(get_rows(projection.output), get_shape(projection, projection.get_output_width()));
}

bool can_rotate_in_projection(const NewTokens& rotation) {
  return rotation.rotary.width == kernel::rotary_width && rows_aligned(rotation.q_rotary, 16) &&
         rows_aligned(rotation.rotated_q, 16);
}

template <class Exec>
void launch_sm90_projections(const Call<Exec>& call, const char* label, const ProjectionLaunch& work) {
  static_assert(sizeof(kernel::Shared) <= 227 * 1024);
  const int matrix_count = work.projection_count * work.projections[0].heads;
  const int splits = plan_token_splits(matrix_count, work.projections[0].tokens, call.device().sm_count);
  kernel::Kernel params{{.inputs = {}, .outputs = {}, .work = work, .token_splits = splits}};
  for (int i = 0; i < work.projection_count; ++i) {
    const Projection& projection = work.projections[i];
    params.inputs[i] = {get_rows(projection.input), get_shape(projection, projection.get_input_width()),
                        kernel::tile_tokens};
    params.outputs[i] = {get_rows(projection.output), get_shape(projection, projection.get_output_width()), 16};
  }
  launch_extended(call, label, {matrix_count * splits, sizeof(kernel::Shared)}, params);
}

WINNOW_FUNCTION_INSTANCE(launch_sm90_projections, Kokkos::Cuda)

}  // namespace winnow::detail
