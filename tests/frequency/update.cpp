#include <winnow/frequency_data.hpp>

#include "cases.hpp"
#include "support/errors.hpp"
#include "support/generate.hpp"
#include "support/guarded_tensor.hpp"
#include "support/spaces.hpp"

namespace winnow::test {

TEST_ON_EACH_SPACE("the worked example of a frequency update", "[update]") {
  const FrequencyData<TestType> table({{5, 2, 9, 1, -1, 0, 7, 1, -1, 0}, {0, 3, 5}});
  Context<TestType> ctx;
  update_frequency_data(ctx, table.data, table.offsets, to_view<TestType>(Ints{9, 3}));
  ctx.check();
  CHECK(table.to_host().data == Ints{5, 2, 9, 2, -1, 0, 7, 1, 3, 1});
  update_frequency_data(ctx, table.data, table.offsets, to_view<TestType>(std::vector<std::int64_t>{4, 8}));
  const auto error = catch_error([&] { ctx.check(); }).value_or(Error("nothing was thrown"));
  CHECK(error.fault() == Fault::frequency_row_full);
  CHECK(error.row() == 1);
  CHECK(table.to_host().data == Ints{5, 2, 9, 2, 4, 1, 7, 1, 3, 1});
}

TEST_ON_EACH_SPACE("a token after padding is still found", "[update]") {
  const FrequencyData<TestType> table({{-1, 0, 7, 1}, {0, 2}});
  Context<TestType> ctx;
  update_frequency_data(ctx, table.data, table.offsets, to_view<TestType>(Ints{7}));
  CHECK(table.to_host().data == Ints{-1, 0, 7, 2});
}

TEST_ON_EACH_SPACE("only the accepted tokens are counted", "[update]") {
  const FrequencyData<TestType> table(make_frequency_data({{}, {}, {}}, 3));
  const auto status = filled<TestType>(-7, 3);
  Context<TestType> ctx;
  update_frequency_data(ctx, table.data, table.offsets,
                        to_view<TestType>(Ints{5, 5, 7, 9, 1, 2, 3, 4, 1, 2, 3, 4}, 3, 4),
                        to_view<TestType>(Ints{3, 0, 5}), {.status = status});
  CHECK(table.to_host().data == Ints{5, 2, 7, 1, -1, 0, -1, 0, -1, 0, -1, 0, -1, 0, -1, 0, -1, 0});
  CHECK(to_vector(status) == statuses({Fault::none, Fault::none, Fault::bad_setting}));
}

TEST_ON_EACH_SPACE("bad tokens and offsets change nothing", "[update]") {
  const Ints before{-1, 0, -1, 0, -1, 0, -1, 0};
  const auto data = to_view<TestType>(before, 4, 2);
  const auto status = filled<TestType>(-7, 6);
  const std::vector<std::int64_t> tokens{-1, -2, (std::int64_t{1} << 32) + 5, 3, 3, 3};
  Context<TestType> ctx;
  update_frequency_data(ctx, data, to_view<TestType>(Ints{0, 1, 2, 3, 3, 5, 4}), to_view<TestType>(tokens),
                        {.status = status});
  CHECK(to_vector(data) == before);
  CHECK(to_vector(status) == statuses({Fault::none, Fault::none, Fault::token_out_of_range, Fault::frequency_row_full,
                                       Fault::bad_offsets, Fault::bad_offsets}));
}

TEST_ON_EACH_SPACE("updates of long segments are the oracle's at any block size", "[update]") {
  const int block_size = GENERATE(0, 32, 256, 1024);
  const std::vector<std::uint32_t> offsets{0, 1, 34, 1100, GENERATE(21000U, 101000U)};
  constexpr int per_row = 40;
  Ints expected;
  for (std::uint32_t i = 0; i < offsets.back(); ++i) {
    const bool padding = random_word(1, i) % 50 == 0;
    expected.insert(expected.end(), {padding ? -1 : static_cast<int>(i), padding ? 0 : 1});
  }
  const GuardedTensor<TestType, std::int32_t, 2> data(expected, {offsets.back(), 2}, {.offset = 1, .padding = 1});
  Ints tokens;
  Ints expected_status(4, 0);
  for (int row = 0; row < 4; ++row) {
    const std::uint32_t size = offsets[row + 1] - offsets[row];
    for (int i = 0; i < per_row; ++i) {
      tokens.push_back(static_cast<int>(offsets[row] + random_word(row, i / 2) % (2 * size)));
      if (!oracle::count_token(std::span(expected).subspan(2 * offsets[row], 2 * size), tokens.back())) {
        expected_status[row] = static_cast<int>(Fault::frequency_row_full);
      }
    }
  }
  const auto status = filled<TestType>(-7, 4);
  Context<TestType> ctx;
  update_frequency_data(ctx, data, to_view<TestType>(offsets), to_view<TestType>(tokens, 4, per_row),
                        filled<TestType>(per_row, 4), {.block_size = block_size, .status = status});
  CHECK((data.read() == expected));
  CHECK(to_vector(status) == expected_status);
}

TEST_ON_EACH_SPACE("a few long segments among many short ones are updated as the oracle's", "[update]") {
  const int batch = GENERATE(3, 150, 1100);
  TableCase table = make_skewed_table(batch, 40000);
  const auto data = to_view<TestType>(table.data, table.data.size() / 2, 2);
  const auto status = filled<TestType>(-7, batch);
  Context<TestType> ctx;
  // Known tokens near either end, new ones until the padding runs out, and bad ones.
  for (const int token : {5, 19990, 50000, 50000, 50001, 50002, -1, -2}) {
    CAPTURE(batch, token);
    std::vector<Fault> faults(batch);
    for (int row = 0; row < batch; ++row) faults[row] = table.count_token(row, token);
    update_frequency_data(ctx, data, to_view<TestType>(table.offsets), filled<TestType>(token, batch),
                          {.status = status});
    CHECK((to_vector(data) == table.data));
    CHECK((to_vector(status) == statuses(faults)));
  }
}

TEST_ON_EACH_SPACE("update_frequency_data rejects bad arguments", "[update]") {
  const FrequencyData<TestType> table(make_frequency_data({{1}, {2}}, 1));
  const auto tokens = filled<TestType>(0, 2);
  Context<TestType> ctx;
  CHECK_THROWS_WITH(update_frequency_data(ctx, table.data, table.offsets, filled<TestType>(0, 3)),
                    ContainsSubstring("offsets has shape [3], expected [4]"));
  CHECK_THROWS_WITH(update_frequency_data(ctx, filled<TestType>(0, 4, 3), table.offsets, tokens),
                    ContainsSubstring("data has shape [4, 3], expected [4, 2]"));
  CHECK_THROWS_WITH(update_frequency_data(ctx, table.data, table.offsets, tokens, {.block_size = 100}),
                    ContainsSubstring("block_size is 100"));
}

}  // namespace winnow::test
