#include <winnow/batch.hpp>

#include <limits>
#include <numeric>

#include "support/batches.hpp"
#include "support/errors.hpp"
#include "support/guarded_tensor.hpp"
#include "support/spaces.hpp"

namespace winnow::test {

TEST_ON_EACH_SPACE("advance adds each sequence's new tokens", "[advance]") {
  Context<TestType> ctx;
  const auto lengths = to_view<TestType>(std::vector<std::uint32_t>{10, 0, 63, 7});
  advance(ctx, {to_view<TestType>(std::vector<std::uint32_t>{0, 1, 4, 4, 6}), lengths});
  ctx.check();
  CHECK(to_vector(lengths) == std::vector<std::uint32_t>{11, 3, 63, 9});
}

TEST_ON_EACH_SPACE("advance takes any number of sequences", "[advance]") {
  const int sequences = GENERATE(0, 1, 1000);
  std::vector<int> offsets(sequences + 1);
  std::iota(offsets.begin(), offsets.end(), 0);
  Context<TestType> ctx;
  const auto lengths = filled<TestType>(5, sequences);
  advance(ctx, {to_view<TestType>(offsets), lengths});
  ctx.check();
  CHECK(to_vector(lengths) == std::vector(sequences, 6));
}

TEST_ON_EACH_SPACE("advance leaves a faulty sequence's length alone", "[advance]") {
  constexpr int largest = std::numeric_limits<int>::max();
  Context<TestType> ctx;
  const auto lengths = to_view<TestType>(std::vector{largest, 5, 5, -1});
  const auto status = filled<TestType>(99, 4);
  advance(ctx, {to_view<TestType>(std::vector{0, 3, 2, 4, 5}), lengths}, {.status = status});
  ctx.check();
  CHECK(to_vector(lengths) == std::vector{largest, 5, 7, -1});
  constexpr int bad_position = static_cast<int>(Fault::position_out_of_range);
  CHECK(to_vector(status) == std::vector{bad_position, static_cast<int>(Fault::bad_offsets), 0, bad_position});
}

TEST_ON_EACH_SPACE("a length may reach the largest int32, and not pass it", "[advance]") {
  constexpr int largest = std::numeric_limits<int>::max();
  Context<TestType> ctx;
  const auto lengths = to_view<TestType>(std::vector{largest - 3, largest - 2});
  advance(ctx, {to_view<TestType>(std::vector{0, 3, 6}), lengths}, {.status = filled<TestType>(0, 2)});
  CHECK(to_vector(lengths) == std::vector{largest, largest - 2});
}

TEST_ON_EACH_SPACE("advance refuses bad arguments by name", "[advance]") {
  Context<TestType> ctx;
  const auto two = filled<TestType>(0, 2);
  const auto three = filled<TestType>(0, 3);
  CHECK(get_error_message([&] { advance(ctx, {two, two}); }) ==
        "winnow::advance: batch.input_row_offsets has shape [2], expected [3]");
  CHECK_THAT(get_error_message([&] { advance(ctx, {three, two}, {.status = three}); }), ContainsSubstring("status"));
  const typename decltype(two)::const_type read_only = two;
  CHECK_THAT(get_error_message([&] { advance(ctx, {three, read_only}); }), ContainsSubstring("cache_lengths is const"));
}

PROPERTY("advance") {
  oracle::Batch batch = generate_batch(draw, 700, 100000, 50);
  if (draw.sample_bool(0.5)) corrupt_batch(draw, batch, batch.offsets.back());
  std::vector<int> expected = batch.cache_lengths;
  std::vector<Fault> faults(expected.size(), Fault::none);
  for (int b = 0; b < batch.sequences(); ++b) {
    const std::int64_t fresh = std::int64_t{batch.offsets[b + 1]} - batch.offsets[b];
    if (expected[b] < 0 || expected[b] + fresh > std::numeric_limits<int>::max()) {
      faults[b] = Fault::position_out_of_range;
    }
    if (batch.offsets[b] < 0 || fresh < 0) faults[b] = Fault::bad_offsets;
    if (faults[b] == Fault::none) expected[b] += static_cast<int>(fresh);
  }
  const Spacing spacing = draw.spacing();
  on_each_space([&]<class Exec>(const Exec& exec) {
    GuardedArguments<Exec> stage(spacing);
    Context<Exec> ctx(exec);
    const auto lengths = stage(batch.cache_lengths);
    const auto status = stage.output(99, batch.sequences());
    advance(ctx, RaggedBatch<Exec>{stage(batch.offsets), lengths}, AdvanceOptions<Exec>{status});
    CHECK(lengths.read() == expected);
    CHECK(status.read() == statuses(faults));
  });
}

}  // namespace winnow::test
