#include <winnow/types.hpp>

#include <bit>
#include <cmath>
#include <limits>

#include "oracle/formats.hpp"
#include "support/spaces.hpp"
#include "support/views.hpp"

namespace winnow::test {

template <class To, class From>
struct Convert {
  const From* from;
  To* to;
  KOKKOS_FUNCTION void operator()(int i) const { to[i] = static_cast<To>(from[i]); }
};

namespace {

template <class Exec, class To, class From>
std::vector<To> convert_on(const std::vector<From>& values) {
  const auto from = to_view<Exec>(values);
  const auto to = allocate<Exec, To>(values.size());
  Kokkos::parallel_for(Kokkos::RangePolicy<Exec>(0, values.size()), Convert<To, From>{from.data(), to.data()});
  return to_vector(to);
}

template <class T>
constexpr std::uint32_t code_count = 1U << (8 * sizeof(T));

template <class Exec, class T>
void check_decoding(const oracle::FloatFormat& format) {
  std::vector<T> codes(code_count<T>);
  for (std::uint32_t code = 0; code < code_count<T>; ++code) codes[code] = T::from_bits(code);
  const std::vector<float> values = convert_on<Exec, float>(codes);
  std::vector<std::uint32_t> wrong;
  for (std::uint32_t code = 0; code < code_count<T>; ++code) {
    const double expected = format.decode(code);
    const bool same = values[code] == expected && std::signbit(values[code]) == std::signbit(expected);
    if (std::isnan(expected) ? !std::isnan(values[code]) : !same) wrong.push_back(code);
  }
  CHECK(wrong.empty());
}

/// Every bfloat16, each tie between two of the format's codes, and the floats beside each tie.
template <class Exec, class T>
void check_encoding(const oracle::FloatFormat& format) {
  std::vector<float> values(code_count<bfloat16>);
  for (std::uint32_t bits = 0; bits < code_count<bfloat16>; ++bits) values[bits] = std::bit_cast<float>(bits << 16);
  for (std::uint32_t code = 1; code < code_count<T>; ++code) {
    const auto tie = static_cast<float>((format.decode(code - 1) + format.decode(code)) / 2);
    values.insert(values.end(), {tie, std::nextafter(tie, 0.0F), std::nextafter(tie, 2 * tie)});
  }
  const std::vector<T> codes = convert_on<Exec, T>(values);
  std::vector<float> wrong;
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (codes[i].bits != format.encode(values[i])) wrong.push_back(values[i]);
  }
  CHECK(wrong.empty());
}

constexpr float nan = std::numeric_limits<float>::quiet_NaN();

}  // namespace

TEST_CASE("the oracle's formats have their published values", "[types]") {
  CHECK(oracle::e4m3.decode(0x01) == 0x1p-9);
  CHECK(oracle::e4m3.decode(0x38) == 1);
  CHECK(oracle::e4m3.decode(0xFE) == -448);
  CHECK(std::isnan(oracle::e4m3.decode(0xFF)));
  CHECK(oracle::bf16.decode(0x4049) == 3.140625);
  CHECK(oracle::f16.decode(0x0001) == 0x1p-24);
  CHECK(oracle::f16.decode(0x7BFF) == 65504);
  CHECK(oracle::f16.encode(65519) == 0x7BFF);
  CHECK(oracle::f16.encode(65520) == 0x7C00);
}

TEST_ON_EACH_SPACE("every code decodes to the oracle's value", "[types]") {
  check_decoding<TestType, float8_e4m3>(oracle::e4m3);
  check_decoding<TestType, bfloat16>(oracle::bf16);
  check_decoding<TestType, float16>(oracle::f16);
}

TEST_ON_EACH_SPACE("encoding rounds to nearest even", "[types]") {
  check_encoding<TestType, float8_e4m3>(oracle::e4m3);
  check_encoding<TestType, bfloat16>(oracle::bf16);
  check_encoding<TestType, float16>(oracle::f16);
}

TEST_ON_EACH_SPACE("FP8 saturates and keeps NaN", "[types]") {
  const auto codes = convert_on<TestType, float8_e4m3>(std::vector<float>{272, 288, 1000, nan});
  CHECK(std::vector<int>{codes[0].bits, codes[1].bits, codes[2].bits, codes[3].bits} ==
        std::vector{0x78, 0x79, 0x7E, 0x7F});
}

}  // namespace winnow::test
