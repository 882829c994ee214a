#include <cmath>
#include <limits>

#include "checks.hpp"

namespace winnow::test {
namespace {

using oracle::AttentionState;
using oracle::piece;

/// Concatenated partial results, each of `rows` rows.
struct Parts {
  AttentionState all;
  int tokens = 1;
  int heads = 1;
  Vector sink{};
  Spacing spacing{};

  int rows() const { return tokens * heads; }
  int count() const { return static_cast<int>(all.lse.size()) / rows(); }
  int width() const { return static_cast<int>(all.out.size() / all.lse.size()); }

  AttentionState expected() const {
    AttentionState merged;
    for (int row = 0; row < rows(); ++row) {
      std::vector<AttentionState> states;
      for (int i = row; i < count() * rows(); i += rows()) {
        const oracle::Span out = piece(all.out, i, width());
        states.push_back({{out.begin(), out.end()}, {all.lse[i]}});
      }
      merged.append(oracle::merge(states, sink.empty() ? oracle::minus_infinity : sink[row % heads]));
    }
    return merged;
  }
};

template <class Exec>
AttentionState merge_on(const Parts& parts, Real in = Real::f32, Real out = Real::f32) {
  const auto [count, tokens, heads, width] = std::array{parts.count(), parts.tokens, parts.heads, parts.width()};
  GuardedArguments<Exec> stage(parts.spacing);
  const auto output = stage.reals(Vector(parts.rows() * width, 9), out, tokens, heads, width);
  const auto lse = stage.output(9.0F, tokens, heads);
  Context<Exec> ctx;
  merge_attention_states(ctx, stage.reals(parts.all.out, in, count, tokens, heads, width),
                         stage(downcast<float>(parts.all.lse), count, tokens, heads), output,
                         {.attn_sink = stage(downcast<float>(parts.sink)), .lse = lse});
  ctx.check();
  return {output.read(), upcast(lse.read())};
}

const auto is_empty = Catch::Matchers::Equals("");

}  // namespace

TEST_ON_EACH_SPACE("merge matches the oracle", "[merge]") {
  const auto [count, width] = GENERATE(table<int, int>({{1, 512}, {3, 512}, {70, 512}, {4, 67}}));
  Random random;
  Parts parts{{random.normal(count * 15 * width, 0.1), random.normal(count * 15, 3)}, 3, 5};
  parts.spacing = GENERATE(Spacing{}, Spacing{1, 3});
  parts.sink = GENERATE(Vector{}, Vector{oracle::minus_infinity, -2, 0, 4, 300});
  CAPTURE(count, width, parts.spacing.offset, parts.sink);
  const AttentionState expected = parts.expected();
  for (const Real in : {Real::f32, Real::bf16, Real::f16}) {
    for (const Real out : {Real::f32, Real::bf16, Real::f16}) {
      CHECK_THAT(find_bound_violation(merge_on<TestType>(parts, in, out), expected), is_empty);
    }
  }
}

PROPERTY("merge_attention_states") {
  Random random(draw.word());
  Parts parts{{}, draw.size(4), draw.size(9), {}, draw.spacing()};
  const int width = draw.sample_bool(0.4) ? 512 : draw.size(700);
  const int states = draw.size(std::max(40000 / width / parts.rows(), 1)) * parts.rows();
  const Real in = draw.one_of({Real::f32, Real::bf16, Real::f16});
  const Real out = draw.one_of({Real::f32, Real::bf16, Real::f16});
  const double level = draw.one_of({-200, 20, 200});
  for (int i = 0; i < states; ++i) {
    const bool empty = draw.sample_bool(0.2);
    parts.all.append({empty ? Vector(width, NAN) : rounded(random.normal(width, 0.1), in),
                      {empty ? oracle::minus_infinity : rounded(level + random.normal(1, 3)[0], Real::f32)}});
  }
  if (draw.sample_bool(0.4)) parts.sink = random.normal(parts.heads, 3);
  for (double& sink : parts.sink) sink = rounded(level + sink, Real::f32);
  const AttentionState expected = parts.expected();
  const oracle::Bound bound = oracle::bound_for_width(width);
  on_each_space([&]<class Exec>(const Exec& /*space*/) {
    CHECK_THAT(bound(merge_on<Exec>(parts, in, out), expected), is_empty);
  });
}

TEST_ON_EACH_SPACE("splits of 1 and 3 keys with values 0 and 4 merge to 3", "[merge]") {
  const double score = GENERATE(0, 100, -100);
  const AttentionState merged = merge_on<TestType>({{{0, 4}, {score, score + std::log(3)}}});
  CHECK_THAT(merged.out[0], WithinAbs(3, 1e-5));
  CHECK_THAT(merged.lse[0], WithinAbs(score + std::log(4), 2e-5));
}

TEST_ON_EACH_SPACE("an empty split changes nothing, whatever it holds", "[merge]") {
  const AttentionState merged = merge_on<TestType>({{{NAN, NAN, 0.5, -2}, {oracle::minus_infinity, 1.25}}});
  CHECK(merged.out == Vector{0.5, -2});
  CHECK_THAT(merged.lse[0], WithinAbs(1.25, 1e-6));

  const AttentionState nothing = merge_on<TestType>({{{NAN, NAN}, Vector(2, oracle::minus_infinity)}});
  CHECK(nothing.out == Vector{0});
  CHECK(nothing.lse == Vector{oracle::minus_infinity});
}

TEST_CASE("attention over two halves of the keys merges to attention over all", "[merge]") {
  AttentionProblem whole = physical_problem({.heads = 2, .sequences = {{150}}});
  whole.float_output = true;
  for (const Target& target : targets(whole)) {
    Parts parts{.all = {}, .heads = 2, .sink = {4, 5}};
    for (const int parity : {0, 1}) {
      AttentionProblem half = whole;
      for (int slot = parity; slot < half.keys.slots; slot += 2) half.index(0, slot) = -1;
      const Outcome outcome = run(target, half);
      parts.all.append({outcome.output, outcome.lse});
    }
    AttentionProblem with_sink = whole;
    with_sink.sink = parts.sink;
    CHECK_THAT(find_bound_violation(merge_on<Kokkos::DefaultExecutionSpace>(parts), with_sink.expected(0)), is_empty);
  }
}

}  // namespace winnow::test
