// The blocks of the pages on masks and on region-sparse prefill.
#include "inputs.hpp"

namespace winnow::test {

#include "masks_3.inc"

TEST_CASE("the manual's masks", "[manual]") {
  constexpr int tokens = 70;
  Context<> ctx;
  const auto output = blank(1, tokens, 2, 64);
  const auto q = normal(1, tokens, 2, 64);
  const auto k = normal(1, tokens, 1, 64);
  const auto& v = k;
  SECTION("a tensor") {
    const auto tensor = normal(1, 1, tokens, tokens);
    const auto lse = blank<float>(1, tokens, 2);
#include "masks_1.inc"
    CHECK(is_written(lse));
  }
  SECTION("ragged input") {
    const auto cu_q = ints({0, 30, tokens});
    const auto& cu_k = cu_q;
    const auto flat = [](const auto& view) { return Kokkos::subview(view, 0, Kokkos::ALL, Kokkos::ALL, Kokkos::ALL); };
    [&](const auto& q, const auto& k, const auto& v, const auto& output) {
#include "masks_2.inc"
    }(flat(q), flat(k), flat(v), flat(output));
  }
  SECTION("a mask of one's own") {
    const auto document = filled<Exec>(0, tokens);
#include "masks_4.inc"
    masked_attention(ctx, q, k, v, map, output);
  }
  ctx.check();
  CHECK(is_written(output));
}

TEST_CASE("the manual's prefill", "[manual]") {
  Context<> ctx;
  const auto storage = filled<Exec>(float8_e4m3(1.0F), 2, 1, 16, 128);
  const auto block_table = ints({1, 0}, 1, 2);
  const float k_scale = 0.5F;
  const float v_scale = 0.25F;
  const auto k = normal(2, 1, 64);
  const auto& v = k;
  const RaggedBatch<> batch{ints({0, 2}), ints({17})};
#include "prefill_1.inc"

  const std::vector host_positions{17, 18};
  const auto positions = ints(host_positions);
  const auto owners = ints({0, 0});
  const auto output = blank(2, 1, 4, 64);
  SECTION("in place") {
    const auto q = normal(2, 1, 4, 64);
    const auto regions = ints({0, 2, 1, 2}, 2, 1, 2);
    const auto lse = blank<float>(2, 1, 4);
    const float scale = 0.125F;
#include "prefill_2.inc"
    ctx.check();
  }
  SECTION("through the gather") {
    const int topk = 1;
    const int group = 0;
    const auto regions = ints({0, 2, 1, 2}, 2, 2);
    const auto keys = blank(32, 1, 64);
    const auto values = blank(32, 1, 64);
    const auto chunk_q = normal(2, 4, 64);
    const auto chunk_output = Kokkos::subview(output, Kokkos::ALL, 0, Kokkos::ALL, Kokkos::ALL);
#include "prefill_3.inc"
    ctx.check();
  }
  CHECK(is_written(output));
}

}  // namespace winnow::test
