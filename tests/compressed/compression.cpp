// compress_tokens and append_window_rows.
#include "caches.hpp"
#include "oracle/block_rows.hpp"
#include "support/two_sm_scope.hpp"
#include "support/views.hpp"

namespace winnow::test {
namespace {

/// The arguments of one call.
struct CompressionStep {
  oracle::Batch batch{{0}, {}};
  Vector values;
  Vector gates;
};

/// Whole sequences, and a division of them into calls with rejected draft tokens.
struct Compression {
  int sequences;
  int width;
  oracle::TokenPooling pooling;
  int input_width = pooling.overlap ? 2 * width : width;
  int max_discarded = 0;
  int max_length = 6 * pooling.ratio + 10;
  Real type = Real::bf16;
  bool has_gates = true;
  int rotary_width = 0;
  bool rotates_first_values = false;
  bool half_split = false;
  Vector gamma{};
  Vector frequencies{};
  std::vector<oracle::Rows> values{};
  std::vector<oracle::Rows> gates{};
  std::vector<CompressionStep> steps{};

  int get_row_count(int sequence) const { return static_cast<int>(values[sequence].size()) / pooling.ratio; }
  int get_state_rows() const { return (pooling.overlap ? 2 : 1) * pooling.ratio + max_discarded; }

  /// Before the rotation.
  Vector compute_latent(int sequence, int row) const {
    Vector x = pooling.pool_row(values[sequence], gates[sequence], row);
    if (gamma.empty()) return x;
    x = oracle::normalize(x, 1e-6);
    std::ranges::transform(x, gamma, x.begin(), std::multiplies{});
    return x;
  }

  Vector compute_row(int sequence, int row) const {
    return oracle::rotate_values(compute_latent(sequence, row),
                                 oracle::piece(frequencies, row * pooling.ratio, rotary_width), rotates_first_values,
                                 half_split);
  }

