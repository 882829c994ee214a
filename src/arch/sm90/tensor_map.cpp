#include "arch/sm90/tensor_map.hpp"

#include <winnow/error.hpp>

#include <string>

#include "core/backend.hpp"

namespace winnow::detail::sm90 {
namespace {

constexpr int token_axis = 1;

/// Gets the function from the runtime, so that the library does not link the driver.
auto* find_encoder() {
  void* function = nullptr;
  check_cuda(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault),
             "winnow: cuTensorMapEncodeTiled");
  if (function == nullptr) throw Error("winnow: the CUDA driver has no cuTensorMapEncodeTiled");
  return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
}

}  // namespace

bool TensorMap::can_describe(const Rows& rows, const Shape& shape) {
  for (int axis = 0; axis < 3; ++axis) {
    const std::int64_t stride = rows.stride[axis];
    const bool is_valid = stride >= (axis == token_axis ? 1 : 0) && stride % 8 == 0 && stride < std::int64_t{1} << 39;
    if (shape[axis] == 0 || (shape[axis] > 1 && !is_valid)) return false;
  }
  return shape[3] > 0 && reinterpret_cast<std::uintptr_t>(rows.data) % 16 == 0;
}

TensorMap::TensorMap(const Rows& rows, const Shape& shape, int box_tokens, int box_heads) {
  static const auto encode = find_encoder();
  // The driver counts axes from the innermost.
  cuuint64_t extents[4] = {static_cast<cuuint64_t>(shape[3])};
  cuuint64_t strides[3];
  for (int axis = 0; axis < 3; ++axis) {
    const bool is_unit_axis = shape[axis] == 1 || rows.stride[axis] == 0;
    extents[3 - axis] = is_unit_axis ? 1 : shape[axis];
    strides[2 - axis] = 2 * (is_unit_axis ? round_up(shape[3], 8) : rows.stride[axis]);
  }
  last_batch_ = static_cast<int>(extents[3]) - 1;
  last_head_ = static_cast<int>(extents[1]) - 1;
  const cuuint32_t box[4] = {64, static_cast<cuuint32_t>(box_heads), static_cast<cuuint32_t>(box_tokens), 1};
  const cuuint32_t element_strides[4] = {1, 1, 1, 1};
  const CUresult result =
      encode(&map_, CU_TENSOR_MAP_DATA_TYPE_UINT16, 4, const_cast<std::uint16_t*>(rows.data), extents, strides, box,
             element_strides, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
             CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result != CUDA_SUCCESS) throw Error("winnow: cuTensorMapEncodeTiled gave error " + std::to_string(result));
}

}  // namespace winnow::detail::sm90
