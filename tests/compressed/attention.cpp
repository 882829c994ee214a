// compute_compressed_attention.
#include "caches.hpp"
#include "support/devices.hpp"
#include "support/two_sm_scope.hpp"
#include "support/workspace.hpp"

namespace winnow::test {
namespace {

struct CompressedResult {
  oracle::AttentionState state;
  Ints status;
};

struct CompressedProblem {
  static constexpr int max_length = 160;

  oracle::Batch batch;
  int tokens;
  int heads;
  int width;
  int rotary_width;
  int ratio;  // 0 without compressed rows.
  int window;
  bool normalizes_queries;
  Real output_type;
  BlockCache window_cache;
  BlockCache compressed_cache;
  Vector q{};
  Vector frequencies{};
  Vector sinks{};
  Ints window_indices{};
  Ints indices{};
  Ints lengths{};

  int get_slot_count(const Ints& list) const { return static_cast<int>(list.size()) / tokens; }

  CompressedResult compute_expected() const {
    CompressedResult result;
    for (int token = 0; token < tokens; ++token) {
      auto place = batch.place(token);
      Fault fault = placement_fault(batch, token);
      if (place && place->position >= max_length) {
        fault = Fault::position_out_of_range;
        place.reset();
      }
      const oracle::Rows rows = place ? find_rows(token, *place, fault) : oracle::Rows{};
      for (int head = 0; head < heads; ++head) {
        const oracle::Span raw = oracle::piece(q, token * heads + head, width);
        result.state.append(
            oracle::attend_rotated(normalizes_queries ? oracle::normalize(raw, 1e-6) : Vector(raw.begin(), raw.end()),
                                   oracle::piece(frequencies, place ? place->position : 0, rotary_width), rows,
                                   1 / std::sqrt(width), sinks.empty() ? oracle::minus_infinity : sinks[head]));
      }
      result.status.push_back(static_cast<int>(fault));
    }
    return result;
  }

  template <class Exec>
  CompressedResult run(Spacing spacing, Split split, Path path = Path::automatic) const {
    Context<Exec> ctx;
    GuardedArguments<Exec> guard(spacing);
    const auto queries = guard.reals(q, Real::bf16, tokens, heads, width);
    const CompressedLayer<Exec> layer{.freqs_cis = guard.reals(frequencies, Real::f32, max_length, rotary_width),
                                      .kv_norm_gamma = {},
                                      .window = window,
                                      .normalize_query = normalizes_queries};
    const RaggedBatch<Exec> ragged{guard(batch.offsets), guard(batch.cache_lengths)};
    const PagedCache<Exec> recent = GuardedCache<Exec>(guard, window_cache).view;
    std::optional<CompressedRows<Exec>> compressed;
    if (ratio > 0) {
      compressed = {GuardedCache<Exec>(guard, compressed_cache).view, ratio,
                    guard(indices, tokens, get_slot_count(indices)), guard(lengths)};
    }
    const auto output = guard.reals(Vector(q.size(), NAN), output_type, tokens, heads, width);
    const auto lse = guard.output(float{NAN}, tokens, heads);
    const auto status = guard.output(-1, tokens);
    const CompressedAttentionOptions<Exec> options{
        .attn_sink = guard.reals(sinks, Real::bf16, heads),
        .lse = lse,
        .window_indices = guard(window_indices, tokens, get_slot_count(window_indices)),
        .split = split,
        .path = path,
        .status = status};
    const MlaPlan plan = plan_compressed_attention(ctx, queries, layer, ragged, recent, compressed, options);
    poison_workspace(ctx, plan.workspace_bytes);
    compute_compressed_attention(ctx, queries, layer, ragged, recent, compressed, output, options);
    CHECK(ctx.workspace_bytes() == plan.workspace_bytes);
    return {{output.read(), upcast(lse.read())}, status.read()};
  }

