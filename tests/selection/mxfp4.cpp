// MXFP4 index keys and queries: their bytes, and the scores from them.
#include <cmath>
#include <numeric>

#include "oracle/block_rows.hpp"
#include "runner.hpp"
#include "support/errors.hpp"
#include "support/spaces.hpp"

namespace winnow::test {
namespace {

/// Returns bfloat16 values whose blocks differ in magnitude. The first block is zero.
Vector make_block_values(int count, unsigned seed) {
  Vector values = make_normals(count, seed);
  for (int i = 0; i < count; ++i) values[i] = i < 32 ? 0 : oracle::bf16.round(std::ldexp(values[i], i / 32 % 5 - 2));
  return values;
}

}  // namespace

PROPERTY("MXFP4 keys and queries") {
  const int width = 32 * draw.size(8);
  const int heads = draw.size(40);
  const int page_size = draw.size(20);
  const int pages = draw.size(4);
  const int tokens = pages * page_size;
  const Vector keys = make_block_values(tokens * width, draw.word());
  const Vector q = make_block_values(tokens * heads * width, draw.word());
  const Vector weights = make_normals(tokens * heads, draw.word());
  const oracle::Mxfp4Values expected_keys = oracle::encode_mxfp4(keys);
  const oracle::Mxfp4Values expected_q = oracle::encode_mxfp4(q);
  Ints table(pages);
  std::iota(table.begin(), table.end(), 0);
  const Real type = draw.one_of({Real::f32, Real::bf16});
  const Spacing spacing = draw.spacing();
  on_each_space([&]<class Exec>(const Exec& /*space*/) {
    Context<Exec> ctx;
    GuardedArguments<Exec> guard(spacing);
    const RaggedBatch<Exec> batch{guard(Ints{0, tokens}), guard(Ints{0})};
    const auto key_codes = guard.output(std::uint8_t{0xFF}, pages, page_size, width / 2);
    const auto key_scales = guard.output(std::uint8_t{0xFF}, pages, page_size, width / 32);
    const IndexCache<Exec> cache{key_codes, {}, guard(table, 1, pages), key_scales};
    append_index_keys(ctx, guard.reals(keys, type, tokens, width), batch, cache);
    CHECK((key_codes.read() == expected_keys.codes && key_scales.read() == expected_keys.scales));

    const auto q_codes = guard.output(std::uint8_t{0xFF}, tokens, heads, width / 2);
    const auto q_scales = guard.output(std::uint8_t{0xFF}, tokens, heads, width / 32);
    const auto head_weights = guard(downcast<float>(weights), tokens, heads);
    const auto scores = guard.output(poison_score, tokens, tokens);
    const auto status = guard.output(poison, tokens);
    const auto compute_scores = [&](const Vector& queries) {
      quantize_index_queries(ctx, guard.reals(queries, type, tokens, heads, width), q_codes, head_weights,
                             {.weights = head_weights, .block_scales = q_scales});
      index_scores(ctx, {q_codes, head_weights, q_scales}, cache, batch, scores, {.status = status});
      ctx.check();
      return upcast(scores.read());
    };
    const Vector actual = compute_scores(q);
    CHECK((q_codes.read() == expected_q.codes && q_scales.read() == expected_q.scales));
    CHECK(status.read() == Ints(tokens));
    for (const int token : {tokens / 2, tokens - 1}) {
      for (int key = 0; key <= token; ++key) {
        double expected = 0;
        double magnitude = 0;
        for (int head = token * heads; head < (token + 1) * heads; ++head) {
          const double dot = oracle::dot(oracle::piece(expected_q.values, head, width),
                                         oracle::piece(expected_keys.values, key, width));
          expected += weights[head] * std::max(dot, 0.0);
          magnitude += std::abs(weights[head] * dot);
        }
        REQUIRE_THAT(actual[token * tokens + key], Catch::Matchers::WithinAbs(expected, 1e-5 * magnitude));
      }
    }

    Vector infinite_q = q;
    infinite_q.back() = INFINITY;
    CHECK(std::isnan(compute_scores(infinite_q).back()));
    CHECK(status.read().back() == static_cast<int>(Fault::non_finite_input));
  });
}

}  // namespace winnow::test
