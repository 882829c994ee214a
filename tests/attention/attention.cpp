#include "masked_problem.hpp"

namespace winnow::test {
namespace {

constexpr int causal = MaskChoice::causal;

}  // namespace

TEST_CASE("masked attention matches the oracle under position masks", "[masked]") {
  MaskedProblem problem{{256, 256}, {391, 391}};
  SECTION("null") {}
  SECTION("causal") { problem.mask = {causal}; }
  SECTION("a window") { problem.mask = {GENERATE(1, 200)}; }
  SECTION("chunks") { problem.mask = {.chunk = 160}; }
  SECTION("causal chunks") { problem.mask = {.window = causal, .chunk = 100}; }
  SECTION("padding, over NaN") { problem.mask = {.padding = {130, 0}}; }
  SECTION("a window and the first keys") { problem.mask = {.window = 40, .first_keys = 4}; }
  SECTION("more queries than keys") { problem = {{300}, {70}, 2, 1, 64, {causal}}; }
  check(problem);
}

TEST_CASE("masked attention takes any width, in both types", "[masked]") {
  const int width = GENERATE(1, 24, 67, 64, 80, 128, 192, 256);
  MaskedProblem problem{{140}, {203}, 2, 1, width, {causal}};
  problem.is_float16 = GENERATE(false, true);
  problem.extra_keys = 9;
  CAPTURE(width, problem.is_float16);
  check(problem);
}

TEST_CASE("the values may have a width of their own", "[masked]") {
  const auto [width, value_width] = GENERATE(table<int, int>({{192, 128}, {136, 72}, {64, 200}, {67, 20}}));
  CAPTURE(width, value_width);
  MaskedProblem problem{{256}, {264}, 2, 1, width};
  problem.value_width = value_width;
  SECTION("without a mask") { problem.is_float16 = true; }
  SECTION("with splits") {
    problem.mask = {causal};
    problem.partitions = 2;
  }
  SECTION("with a tensor") { problem.mask.tensor = make_mixed_tile_mask({1, 2, 256, 264}, Element::bfloat16); }
  check(problem);
}

TEST_CASE("masked attention adds a tensor of any type", "[masked]") {
  const auto element = GENERATE(Element::float32, Element::bfloat16, Element::float16, Element::boolean);
  const int keys = GENERATE(400, 397);
  CAPTURE(element, keys);
  MaskedProblem problem{{270, 270}, {keys, keys}, 2, 1, 32, {.element = element}};
  oracle::MaskTensor shape{2, 1, 270, keys};
  SECTION("of rank 3") { problem.mask.rank_3 = true; }
  SECTION("for each head") { shape.heads = 2; }
  SECTION("for each head and all sequences, mapped ahead") {
    shape = {1, 2, 270, keys};
    problem.mask.mapped = true;
  }
  SECTION("with start positions, and a window") {
    shape.start_pos = {keys - 270, 17};
    problem.mask.window = 300;
  }
  SECTION("whose rows the key lengths shift") { problem.keys[1] = 333; }
  problem.mask.tensor = make_mixed_tile_mask(shape, element);
  check(problem);
}

TEST_CASE("a tensor works at every specialized width", "[masked]") {
  const int width = GENERATE(128, 192, 256);
  MaskedProblem problem{{256}, {264}, 2,
                        2,     width, {.tensor = make_mixed_tile_mask({1, 2, 256, 264}, Element::bfloat16)}};
  problem.is_float16 = width == 192;
  check(problem);
}

TEST_CASE("tens of thousands of unaligned query rows all arrive", "[masked]") {
  check({.queries = {600}, .keys = {3}, .heads = 32, .key_heads = 1, .width = 8, .spacing = {1, 0}});
}

TEST_CASE("a custom mask runs through its tile map", "[masked]") {
  const auto custom = GENERATE(Custom::documents, Custom::stripes, Custom::slopes);
  CAPTURE(custom);
  MaskedProblem problem{{330, 330}, {401, 401}, 3, 1, 32, {.custom = custom}};
  SECTION("dense") {}
  SECTION("ragged") {
    problem.queries = {3, 200};
    problem.keys = {260, 333};
    problem.ragged = true;
  }
  check(problem);
}

TEST_CASE("masked attention takes ragged sequences", "[masked]") {
  MaskedProblem problem{{1, 0, 150, 129, 7, 2}, {300, 5, 150, 257, 0, 77}, 4, 2, 64, {GENERATE(0, +causal, 100)}};
  problem.ragged = true;
  problem.extra_keys = 50;
  problem.extra_queries = GENERATE(0, 140);
  problem.partitions = problem.extra_queries > 0 ? 2 : 0;
  check(problem);
}

TEST_CASE("one token against a long context is split over keys", "[masked]") {
  const auto [heads, key_heads] = GENERATE(table<int, int>({{2, 2}, {16, 1}, {14, 2}}));
  CAPTURE(heads, key_heads);
  MaskedProblem problem{{1, 1, 1}, {1500, 33, 0}, heads, key_heads, 64, {causal}};
  problem.sink = Vector(heads, 1.5);
  SECTION("with the default split") {}
  SECTION("into many splits, in float16") {
    problem.partitions = 19;
    problem.is_float16 = true;
  }
  SECTION("ragged") { problem.ragged = true; }
  SECTION("with a tensor") {
    problem.mask = {.tensor = make_mixed_tile_mask({3, heads, 1, 1500, {}, {1499, 32, 0}}, Element::bfloat16)};
  }
  SECTION("with a few tokens") {
    problem.queries = {3, 3, 3};
    problem.partitions = 3;
  }
  check(problem);
}

TEST_CASE("masked attention follows its options", "[masked]") {
  MaskedProblem problem{{70, 70}, {200, 131}, 6, 2, 64, {causal}};
  SECTION("a sink") { problem.sink = {oracle::minus_infinity, -2, 0, 4, 30, 1}; }
  SECTION("float output") { problem.float_output = true; }
  SECTION("a scale") { problem.scale = GENERATE(0.0F, -0.3F, 2.0F); }
  SECTION("gaps between rows") { problem.spacing = GENERATE(Spacing{8, 24}, Spacing{1, 3}); }
  SECTION("more heads in a group than rows in a block") { problem = {{1}, {100}, 130, 1}; }
  check(problem);
}

TEST_CASE("a team works through many short blocks", "[masked]") {
  // More blocks than an H100 has SMs, with one tile each and with none.
  MaskedProblem problem{{256, 256}, {24, 24}, 80, 80, 8};
  SECTION("null") {}
  SECTION("causal") { problem.mask = {causal}; }
  SECTION("with a tensor for each head") {
    problem.mask.tensor = make_mixed_tile_mask({2, 80, 256, 24}, Element::bfloat16);
  }
  check(problem);
}

TEST_CASE("scores may jump or grow after the first tiles", "[masked]") {
  const double jump = GENERATE(5, 8, 30, 200);
  CAPTURE(jump);
  oracle::MaskTensor tensor{1, 2, 40, 904};
  for (int i = 0; i < 2 * 40 * 904; ++i) {
    const int row = i / 904;
    const int key = i % 904;
    tensor.values.push_back(row < 40 ? (key == 300 + 15 * row ? jump : 0) : jump * std::max(key / 128 - 2, 0));
  }
  MaskedProblem problem{{40}, {904}, 2, 2, 64, {.tensor = tensor}};
  problem.is_float16 = true;
  problem.partitions = 1;
  check(problem);
}

TEST_CASE("a large finite bias is a bias, and stays exact", "[masked]") {
  const double large = GENERATE(-0x1p13, -0x1p30, -0x1p99);
  oracle::MaskTensor tensor{1, 1, 130, 400};
  for (int i = 0; i < 130 * 400; ++i) tensor.values.push_back(i % 400 < 2 * (i / 400) ? large : 0);
  MaskedProblem problem{{130}, {400}, 2, 2, 64, {.tensor = tensor}};
  problem.is_float16 = true;
  check(problem);
}

}  // namespace winnow::test
