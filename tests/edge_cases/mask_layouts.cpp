// Which row of a mask tensor belongs to which query, and the shapes, types and strides that it may have.
#include "calls.hpp"

namespace winnow::test {
namespace {

constexpr double rounding_tolerance = 1e-6;

/// Shows one key to each query, in no order.
struct ScatteredRange : RangeMask<ScatteredRange> {
  KOKKOS_FUNCTION static KeyRange visible(int /*seq*/, int q) { return {q * 67 % 192, q * 67 % 192 + 1}; }
};

/// A fixed pattern of 0 and 1, in which every row shows a key.
std::vector<float> make_pattern(int count) {
  std::vector<float> pattern(count);
  for (int i = 0; i < count; ++i) pattern[i] = i % 7 == 0 || random_word(5, i) % 3 == 0 ? 1 : 0;
  return pattern;
}

template <class Exec>
Array<Exec, float, 4> make_bias(const std::function<float(int, int, int)>& is_shown, int queries, int keys) {
  std::vector<float> bias(std::size_t{2} * queries * keys);
  for (int i = 0; i < std::ssize(bias); ++i) {
    bias[i] = is_shown(i / keys / queries, i / keys % queries, i % keys) != 0 ? 0 : hidden_score;
  }
  return to_view<Exec>(bias, 2, 1, queries, keys);
}

}  // namespace

TEST_ON_EACH_SPACE("with key lengths, row i of a mask belongs to query i", "[masks]") {
  DenseCall<TestType> call(4, 16);
  call.options.key_lengths = to_view<TestType>(Ints{16, 14});
  const auto all_true = allocate<TestType, bool>(2, 1, 4, 16);
  Kokkos::deep_copy(all_true, true);
  const auto one_column = filled<TestType>(1, 2, 1, 4, 1);
  const auto triangle =
      make_bias<TestType>([](int b, int q, int k) { return k <= q + 12 - 2 * b ? 1.0F : 0.0F; }, 4, 16);
  for (const Path path : get_paths(call.ctx)) {
    call.options.path = path;
    CHECK(oracle::relative_l2(call.attend(MaterializedMask(all_true)), call.attend(NullMask{})) < rounding_tolerance);
    CHECK(oracle::relative_l2(call.attend(MaterializedMask(triangle)), call.attend(CausalMask{})) < rounding_tolerance);
    CHECK(oracle::relative_l2(call.attend(MaterializedMask(one_column)), call.attend(NullMask{})) < rounding_tolerance);
    CHECK(get_recorded_fault(call.ctx) == Fault::none);
    // A function's map goes by position, and has no rows for positions 10 and 11.
    call.attend(make_tile_map(call.ctx, CausalMask{}, {1, 1, 4, 16}));
    CHECK(get_recorded_fault(call.ctx) == Fault::position_out_of_range);
  }
}

TEST_ON_EACH_SPACE("MLA maps a mask's rows to its queries, and reports a query without one", "[masks]") {
  Context<TestType> ctx;
  const PagedCache<TestType> cache{make_normal<TestType>(1, 12, 1, 64, 576), to_view<TestType>(make_iota(12), 3, 4),
                                   CacheFormat::bf16};
  const auto status = allocate<TestType, int>(6);
  const auto q = make_normal<TestType>(2, 6, 16, 576);
  for (const Path path : get_paths(ctx)) {
    const auto attend = [&](const Ints& offsets, int mask_rows, const Ints& start_pos = {}) {
      const auto tensor = allocate<TestType, bool>(3, mask_rows, 256);
      Kokkos::deep_copy(tensor, true);
      AttentionOptions<TestType> options{.batch = {{to_view<TestType>(offsets), to_view<TestType>(Ints{199, 150, 20})}},
                                         .mask = NullMask{},
                                         .path = path,
                                         .status = status};
      const auto starts = start_pos.empty() ? Array<TestType, int>() : to_view<TestType>(start_pos);
      if (mask_rows > 0) options.mask = MaterializedMask(tensor, starts);
      const auto output = filled<TestType>(NAN, 6, 16, 512);
      sparse_mla_attention(ctx, q, cache, {}, 0.05F, output, options);
      return read_values(output);
    };
    const auto get_statuses = [&](const Ints& offsets, int mask_rows, const Ints& start_pos = {}) {
      attend(offsets, mask_rows, start_pos);
      return to_vector(status);
    };
    for (const auto& [offsets, mask_rows] :
         {std::pair(Ints{0, 1, 2, 3}, 1), {Ints{0, 3, 4, 6}, 1}, {Ints{0, 3, 4, 6}, 3}, {Ints{0, 3, 4, 6}, 256}}) {
      CHECK((attend(offsets, mask_rows) == attend(offsets, 0)));
      CHECK(get_statuses(offsets, mask_rows) == Ints(6));
    }
    constexpr int no_row = static_cast<int>(Fault::position_out_of_range);
    CHECK(get_statuses({0, 3, 4, 6}, 2) == Ints{0, 0, no_row, 0, 0, 0});
    CHECK(get_statuses({0, 3, 4, 6}, 56) == Ints{no_row, 0, 0, no_row, no_row, no_row});
    CHECK(get_statuses({0, 3, 4, 6}, 3, {199, 151, 18}) == Ints{0, 0, 0, no_row, 0, no_row});
  }
}

TEST_ON_EACH_SPACE("a mask broadcasts along every axis, and may hold integers", "[masks]") {
  constexpr int queries = 130;
  constexpr int keys = 200;
  DenseCall<TestType> call(queries, keys);
  const std::vector<float> pattern = make_pattern(queries * keys);
  const auto check_type = [&]<class T>(T shown) {
    const auto make_mask = [&](auto... extents) {
      std::vector<T> values((static_cast<std::size_t>(extents) * ...));
      for (std::size_t i = 0; i < values.size(); ++i) values[i] = pattern[i] != 0 ? shown : T{0};
      return MaterializedMask(to_view<TestType>(values, extents...));
    };
    const auto check_mask = [&](const auto& mask, const std::function<float(int, int, int)>& is_shown) {
      const Vector expected = call.attend(MaterializedMask(make_bias<TestType>(is_shown, queries, keys)));
      CHECK(oracle::relative_l2(call.attend(mask), expected) < rounding_tolerance);
      CHECK(oracle::relative_l2(call.attend(make_tile_map(call.ctx, mask)), expected) < rounding_tolerance);
    };
    check_mask(make_mask(2, 1, 1, keys), [&](int b, int /*q*/, int k) { return pattern[b * keys + k]; });
    check_mask(make_mask(queries, keys), [&](int /*b*/, int q, int k) { return pattern[q * keys + k]; });
    check_mask(make_mask(2, 1, queries, 1), [&](int b, int q, int /*k*/) { return pattern[b * queries + q]; });
  };
  for (const Path path : get_paths(call.ctx)) {
    call.options.path = path;
    check_type(std::uint8_t{1});
    check_type(std::int32_t{1});
    check_type(std::int64_t{1} << 40);
  }
}

TEST_ON_EACH_SPACE("a bias with a strided last axis acts as its contiguous copy", "[masks]") {
  constexpr int queries = 70;
  constexpr int keys = 150;
  DenseCall<TestType> call(queries, keys);
  using TensorMask = MaterializedMask<typename TestType::memory_space>;
  // T5 computes its bias as [Q, K, H], and permutes it.
  const auto stored = make_normal<TestType>(3, queries, keys, 2);
  const TensorMask permuted(
      typename TensorMask::template Values<4>(stored.data(), {1, 2, queries, keys}, {0, 1, 2 * keys, 2}));
  const std::vector<bfloat16> values = to_vector(stored);
  std::vector<bfloat16> transposed(values.size());
  for (int i = 0; i < std::ssize(values); ++i) transposed[i % 2 * queries * keys + i / 2] = values[i];
  const TensorMask contiguous(to_view<TestType>(transposed, 1, 2, queries, keys));
  for (const Path path : get_paths(call.ctx)) {
    call.options.path = path;
    const Vector expected = call.attend(contiguous);
    CHECK((call.attend(permuted) == expected));
    CHECK((call.attend(make_tile_map(call.ctx, permuted)) == expected));
    // This map evaluates the mask's own `mask` member.
    CHECK(oracle::relative_l2(call.attend(make_tile_map(call.ctx, permuted, {1, 2, queries, keys})), expected) < 1e-3);
  }
}

TEST_ON_EACH_SPACE("a range mask's ranges may move back", "[masks]") {
  DenseCall<TestType> call(192, 192);
  const auto expected =
      make_bias<TestType>([](int /*b*/, int q, int k) { return k == q * 67 % 192 ? 1.0F : 0.0F; }, 192, 192);
  CHECK(oracle::relative_l2(call.attend(make_tile_map(call.ctx, ScatteredRange{}, {1, 1, 192, 192})),
                            call.attend(MaterializedMask(expected))) < rounding_tolerance);
}

TEST_CASE("sliding_window_causal names the sliding window", "[masks]") {
  const PositionMask mask = mask_named("sliding_window_causal", 5);
  CHECK((mask.visible(0, 9).first == 5 && mask.visible(0, 9).last == 10));
}

}  // namespace winnow::test
