// Batches whose offsets a prologue checks, and whose rows are found by bisection.
#include "calls.hpp"

namespace winnow::test {
namespace {

constexpr int many_sequences = 20000;

/// Sequence b has b % 3 new tokens, after b % 5 cached ones. Two rows of padding follow.
Ints make_many_offsets() {
  Ints offsets{0};
  for (int b = 0; b < many_sequences; ++b) offsets.push_back(offsets.back() + b % 3);
  return offsets;
}

}  // namespace

TEST_ON_EACH_SPACE("20,000 sequences find their own tokens", "[large_batches]") {
  Context<TestType> ctx;
  Ints offsets = make_many_offsets();
  const int rows = offsets.back() + 2;
  Ints lengths(many_sequences);
  Ints expected_counts;
  std::vector<float> values;
  for (int b = 0; b < many_sequences; ++b) {
    lengths[b] = b % 5;
    for (int i = 0; i < b % 3; ++i) expected_counts.push_back(lengths[b] + i + 1);
  }
  expected_counts.resize(rows);
  for (int row = 0; row < rows; ++row) values.insert(values.end(), 16, static_cast<float>(row % 251 + 1));
  const auto offset_view = to_view<TestType>(offsets);
  const RaggedBatch<TestType> batch{offset_view, to_view<TestType>(lengths)};
  const auto table = to_view<TestType>(make_iota(many_sequences), many_sequences, 1);
  const PagedCache<TestType> cache{
      filled<TestType>(bfloat16(0.0F), many_sequences, 1, 8, 16), table, CacheFormat::bf16, 0, 1, 16, 0};
  const IndexCache<TestType> index_cache{make_normal<TestType, float8_e4m3>(1, many_sequences, 8, 16),
                                         filled<TestType>(1.0F, many_sequences, 8), table};
  const auto status = allocate<TestType, int>(rows);
  const auto counts = allocate<TestType, int>(rows);
  const auto select = [&](Path path) {
    select_tokens(ctx, {make_normal<TestType, float8_e4m3>(2, rows, 1, 16), filled<TestType>(1.0F, rows, 1)},
                  index_cache, batch, allocate<TestType, int>(rows, 8),
                  {.counts = counts, .max_workspace_bytes = 1 << 20, .path = path, .status = status});
  };
  const auto output = allocate<TestType, float>(rows, 1, 16);
  const auto attend = [&] {
    sparse_mla_attention(ctx, filled<TestType>(bfloat16(0.0F), rows, 1, 16), cache, {}, 1.0F, output,
                         {.batch = batch, .mask = SlidingWindowMask(1), .status = status});
  };

  append(ctx, to_view<TestType>(values, rows, 16), batch, cache);
  attend();
  std::fill(values.end() - 2 * 16, values.end(), 0.0F);
  CHECK(oracle::relative_l2(read_values(output), upcast(values)) < 1e-6);
  for (const Path path : get_paths(ctx)) {
    select(path);
    CHECK((to_vector(counts) == expected_counts));
    CHECK((to_vector(status) == Ints(rows)));
  }

  offsets[12345] = 7;
  assign(offset_view, offsets);
  const Ints all_faulty(rows, static_cast<int>(Fault::bad_offsets));
  append(ctx, to_view<TestType>(values, rows, 16), batch, cache, {.status = status});
  CHECK((to_vector(status) == all_faulty));
  attend();
  CHECK((to_vector(status) == all_faulty));
  select(Path::automatic);
  CHECK((to_vector(status) == all_faulty));
}

TEST_ON_EACH_SPACE("mla_decode gives a token the same output in a large batch", "[large_batches]") {
  ValidCall<TestType> call;
  for (const Path path : get_paths(call.ctx)) {
    call.decode_options.split = Split{1};
    call.decode_options.path = path;
    const auto decode = [&](int sequences) {
      Ints offsets(sequences + 1, 1);
      offsets.front() = 0;
      offsets.back() = 2;
      call.batch = {to_view<TestType>(offsets), filled<TestType>(62, sequences)};
      Ints pages(sequences, 0);
      pages.back() = 1;
      call.cache.page_table = to_view<TestType>(pages, sequences, 1);
      call.decode();
      call.ctx.check();
      return read_values(call.decoded);
    };
    CHECK((decode(many_sequences) == decode(2)));
  }
}

TEST_CASE("reset_sequence and copy_sequence read only their own segments", "[large_batches]") {
  constexpr int sequences = 100000;
  HostFrequencyData table = make_frequency_data(std::vector<Ints>(sequences), 1);
  for (int b = 0; b < sequences; ++b) reset_sequence(table, b, Ints{b});
  CHECK(table.data.end()[-2] == sequences - 1);
  table.offsets[500] = 0;
  CHECK_NOTHROW(copy_sequence(table, 7, 8));
  CHECK_THAT(get_error_message([&] { reset_sequence(table, 499); }), ContainsSubstring("offsets are malformed"));
}

}  // namespace winnow::test
