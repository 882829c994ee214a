// The blocks of the page on selection.
#include "inputs.hpp"

namespace winnow::test {

TEST_CASE("the manual's selection", "[manual]") {
  constexpr int tokens = 20;
  Context<> ctx;
  const RaggedBatch<> batch{ints({0, tokens}), ints({0})};
  const auto page_table = ints({1, 0}, 1, 2);
  const auto index_k = normal(tokens, 128);
  SECTION("tokens") {
    const auto key_codes = allocate<Exec, float8_e4m3>(2, 16, 128);
    const auto key_scales = blank<float>(2, 16);
    const auto index_q = normal(tokens, 4, 128);
    const auto q_codes = allocate<Exec, float8_e4m3>(tokens, 4, 128);
    const auto weights = normal<float>(tokens, 4);
    const auto indices = filled<Exec>(-2, tokens, 2);
#include "selection_1.inc"
    const auto chosen = to_vector(indices);
    CHECK(std::vector(chosen.begin(), chosen.begin() + 4) == std::vector{0, -1, 0, 1});
  }
  SECTION("regions") {
    const auto& block_table = page_table;
    const auto summary_codes = allocate<Exec, float8_e4m3>(2, 2, 128);
    const auto& gates = index_k;
    const auto tails = blank<float>(1, 8, 256);
    const auto q_codes = normal<float8_e4m3>(tokens, 1, 4, 128);
    const auto weights = normal<float>(tokens, 1, 4);
    const auto regions = filled<Exec>(-2, tokens, 1, 4);
#include "selection_2.inc"
    const auto chosen = to_vector(regions);
    CHECK(std::vector(chosen.end() - 4, chosen.end()) == std::vector{-1, 0, 1, 2});
  }
  SECTION("top-k") {
    const auto scores = to_view<Exec>(std::vector<float>{2, 1, 3, 9}, 1, 4);
    const auto lengths = ints({3});
    const auto indices = filled<Exec>(-2, 1, 2);
    const auto values = blank<float>(1, 2);
#include "selection_3.inc"
    CHECK(to_vector(indices) == std::vector{0, 2});
  }
  ctx.check();
}

}  // namespace winnow::test
