#include <winnow/prefill_plan.hpp>

#include <limits>
#include <numeric>

#include "oracle/regions.hpp"
#include "support/errors.hpp"
#include "support/spaces.hpp"
#include "support/views.hpp"

namespace winnow::test {

using oracle::Ints;

TEST_CASE("make_indptr sums the rows' lengths", "[plan]") {
  const Ints positions{0, 7, 8, 100};
  CHECK(make_indptr(positions, 3)[4] == 39);
  CHECK(to_vector(make_indptr(positions, 3)) == Ints{0, 1, 9, 18, 39});
  CHECK(to_vector(make_indptr(Ints{}, 3)) == Ints{0});
  const auto pairs = to_view<Kokkos::DefaultHostExecutionSpace>(positions, 2, 2);
  CHECK(to_vector(make_indptr(Kokkos::subview(pairs, Kokkos::ALL, 1), 1)) == Ints{0, 8, 13});
}

TEST_CASE("make_indptr matches the oracle at every position", "[plan]") {
  const int region_count = GENERATE(1, 2, 513);
  Ints positions(5000);
  std::iota(positions.begin(), positions.end(), 0);
  const std::vector<std::int64_t> regions(region_count);
  Ints expected{0};
  for (const int position : positions) {
    expected.push_back(expected.back() + static_cast<int>(oracle::region_positions(regions, position).size()));
  }
  CHECK((to_vector(make_indptr(positions, region_count)) == expected));
}

TEST_CASE("make_indptr rejects what it cannot plan", "[plan]") {
  constexpr int largest = std::numeric_limits<int>::max();
  const auto get_call_error = [](const Ints& positions, int count) {
    return get_error_message([&] { make_indptr(positions, count); });
  };
  CHECK_THAT(get_call_error({1}, 0), ContainsSubstring("region_count is 0"));
  CHECK(get_call_error({1, -4, -1}, 3) ==
        "winnow::make_indptr: positions[1] is -4, expected at least 0 and at most 2147483647");
  CHECK_THAT(get_call_error(Ints(1 << 20, 2047), 513), ContainsSubstring("overflows int32; plan fewer rows at once"));
  CHECK_THAT(get_call_error({largest}, largest), ContainsSubstring("overflows int32"));
  CHECK(make_indptr(Ints{largest - 1}, largest)[1] == largest);
}

TEST_ON_EACH_SPACE("chunks slice one device prefix, and keep it alive", "[plan]") {
  PrefillChunk<TestType> last;
  {
    Context<TestType> ctx;
    const auto chunks = make_prefill_chunks(ctx, Ints{0, 7, 8, 100, 3}, 2, {.chunk_rows = 3});
    REQUIRE(chunks.size() == 2);
    CHECK(to_vector(chunks[0].cu_k) == Ints{0, 1, 9, 18});
    CHECK(chunks[0].max_length == 9);
    CHECK(chunks[1].cu_k_device.data() == chunks[0].cu_k_device.data() + 3);
    last = chunks[1];
  }
  CHECK(Ints{last.first_row, last.rows, last.total_tokens, last.max_length} == Ints{3, 2, 25, 21});
  CHECK(to_vector(last.cu_q) == Ints{0, 1, 2});
  CHECK(to_vector(last.cu_q_device) == Ints{0, 1, 2});
  CHECK(to_vector(last.cu_k) == Ints{0, 21, 25});
  CHECK(to_vector(last.cu_k_device) == Ints{18, 39, 43});
}

TEST_ON_EACH_SPACE("chunks have 32 rows, and no positions give none", "[plan]") {
  Context<TestType> ctx;
  for (const int rows : {0, 1, 32, 33, 64}) {
    CHECK(std::ssize(make_prefill_chunks(ctx, Ints(rows), 0)) == (rows + 31) / 32);
  }
  CHECK_THAT(get_error_message([&] { make_prefill_chunks(ctx, Ints{1}, -1); }), ContainsSubstring("topk is -1"));
  CHECK_THAT(get_error_message([&] { make_prefill_chunks(ctx, Ints{1}, 1, {0}); }),
             ContainsSubstring("chunk_rows is 0"));
  CHECK_THAT(get_error_message([&] { make_prefill_chunks(ctx, Ints(1 << 20, 2047), 512); }),
             ContainsSubstring("overflows"));
  CHECK_THAT(get_error_message([&] { make_prefill_chunks(ctx, Ints{-1}, 1); }),
             ContainsSubstring("positions[0] is -1"));
}

}  // namespace winnow::test