  /// Adds a call that takes each sequence from `lengths` to at most `max_new` more tokens, and then wrong drafts.
  void add_step(CaseGenerator& draw, Ints& lengths, int max_new, int max_drafts) {
    CompressionStep& step = steps.emplace_back();
    step.batch.cache_lengths = lengths;
    for (int b = 0; b < sequences; ++b) {
      const int count =
          std::min<int>(max_new < max_length ? draw.between(0, max_new) : max_new, values[b].size() - lengths[b]);
      const int drafts = draw.between(0, max_drafts);
      for (int i = 0; i < count + drafts; ++i) {
        step.values = oracle::join(step.values, i < count ? values[b][lengths[b] + i] : Vector(input_width, 64));
        step.gates = oracle::join(step.gates, i < count ? gates[b][lengths[b] + i] : Vector(input_width, 8));
      }
      lengths[b] += count;
      step.batch.offsets.push_back(step.batch.offsets.back() + count + drafts);
    }
  }
};

Compression generate_compression(CaseGenerator& draw, int width) {
  Compression problem{draw.size(3), width, {draw.one_of({1, 2, 4, 4, draw.size(12)}), draw.sample_bool(0.5)}};
  problem.max_discarded = draw.between(0, 5);
  problem.type = draw.one_of({Real::bf16, Real::f32});
  problem.has_gates = draw.sample_bool(0.8);
  problem.rotary_width = 2 * draw.between(0, std::min(width / 2, 32));
  problem.rotates_first_values = draw.sample_bool(0.4);
  problem.half_split = draw.sample_bool(0.4);
  if (draw.sample_bool(0.7))
    problem.pooling.position_bias = generate_normals(draw, problem.pooling.ratio * problem.input_width);
  if (draw.sample_bool(0.8)) problem.gamma = generate_normals(draw, width);
  problem.frequencies = generate_frequencies(draw, problem.max_length + 5, problem.rotary_width, problem.type);
  problem.values.resize(problem.sequences);
  problem.gates.resize(problem.sequences);
  for (int b = 0; b < problem.sequences; ++b) {
    for (int i = draw.between(1, problem.max_length); i > 0; --i) {
      problem.values[b].push_back(generate_normals(draw, problem.input_width, problem.type));
      problem.gates[b].push_back(problem.has_gates ? generate_normals(draw, problem.input_width, problem.type, 3)
                                                   : Vector(problem.input_width));
      // A gate of -inf excludes a token. The token that completes a row keeps its gate.
      if (problem.has_gates && problem.gates[b].size() % problem.pooling.ratio != 0 && draw.sample_bool(0.8))
        problem.gates[b].back()[0] = -INFINITY;
    }
  }
  Ints lengths(problem.sequences);
  for (int i = draw.between(0, 6); i > 0; --i) {
    problem.add_step(draw, lengths, draw.one_of({1, 3 * problem.pooling.ratio}), problem.max_discarded);
  }
  problem.add_step(draw, lengths, problem.max_length, 0);
  return problem;
}

/// Runs the steps, and returns the `latent` output of the last.
template <class Exec, class Cache>
Vector run_compression(const Compression& p, GuardedArguments<Exec>& guard, const Cache& cache,
                       bool apply_hadamard = false) {
  Context<Exec> ctx;
  const Compressor<Exec> compressor{
      .ratio = p.pooling.ratio,
      .overlap = p.pooling.overlap,
      .position_bias = guard.reals(p.pooling.position_bias, p.type, p.pooling.ratio, p.input_width),
      .gamma = guard.reals(p.gamma, p.type, p.width),
      .freqs_cis = guard.reals(p.frequencies, p.type, p.max_length + 5, p.rotary_width),
      .pairing = p.half_split ? RotaryPairing::half_split : RotaryPairing::interleaved,
      .rotates_first_values = p.rotates_first_values};
  const auto state = guard.output(float{NAN}, p.sequences, p.get_state_rows(), 2 * p.input_width);
  Vector last_latent;
  for (const CompressionStep& step : p.steps) {
    const int tokens = step.batch.offsets.back();
    if (tokens == 0) continue;
    const auto latent = guard.output(float{NAN}, tokens, p.width);
    compress_tokens(ctx, guard.reals(step.values, p.type, tokens, p.input_width),
                    guard.reals(p.has_gates ? step.gates : Vector{}, p.type, tokens, p.input_width), compressor,
                    {guard(step.batch.offsets), guard(step.batch.cache_lengths)}, state, cache,
                    {.latent = latent, .apply_hadamard = apply_hadamard});
    last_latent = upcast(latent.read());
  }
  ctx.check();
  state.read();  // Checks its margins.
  return last_latent;
}

/// One rounding to bfloat16, and the float errors of terms near 1.
void check_rounded(const Vector& actual, const Vector& expected) {
  REQUIRE_THAT(oracle::first_outlier("row", actual, expected, 2e-5, 1.01 / 256), Catch::Matchers::Equals(""));
}

}  // namespace

PROPERTY("compress_tokens") {
  const TwoSmScope scope;  // So that a team takes several tokens of the longer calls.
  const Compression problem = generate_compression(draw, generate_width(draw, 640));
  Compression whole = problem;
  whole.steps.clear();
  Ints lengths(problem.sequences);
  whole.add_step(draw, lengths, whole.max_length, 0);
  const BlockCache plain(draw, {BlockFormat::bf16, problem.width, 0}, problem.sequences, problem.max_length + 5);
  const BlockCache quantized(draw, generate_codec(draw, problem.width), problem.sequences, problem.max_length + 5);
  const Spacing spacing = draw.spacing();
  on_each_space([&]<class Exec>(const Exec& /*space*/) {
    GuardedArguments<Exec> guard(spacing);
    const GuardedCache<Exec> plain_copy(guard, plain);
    const GuardedCache<Exec> quantized_copy(guard, quantized);
    const Vector latent = run_compression(whole, guard, plain_copy.view);
    run_compression(problem, guard, quantized_copy.view);
    const BlockCache rows = plain_copy.read(plain);
    const BlockCache stored = quantized_copy.read(quantized);
    // Any chunks and discarded drafts give the encoding of the bfloat16 rows of one call.
    BlockCache expected = stored;
    for (int b = 0; b < problem.sequences; ++b) {
      for (int row = 0; row < problem.get_row_count(b); ++row) {
        CAPTURE(b, row);
        check_rounded(rows.get_row(rows.find_slot(b, row)), problem.compute_row(b, row));
        expected.set_row(stored.find_slot(b, row), rows.get_row(rows.find_slot(b, row)));
        const int token = whole.steps[0].batch.offsets[b] + (row + 1) * problem.pooling.ratio - 1;
        REQUIRE(oracle::relative_l2(oracle::piece(latent, token, problem.width), problem.compute_latent(b, row)) <
                1e-5);
      }
    }
    CHECK((stored.data == expected.data && stored.scales == expected.scales));
  });
}

PROPERTY("compress_tokens into an index cache") {
  const bool applies_hadamard = draw.sample_bool(0.5);
  const int width = applies_hadamard ? 2 << draw.between(0, 7) : generate_width(draw, max_index_width);
  const Compression problem = generate_compression(draw, width);
  const BlockCache plain(draw, {BlockFormat::bf16, width, 0}, problem.sequences, problem.max_length + 5);
  const Spacing spacing = draw.spacing();
  on_each_space([&]<class Exec>(const Exec& /*space*/) {
    GuardedArguments<Exec> guard(spacing);
    const GuardedCache<Exec> plain_copy(guard, plain);
    const auto codes = guard.output(std::uint8_t{0x7F}, plain.pages, plain.page_size, width);
    const auto scales = guard.output(float{NAN}, plain.pages, plain.page_size);
    run_compression(problem, guard, plain_copy.view);
    run_compression(problem, guard, IndexCache<Exec>{codes, scales, plain_copy.view.page_table}, applies_hadamard);
    const auto unquantized =
        guard.reals(Vector(plain.pages * plain.page_size * width), Real::bf16, plain.pages, plain.page_size, width);
    run_compression(problem, guard, IndexCache<Exec>{unquantized, {}, plain_copy.view.page_table});
    const Vector unquantized_keys = unquantized.read();
    const auto mxfp4_codes = guard.output(std::uint8_t{0xFF}, plain.pages, plain.page_size, width / 2);
    const auto mxfp4_scales = guard.output(std::uint8_t{0xFF}, plain.pages, plain.page_size, width / 32);
    const bool has_whole_blocks = width % mxfp4_block_width == 0;
    if (has_whole_blocks)
      run_compression(problem, guard, IndexCache<Exec>{mxfp4_codes, {}, plain_copy.view.page_table, mxfp4_scales});
    const oracle::Mxfp4Values mxfp4_keys{mxfp4_codes.read(), mxfp4_scales.read()};
    const BlockCache rows = plain_copy.read(plain);
    const Bytes stored_codes = codes.read();
    const std::vector<float> stored_scales = scales.read();
    for (int b = 0; b < problem.sequences; ++b) {
      for (int row = 0; row < problem.get_row_count(b); ++row) {
        const int slot = rows.find_slot(b, row);
        Vector key = rows.get_row(slot);
        REQUIRE(std::ranges::equal(oracle::piece(unquantized_keys, slot, width), key));
        if (has_whole_blocks) {
          const oracle::Mxfp4Values expected = oracle::encode_mxfp4(key);
          REQUIRE(std::ranges::equal(std::span(mxfp4_keys.codes).subspan(slot * width / 2, width / 2), expected.codes));
          REQUIRE(
              std::ranges::equal(std::span(mxfp4_keys.scales).subspan(slot * width / 32, width / 32), expected.scales));
        }
        if (applies_hadamard) key = rounded(oracle::apply_hadamard(key), Real::bf16);
        const double scale = std::ldexp(1.0, oracle::get_scale_exponent(key));
        REQUIRE(stored_scales[slot] == scale);
        // The transform's float sums may round to the adjacent bfloat16 value.
        const double slack = applies_hadamard ? 1.01 / 128 : 0;
        for (int i = 0; i < width; ++i) {
          const double low = oracle::e4m3.round(key[i] / scale - slack * (std::abs(key[i]) / scale + 0.01));
          const double high = oracle::e4m3.round(key[i] / scale + slack * (std::abs(key[i]) / scale + 0.01));
          const double stored = oracle::e4m3.decode(stored_codes[slot * width + i]);
          const bool is_between = low <= stored && stored <= high;
          if (!is_between) FAIL("column " << i << " is " << stored << ", expected " << low);
        }
      }
    }
  });
}

TEST_ON_EACH_SPACE("append_window_rows normalizes and rotates each token, and reports faults", "[compression]") {
  CaseGenerator draw(1);
  BlockCache cache(draw, {BlockFormat::bf16, 48, 16}, 3, 70);
  std::fill_n(cache.page_table.begin() + cache.max_pages, cache.max_pages, -1);
  Vector kv = generate_normals(draw, 6 * 64);
  kv[3 * 64] = INFINITY;
  const Vector gamma = generate_normals(draw, 64);
  const Vector frequencies = generate_frequencies(draw, 70, 16, Real::f32);
  Context<TestType> ctx;
  GuardedArguments<TestType> guard({});
  const GuardedCache<TestType> stored(guard, cache);
  const auto status = guard.output(-1, 6);
  append_window_rows(ctx, guard.reals(kv, Real::bf16, 6, 64),
                     {guard.reals(frequencies, Real::f32, 70, 16), guard.reals(gamma, Real::bf16, 64), 0.5F},
                     {guard(Ints{0, 2, 3, 5}), guard(Ints{7, 0, 69})}, stored.view, {.status = status});
  using enum Fault;
  CHECK(status.read() == statuses({none, none, unmapped_page, non_finite_input, position_out_of_range, none}));
  Vector expected = oracle::normalize(oracle::piece(kv, 1, 64), 0.5);
  std::ranges::transform(expected, gamma, expected.begin(), std::multiplies{});
  check_rounded(stored.read(cache).get_row(cache.find_slot(0, 8)),
                oracle::rotate_tail(expected, oracle::piece(frequencies, 8, 16)));
}

TEST_ON_EACH_SPACE("discarding more tokens than the state holds is a fault, and skips the row", "[compression]") {
  CaseGenerator draw(1);
  const BlockCache cache(draw, {BlockFormat::bf16, 16, 0}, 1, 10);
  Context<TestType> ctx;
  GuardedArguments<TestType> guard({});
  const GuardedCache<TestType> stored(guard, cache);
  const auto state = guard.output(0.0F, 1, 6, 32);
  const auto compress = [&](int cached, int tokens, float value) {
    const auto status = guard.output(-1, tokens);
    compress_tokens(ctx, guard.output(value, tokens, 16), {}, {.ratio = 4},
                    {guard(Ints{0, tokens}), guard(Ints{cached})}, state, stored.view, {.status = status});
    return static_cast<Fault>(status.read().back());
  };
  const int discarded = GENERATE(2, 3);
  CHECK(compress(0, 7 + discarded, 1) == Fault::none);
  CHECK(compress(7, 1, 5) == (discarded == 2 ? Fault::none : Fault::tail_overwritten));
  CHECK(stored.read(cache).get_row(cache.find_slot(0, 1)) == Vector(16, discarded == 2 ? 2 : 1));
  CHECK(state.read()[7 % 5 * 32] == 5);
}

}  // namespace winnow::test