 private:
  /// A token's status is the largest of its faults.
  oracle::Rows find_rows(int token, const oracle::Place& place, Fault& fault) const {
    oracle::Rows rows;
    const auto add_row = [&](const BlockCache& cache, int index, int end) {
      if (index < 0) return;
      const int slot = index < end ? cache.find_slot(place.sequence, index) : -1;
      if (slot >= 0) return rows.push_back(cache.get_row(slot));
      fault = std::max(fault, index < end ? Fault::unmapped_page : Fault::index_out_of_range);
    };
    const auto add_rows = [&](const BlockCache& cache, const Ints& list, int count, int first, int end) {
      for (int i = 0; i < count; ++i)
        add_row(cache, list.empty() ? first + i : list[token * get_slot_count(list) + i], end);
    };
    add_rows(window_cache, window_indices, window_indices.empty() ? window : get_slot_count(window_indices),
             place.position + 1 - window, place.sequence_length);
    if (ratio == 0) return rows;
    const int visible = (place.position + 1) / ratio;
    const int count = indices.empty() ? visible : get_slot_count(indices);
    add_rows(compressed_cache, indices, lengths.empty() ? count : std::clamp(lengths[token], 0, count), 0, visible);
    return rows;
  }
};

/// The rows that no token may see stay NaN.
CompressedProblem generate_compressed_problem(CaseGenerator& draw, bool is_for_sm90 = false) {
  const oracle::Batch batch = generate_batch(draw, 3, 150, 5);
  const int width = is_for_sm90 || draw.sample_bool(0.3)
                        ? 512
                        : generate_width(draw, has_small_scratch<Kokkos::DefaultExecutionSpace>() ? 512 : 576);
  const int ratio = draw.one_of({0, 1, 2, 4, 4, 128});
  const oracle::BlockRowCodec window_codec = is_for_sm90 ? generate_sm90_codec(draw) : generate_codec(draw, width);
  oracle::BlockRowCodec row_codec = is_for_sm90 ? window_codec : generate_codec(draw, width);
  if (row_codec.format >= BlockFormat::mxfp8) row_codec.format = draw.one_of({BlockFormat::mxfp8, BlockFormat::nvfp4});
  CompressedProblem p{batch,
                      batch.offsets.back() + draw.between(0, 1),
                      draw.size(is_for_sm90 ? 130 : 40),
                      width,
                      2 * draw.between(0, std::min(width / 2, 32)),
                      ratio,
                      draw.one_of({128, draw.size(100)}),
                      draw.sample_bool(0.7),
                      draw.one_of({Real::bf16, Real::f32}),
                      {draw, window_codec, batch.sequences(), CompressedProblem::max_length},
                      {draw, row_codec, batch.sequences(), CompressedProblem::max_length}};
  p.q = generate_normals(draw, p.tokens * p.heads * width);
  p.frequencies = generate_frequencies(draw, p.max_length, p.rotary_width, Real::f32);
  if (draw.sample_bool(0.5)) p.sinks = generate_normals(draw, p.heads);
  for (int b = 0; b < batch.sequences(); ++b) {
    const int length = batch.cache_lengths[b] + batch.offsets[b + 1] - batch.offsets[b];
    for (int i = 0; i < length; ++i) {
      p.window_cache.set_row(p.window_cache.find_slot(b, i), generate_row(draw, width));
      if (ratio == 0 || i >= length / ratio) continue;
      p.compressed_cache.set_row(p.compressed_cache.find_slot(b, i), generate_row(draw, width));
    }
  }
  const int window_slots = draw.sample_bool(0.2) ? draw.size(70) : 0;
  const int slots = ratio > 0 && draw.sample_bool(0.7) ? draw.size(200) : 0;
  const bool has_lengths = slots > 0 && draw.sample_bool(0.3);
  for (int token = 0; token < p.tokens; ++token) {
    const oracle::Place place = batch.place(token).value_or(oracle::Place{});
    for (int i = 0; i < window_slots; ++i) p.window_indices.push_back(draw.between(-1, place.sequence_length - 1));
    for (int i = 0; i < slots; ++i) p.indices.push_back(draw.between(-1, (place.position + 1) / ratio - 1));
    if (has_lengths) p.lengths.push_back(draw.between(-1, slots + 1));
  }
  return p;
}

void inject_faults(CaseGenerator& draw, CompressedProblem& problem) {
  for (Ints* list : {&problem.indices, &problem.window_indices}) {
    if (!list->empty() && draw.sample_bool(0.3))
      draw.any(*list) = draw.one_of({draw.size(200), draw.index_outside(200)});
  }
  for (BlockCache* cache : {&problem.window_cache, &problem.compressed_cache}) {
    if (draw.sample_bool(0.15)) corrupt_page_table(draw, cache->page_table, cache->pages);
  }
  if (draw.sample_bool(0.1))
    draw.any(problem.batch.cache_lengths) = problem.rotary_width > 0 ? draw.one_of({-1, problem.max_length}) : -1;
  if (draw.sample_bool(0.05)) problem.batch.offsets[0] = 1;
}

Split generate_split(CaseGenerator& draw) {
  return draw.one_of<Split>({{}, {}, {draw.size(5), 0}, {0, 10 + draw.size(100)}});
}

void check_result(const CompressedResult& actual, const CompressedResult& expected, int width) {
  CHECK_THAT(oracle::first_outlier("out", actual.state.out, expected.state.out, 1e-3, 2.01 / 128),
             Catch::Matchers::Equals(""));
  // A query's float value may round to the other adjacent bfloat16 value than the oracle's double does.
  CHECK_THAT(oracle::first_outlier("lse", actual.state.lse, expected.state.lse, 1e-3, 0), Catch::Matchers::Equals(""));
  if (width >= 128) CHECK(oracle::cosine_distance(actual.state.out, expected.state.out) <= oracle::max_cosine_distance);
  CHECK(actual.status == expected.status);
}

}  // namespace

PROPERTY("compute_compressed_attention") {
  CompressedProblem problem = generate_compressed_problem(draw);
  inject_faults(draw, problem);
  const Split split = generate_split(draw);
  const Spacing spacing = draw.spacing();
  const CompressedResult expected = problem.compute_expected();
  on_each_space([&]<class Exec>(const Exec& /*space*/) {
    check_result(problem.run<Exec>(spacing, split), expected, problem.width);
  });
}

PROPERTY("compute_compressed_attention on sm90") {
  if (!Context<>().supports(Path::hopper)) return;
  CompressedProblem problem = generate_compressed_problem(draw, true);
  inject_faults(draw, problem);
  const Spacing spacing{16 * draw.between(0, 2), 32 * draw.between(0, 1)};
  const CompressedResult expected = problem.compute_expected();
  const auto check_split = [&](Split split) {
    check_result(problem.run<Kokkos::DefaultExecutionSpace>(spacing, split, Path::hopper), expected, problem.width);
  };
  check_split({});
  check_split(generate_split(draw));
  const TwoSmScope scope;  // A team then takes several tokens.
  check_split({});
}

TEST_ON_EACH_SPACE("with a fixed split, compressed attention of a token does not depend on the batch", "[attention]") {
  CaseGenerator draw(GENERATE(1, 2, 3));
  const CompressedProblem problem = generate_compressed_problem(draw);
  CompressedProblem alone = problem;
  for (int& offset : alone.batch.offsets) offset = std::min(offset, 1);
  alone.window_indices.clear();
  CompressedProblem together = alone;
  together.batch = problem.batch;
  const auto get_first_token = [](const CompressedProblem& p) {
    Vector output = p.run<TestType>({}, {3, 0}).state.out;
    output.resize(p.heads * p.width);
    return output;
  };
  CHECK(same_values(get_first_token(alone), get_first_token(together)));
}

}  // namespace winnow::test
