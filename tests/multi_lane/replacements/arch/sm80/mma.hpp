// The warp-wide instructions of src/arch/sm80/mma.hpp in scalar code, with the register layouts of the PTX ISA.
#pragma once

#include <cstring>

#include "arch/sm80/convert.hpp"

namespace winnow::detail {

struct alignas(16) Fragment {
  std::uint32_t matrix[4];
};

inline std::uint32_t get_shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(static_cast<const std::byte*>(pointer) - test::fibers::get_scratch());
}

/// Returns this lane's register of an 8 x 8 matrix whose row r is the 16 bytes at `get_row(r)`.
template <bool Transposed, class GetRow>
std::uint32_t gather_matrix(const GetRow& get_row) {
  const int lane = test::fibers::get_lane();
  const auto get_element = [&](int i) -> std::uint32_t {
    return Transposed ? get_row(lane % 4 * 2 + i)[lane / 4] : get_row(lane / 4)[lane % 4 * 2 + i];
  };
  return get_element(0) | get_element(1) << 16;
}

template <bool Transposed = false>
Fragment load_fragment(std::uint32_t row_address) {
  using test::fibers::Collective;
  // ldmatrix reads after the warp has converged, and UndefinedBehaviorSanitizer checks the row's alignment here.
  test::fibers::exchange(Collective::warp_barrier, nullptr, 0);
  const uint4 row = *static_cast<const uint4*>(__cvta_shared_to_generic(row_address));
  const auto* rows = test::fibers::exchange(Collective::load_matrix, &row, sizeof(row));
  Fragment fragment;
  for (int i = 0; i < 4; ++i) {
    fragment.matrix[i] =
        gather_matrix<Transposed>([&](int r) { return reinterpret_cast<const std::uint16_t*>(rows + 8 * i + r); });
  }
  return fragment;
}

inline std::uint32_t transpose_matrix(std::uint32_t matrix) {
  const auto* slots = test::fibers::exchange(test::fibers::Collective::load_matrix, &matrix, sizeof(matrix));
  std::uint16_t rows[8][8];
  for (int lane = 0; lane < 32; ++lane) std::memcpy(&rows[lane / 4][lane % 4 * 2], slots + lane, 4);
  return gather_matrix<true>([&](int r) { return rows[r]; });
}

template <class T = bfloat16>
[[gnu::no_sanitize("address", "undefined")]] void multiply_add(float (&accumulator)[4], const Fragment& a,
                                                               std::uint32_t b_low, std::uint32_t b_high) {
  const float2 operands[] = {unpack_pair<T>(a.matrix[0]), unpack_pair<T>(a.matrix[2]), unpack_pair<T>(a.matrix[1]),
                             unpack_pair<T>(a.matrix[3]), unpack_pair<T>(b_low),       unpack_pair<T>(b_high)};
  // Each of a quad's lanes has four values of K for the A rows `quad` and `quad` + 8, and then for the B row `quad`.
  const auto* slots = reinterpret_cast<const float (*)[16]>(
      test::fibers::exchange(test::fibers::Collective::multiply, operands, sizeof(operands)));
  const int lane = test::fibers::get_lane();
  for (int i = 0; i < 4; ++i) {
    for (int source = 0; source < 4; ++source) {
      const float* a_values = slots[lane / 4 * 4 + source] + i / 2 * 4;
      const float* b_values = slots[(lane % 4 * 2 + i % 2) * 4 + source] + 8;
      for (int k = 0; k < 4; ++k) accumulator[i] += a_values[k] * b_values[k];
    }
  }
}

}  // namespace winnow::detail
