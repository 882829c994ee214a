#include "properties.hpp"

#include <string_view>

#include "guarded_mask.hpp"
#include "support/generate.hpp"
#include "support/spaces.hpp"

namespace winnow::test {

constexpr int sequences = 2;
constexpr int keys = 300;
constexpr int probed_rows = 72;

/// Rows before the first key, after the last and at every alignment, against several lengths.
template <class M>
struct CheckResults {
  M mask;
  bool exact;

  KOKKOS_FUNCTION int operator()(std::int64_t index) const {
    const int i = static_cast<int>(index);
    const int row = i / sequences * 5 - 20;
    return static_cast<int>(TileRowCheck<M, 24, 32, 16>{mask, i % sequences, row, keys - i % 7 * 11, exact}.run());
  }
};

/// The results of the mask's own `mask`, as [sequence, head, q, k].
template <class M>
struct Biases {
  M mask;

  KOKKOS_FUNCTION float operator()(std::int64_t index) const {
    const int i = static_cast<int>(index);
    return mask.mask({i / keys / keys / probed_heads, i / keys / keys % probed_heads, i / keys % keys, i % keys}, 0.0F);
  }
};

namespace {

template <class Exec, AttentionMask M>
void check_mask(const M& mask, const oracle::Bias& expected, bool exact = false) {
  INFO(M::get_type_name());
  CHECK(to_vector(generated<Exec, int>(CheckResults<M>{mask, exact}, sequences * probed_rows)) ==
        Ints(sequences * probed_rows));
  const auto biases = to_vector(generated<Exec, float>(Biases<M>{mask}, sequences * probed_heads * keys * keys));
  int wrong = 0;
  for (int i = 0; i < std::ssize(biases); ++i) {
    wrong += biases[i] !=
             expected(i / keys / keys / probed_heads, i / keys / keys % probed_heads, i / keys % keys, i % keys);
  }
  CHECK(wrong == 0);
}

template <class Exec>
void check_every_mask() {
  using oracle::both;
  using oracle::either;
  check_mask<Exec>(NullMask{}, oracle::no_bias(), true);
  check_mask<Exec>(CausalMask{}, oracle::causal(), true);
  for (const int size : {1, 37, 128, std::numeric_limits<int>::max()}) {
    CAPTURE(size);
    check_mask<Exec>(SlidingWindowMask(size), oracle::sliding_window(size), true);
    check_mask<Exec>(ChunkedMask(size), oracle::chunked(size), true);
    check_mask<Exec>(mask_named("chunked_causal", size), both(oracle::chunked(size), oracle::causal()));
  }
  const auto lengths = to_view<Exec>(Ints{97, -3});
  const PaddingMask padding(lengths);
  const oracle::Bias padded = oracle::padding({97, -3});
  check_mask<Exec>(padding, padded, true);
  check_mask<Exec>(intersect(SlidingWindowMask(70), padding), both(oracle::sliding_window(70), padded));
  const auto streaming = intersect(CausalMask{}, unite(SlidingWindowMask(40), padding));
  const oracle::Bias streamed = both(oracle::causal(), either(oracle::sliding_window(40), padded));
  check_mask<Exec>(streaming, streamed);
  check_mask<Exec>(Mask<Exec>(streaming), streamed);
  check_mask<Exec>(Mask<Exec>(SlidingWindowMask(90)), oracle::sliding_window(90), true);

  Context<Exec> ctx;
  GuardedMask<Exec> memory(ctx, {}, {});
  for (const auto element : {Element::float32, Element::bfloat16, Element::float16, Element::boolean}) {
    CAPTURE(element);
    const bool plain = element == Element::float16;
    const oracle::MaskTensor shape{plain ? 1 : 2, plain ? 1 : 2, 201, 291, {}, plain ? Ints{} : Ints{64, 7}};
    const MaskChoice choice{.tensor = make_mixed_tile_mask(shape, element), .element = element, .rank_3 = plain};
    const auto tensor = memory.materialized(choice);
    const auto map = make_tile_map(ctx, tensor);
    check_mask<Exec>(tensor, choice.bias());
    check_mask<Exec>(map, choice.bias());
    check_mask<Exec>(Mask<Exec>(intersect(map, ChunkedMask(100))), both(choice.bias(), oracle::chunked(100)));
    const auto either_one = unite(map, ChunkedMask(100));
    check_mask<Exec>(either_one, either(choice.bias(), oracle::chunked(100)));
    check_mask<Exec>(make_tile_map(ctx, either_one, {2, 2, keys, keys}), either(choice.bias(), oracle::chunked(100)));
  }
  check_mask<Exec>(with_defaults(Slopes{}), MaskChoice{.custom = Custom::slopes}.bias());
  check_mask<Exec>(make_tile_map(ctx, Documents{}, {2, 1, keys, keys}), MaskChoice{.custom = Custom::documents}.bias());
}

}  // namespace

TEST_CASE("every member of every mask agrees with brute force", "[masks]") {
  if (is_tested<Kokkos::DefaultHostExecutionSpace>()) check_every_mask<Kokkos::DefaultHostExecutionSpace>();
  check_every_mask<Kokkos::DefaultExecutionSpace>();
}

TEST_CASE("a tile map gives each of its tiles the tightest status", "[masks]") {
  using Host = Kokkos::DefaultHostExecutionSpace;
  Context<Host> ctx;
  const auto tensor = filled<Host>(0.0F, 1, 128, 192);
  for (int i = 0; i < 64 * 64; ++i) tensor(0, i / 64, 64 + i % 64) = i % 2 == 0 ? hidden_score : hiding_bias;
  tensor(0, 127, 191) = 1e-30F;
  const MaterializedMask mask(tensor);
  for (const auto& map : {make_tile_map(ctx, mask), make_tile_map(ctx, mask, {1, 1, 128, 192})}) {
    ctx.check();
    Ints statuses;
    for (int i = 0; i < 6; ++i)
      statuses.push_back(static_cast<int>(map.status(0, {64 + i / 3 * 64, i % 3 * 64}, {64, 64})));
    CHECK(statuses == Ints{0, 3, 0, 0, 0, 1});
  }
}

TEST_CASE("an update gives a tensor's map the statuses of its new contents", "[masks]") {
  using Host = Kokkos::DefaultHostExecutionSpace;
  Context<Host> ctx;
  const auto tensor = filled<Host>(hidden_score, 1, 1, 128);
  const auto map = make_tile_map(ctx, MaterializedMask(tensor));
  ctx.check();
  for (int key = 0; key < 65; ++key) tensor(0, 0, key) = 0;
  update_tile_map(ctx, map);
  ctx.check();
  CHECK(map.status(0, {127, 0}, {1, 64}) == TileMaskStatus::no_mask);
  CHECK(map.status(0, {127, 64}, {1, 64}) == TileMaskStatus::partial);
}

TEST_CASE("a materialized mask on its own has the defaults of MAX's", "[masks]") {
  const auto tensor = filled<Kokkos::DefaultHostExecutionSpace>(0.0F, 2, 3, 10);
  const MaterializedMask mask(tensor);
  using M = decltype(mask)::device_type;
  CHECK(std::string_view(mask.name()) == "materialized");
  CHECK((mask.get_start_pos(1) == 7 && mask.is_multiple_of_2() && mask.sliding_window_size() == 0));
  CHECK(mask.status(0, {7, 0}, {2, 2}) == TileMaskStatus::partial);
  CHECK((mask.start_column<8, 4, 2>(0, 7) == 0 && M::start_column_alignment<8, 4, 2>() == 4));
  CHECK((mask.total_iters<8, 4, 2>(0, 7, 10) == 3 && mask.masked_set_ends<8, 4, 2>(0, 7, 10)[0] == 3));
  CHECK((M::count_nonfull_sets(8, 4) == 1 && M::nonfull_sets<8, 4>()[0] == TileMaskStatus::unknown));
  CHECK(static_cast<int>(M::mask_strategies<8, 4>()[0]) == 4 + 8);
  CHECK(mask.mask_bits(0, 0, 0, 10) == ~0U);
  CHECK((M::apply_log2e_after_mask && M::mask_out_of_bound && !M::mask_safe_out_of_bounds &&
         M::check_mask_during_decoding));
}

}  // namespace winnow::test
