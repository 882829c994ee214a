#include <winnow/attention.hpp>
#include <winnow/tile_map.hpp>

#include <cmath>

#include "masked_problem.hpp"
#include "support/cuda_graph.hpp"
#include "support/errors.hpp"
#include "support/generate.hpp"
#include "support/numbers.hpp"
#include "support/spaces.hpp"

namespace winnow::test {
namespace {

template <class Exec>
std::vector<Path> get_paths(const Context<Exec>& ctx) {
  return ctx.supports(Path::hopper) ? std::vector{Path::portable, Path::hopper} : std::vector{Path::portable};
}

template <class Exec, class... Extents>
auto normal(std::uint64_t seed, Extents... extents) {
  return generated<Exec, bfloat16>(Normal{seed}, extents...);
}

const bfloat16 nan_code = bfloat16::from_bits(0xFFFF);

}  // namespace

TEST_CASE("a mask row that masks every key gives 0 and not NaN", "[masked]") {
  const auto element = GENERATE(Element::float32, Element::bfloat16, Element::float16, Element::boolean);
  const MaskedProblem problem{{6}, {16}, 1,
                              1,   8,    {.tensor = make_mixed_tile_mask({1, 1, 6, 16}, element), .element = element}};
  for (const auto& [where, state] : run_everywhere(problem, {Vector(48, 1), Vector(128, 1), Vector(128, 2)})) {
    INFO(where);
    CHECK(Vector(state.out.begin() + 32, state.out.end()) == Vector{2, 2, 2, 2, 2, 2, 2, 2, 0, 0, 0, 0, 0, 0, 0, 0});
    CHECK(state.lse[5] == oracle::minus_infinity);
  }
}

TEST_CASE("one key with score -524288 gives its value, and four of zero the lse of four", "[masked]") {
  for (const auto& [where, state] :
       run_everywhere({.queries = {1}, .keys = {1}, .heads = 1, .key_heads = 1, .width = 8, .scale = 1},
                      {Vector(8, 256), Vector(8, -256), Vector(8, 1)})) {
    INFO(where);
    CHECK(state.out == Vector(8, 1));
  }
  for (const auto& [where, state] : run_everywhere({{1}, {4}, 1, 1, 8}, {Vector(8, 0), Vector(32, 1), Vector(32, 1)})) {
    INFO(where);
    CHECK_THAT(state.lse[0], WithinAbs(1.386294, 1e-6));
  }
}

TEST_CASE("a NaN value before a sliding window does not reach the output", "[masked]") {
  const MaskedProblem problem{{1}, {2}, 1, 1, 8, {.window = 1}};
  Vector values(16, 1);
  std::fill_n(values.begin(), 8, NAN);
  for (const auto& [where, state] : run_everywhere(problem, {Vector(8, 1), values, values})) {
    INFO(where);
    CHECK(state.out == Vector(8, 1));
  }
}

TEST_CASE("keys that are masked for all of a sequence's queries may hold any bytes", "[masked]") {
  oracle::MaskTensor left_padding{2, 1, 1, 400, Vector(800)};
  std::fill_n(left_padding.values.begin(), 150, -0x1p100);
  std::fill_n(left_padding.values.begin() + 400, 31, oracle::minus_infinity);
  const MaskChoice masks[] = {{.window = 100},
                              {.chunk = 150},
                              {.window = 100, .first_keys = 4},
                              {.tensor = left_padding},
                              {.tensor = left_padding, .element = Element::boolean, .mapped = true}};
  const int queries = GENERATE(1, 70);
  for (std::uint64_t seed = 0; seed < 4 * std::size(masks); ++seed) {
    CAPTURE(seed, queries);
    check({.queries = {queries, queries},
           .keys = {400, 400},
           .heads = 4,
           .mask = masks[seed % std::size(masks)],
           .partitions = static_cast<int>(seed % 2) + 1,
           .poisons_masked_keys = true,
           .seed = seed});
  }
}

TEST_CASE("no keys give 0 and an lse of -inf", "[masked]") { check({{5, 5}, {0, 0}}); }

TEST_ON_EACH_SPACE("33 keys that are broadcast with stride 0 act as a real copy", "[masked]") {
  using Rows = HeadRows<TestType, 4>;
  const auto q = normal<TestType>(1, 2, 40, 3, 64);
  const auto rows = normal<TestType>(2, 33, 64);
  // Over sequences and heads, and then over the keys as well.
  const int key_stride = GENERATE(64, 0);
  const std::vector<bfloat16> values = to_vector(rows);
  std::vector<bfloat16> copies(2 * 33 * 3 * 64);
  for (int i = 0; i < std::ssize(copies); ++i) copies[i] = values[i / (3 * 64) % 33 * key_stride + i % 64];
  const auto copy = to_view<TestType>(copies, 2, 33, 3, 64);
  const Rows broadcast(rows.data(), {2, 33, 3, 64}, {0, key_stride, 0, 1});
  Context<TestType> ctx;
  for (const Path path : key_stride > 0 ? get_paths(ctx) : std::vector{Path::portable}) {
    const auto attend = [&](const Rows& keys) {
      const auto output = filled<TestType>(nan_code, 2, 40, 3, 64);
      masked_attention(ctx, q, keys, keys, CausalMask{}, output, {.path = path});
      return upcast(to_vector(output));
    };
    CHECK(oracle::relative_l2(attend(broadcast), attend(copy)) == 0);
  }
}

TEST_ON_EACH_SPACE("the last row of a mask with more than 2^32 elements is right", "[masked][large]") {
  // Rows start every 2^26 elements. Only their first entries are touched, so a host commits little of this memory.
  constexpr std::int64_t stride = 1 << 26;
  constexpr int queries = 66;
  constexpr int keys = 200;
  const auto memory = allocate<TestType, std::uint8_t>((queries - 1) * stride + keys);
  for (int row = 0; row < queries; ++row) {
    std::vector<std::uint8_t> shown(keys);
    shown[3 * row] = 1;
    assign(Array<TestType, std::uint8_t>(memory.data() + row * stride, keys), shown);
  }
  using Tensor = MaterializedMask<typename TestType::memory_space>;
  const Tensor mask(
      typename Tensor::template Values<3>(reinterpret_cast<bool*>(memory.data()), {1, queries, keys}, {0, stride, 1}));
  const auto q = normal<TestType>(1, 1, queries, 2, 8);
  const auto kv = normal<TestType>(2, 1, keys, 1, 8);
  const Vector values = upcast(to_vector(kv));
  Context<TestType> ctx;
  for (const Path path : get_paths(ctx)) {
    const auto output = filled<TestType>(nan_code, 1, queries, 2, 8);
    masked_attention(ctx, q, kv, kv, mask, output, {.path = path});
    const Vector rows = upcast(to_vector(output));
    CHECK(oracle::relative_l2(oracle::piece(rows, 2 * queries - 1, 8), oracle::piece(values, 3 * (queries - 1), 8)) ==
          0);
  }
}

TEST_ON_EACH_SPACE("a faulty sequence gives zeros, and leaves the others alone", "[masked]") {
  const auto q = normal<TestType>(1, 3, 2, 1, 8);
  const auto ones = filled<TestType>(bfloat16(1.0F), 3, 4, 1, 8);
  const auto tensor = filled<TestType>(0.0F, 1, 2, 4);
  const auto status = filled<TestType>(9, 3);
  Context<TestType> ctx;
  for (const Path path : get_paths(ctx)) {
    const auto output = filled<TestType>(nan_code, 3, 2, 1, 8);
    const auto firsts = [&] {
      const Vector all = upcast(to_vector(output));
      return Vector{all[0], all[16], all[32]};
    };
    masked_attention(ctx, q, ones, ones, NullMask{}, output,
                     {.key_lengths = to_view<TestType>(Ints{5, 4, -1}), .path = path, .status = status});
    CHECK(firsts() == Vector{0, 1, 0});
    CHECK(to_vector(status) == statuses({Fault::index_out_of_range, Fault::none, Fault::index_out_of_range}));

    const auto starts = to_view<TestType>(Ints{2, std::numeric_limits<int>::max(), 0});
    masked_attention(ctx, q, ones, ones, MaterializedMask(tensor, starts), output, {.path = path});
    const Error error = catch_error([&] { ctx.check(); }).value_or(Error("nothing was thrown"));
    CHECK((error.fault() == Fault::position_out_of_range && error.row() == 1));
    CHECK(firsts() == Vector{1, 0, 1});

    const auto attend_ragged = [&](const Ints& cu_q, const Ints& cu_k) {
      const HeadRows<TestType, 3> keys(ones.data(), {12, 1, 8}, {8, 8, 1});
      masked_attention(ctx, {q.data(), {6, 1, 8}, {8, 8, 1}}, keys, keys,
                       {to_view<TestType>(cu_q), to_view<TestType>(cu_k)}, NullMask{},
                       {output.data(), {6, 1, 8}, {8, 8, 1}}, {.path = path, .status = status});
      return to_vector(status);
    };
    CHECK(attend_ragged({0, 2, 4, 6}, {7, 11, 15, 20}) == statuses({Fault::none, Fault::none, Fault::bad_offsets}));
    CHECK(firsts() == Vector{1, 1, 0});
    CHECK(attend_ragged({0, 4, 2, 6}, {0, 4, 8, 12}) == statuses(std::vector(3, Fault::bad_offsets)));
    CHECK(firsts() == Vector{0, 0, 0});
  }
}

#ifdef KOKKOS_ENABLE_CUDA
TEST_CASE("a captured call follows its mask tensor and lengths, with the bits of an eager call", "[masked]") {
  using Exec = Kokkos::Cuda;
  const auto q = normal<Exec>(1, 2, 300, 40, 64);
  const auto kv = normal<Exec>(2, 2, 400, 4, 64);
  const auto tensor = filled<Exec>(bfloat16(0.0F), 2, 300, 400);
  const auto lengths = filled<Exec>(400, 2);
  const auto output = filled<Exec>(nan_code, 2, 300, 40, 64);
  Context<Exec> ctx(Kokkos::Experimental::partition_space(Exec{}, 1)[0]);
  const auto map = make_tile_map(ctx, MaterializedMask(tensor));
  const auto call = [&] {
    masked_attention(ctx, q, kv, kv, MaterializedMask(tensor), output, {.key_lengths = lengths});
  };
  const auto mapped_call = [&] {
    update_tile_map(ctx, map);
    masked_attention(ctx, q, kv, kv, map, output, {.key_lengths = lengths});
  };
  call();
  const CudaGraph graph(ctx.exec(), GENERATE(false, true) ? std::function<void()>(mapped_call) : call);
  assign(tensor, downcast<bfloat16>(make_mixed_tile_mask({2, 1, 300, 400}, Element::bfloat16).values));
  assign(lengths, {400, 350});
  graph.replay();
  graph.replay();
  const Vector replayed = upcast(to_vector(output));
  call();
  CHECK(oracle::relative_l2(replayed, upcast(to_vector(output))) == 0);
}
#endif

}  // namespace winnow::test
