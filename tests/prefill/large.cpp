// Offsets past 32 bits. The arrays are mostly gaps, which are never touched.
#include <winnow/prefill.hpp>

#include "runner.hpp"
#include "support/numbers.hpp"
#include "support/spaces.hpp"

namespace winnow::test {

TEST_ON_EACH_SPACE("a gather of 65536 rows gets its last row right", "[large]") {
  Ints positions(65536);
  for (int row = 0; row < 65536; ++row) positions[row] = row % 23;
  const Problem problem({.positions = positions, .columns = 2, .width = 2, .groups = 1, .heads = 0});
  const bool same = Runner<TestType>::gather(problem) == problem.gathered(0);
  CHECK(same);
}

TEST_ON_EACH_SPACE("cache pages and output rows past 2^31 and 2^32 bytes are their own", "[large]") {
  constexpr int width = 64;
  constexpr std::int64_t stride = (1 << 30) + 1024;  // In elements.
  constexpr std::int64_t outputs = 8 * 2 * width;
  const auto memory = allocate<TestType, bfloat16>(2 * stride + outputs + 2 * width);
  const auto piece = [&](std::int64_t start, int count) {
    return Array<TestType, bfloat16>(memory.data() + start, count);
  };
  Context<TestType> ctx;
  const KvCache<TestType> cache{{memory.data(), {3, 1, 8, 2 * width}, {stride, 0, 2 * width, 1}},
                                to_view<TestType>(Ints{0, 1, 2}, 3, 1)};
  const auto counting = to_view<TestType>(Ints{0, 1, 2, 3});
  const auto zeros = filled<TestType>(0, 3);
  std::vector<bfloat16> rows;
  for (const float value : {1.0F, 2.0F, 3.0F}) rows.insert(rows.end(), width, bfloat16(value));
  const auto tokens = to_view<TestType>(rows, 3, 1, width);
  append_kv(ctx, tokens, tokens, {counting, zeros}, cache);

  const QueryRows<TestType> queries{to_view<TestType>(Ints{0, 1, 2}), zeros};
  using Flat = typename TokenRows<TestType>::Flat;
  gather_prefill_kv(ctx, cache, queries, filled<TestType>(0, 3, 1), counting,
                    Flat(memory.data() + outputs, {3, width}, {stride, 1}),
                    Flat(memory.data() + outputs + width, {3, width}, {stride, 1}));
  const auto attended = allocate<TestType, bfloat16>(3, 1, 1, width);
  region_attention(ctx, filled<TestType>(bfloat16(0), 3, 1, 1, width), cache, queries, filled<TestType>(0, 3, 1, 1), 1,
                   attended);
  ctx.check();
  CHECK(upcast(to_vector(attended)) == upcast(rows));
  for (int row = 0; row < 3; ++row) {
    CHECK(upcast(to_vector(piece(row * stride, 2 * width))) == oracle::Vector(2 * width, row + 1));
    CHECK(upcast(to_vector(piece(row * stride + outputs, 2 * width))) == oracle::Vector(2 * width, row + 1));
  }
}

}  // namespace winnow::test
