// Random calls of the cache ops, sparse attention and the fused decode op.
#include <limits>

#include "expanded_heads.hpp"
#include "support/batches.hpp"

namespace winnow::test {
namespace {

constexpr int no_limit = std::numeric_limits<int>::max();

Sizes sample_sizes(CaseGenerator& draw, double specialized_probability, int max_cached, int max_new) {
  Sizes sizes{.codec = {draw.one_of({RowFormat::fp8, RowFormat::fp8_scaled, RowFormat::bf16})},
              .page_size = draw.size(64),
              .sequences = {},
              .padding_rows = draw.sample_bool(0.2) ? draw.size(2) : 0,
              .seed = draw.word()};
  if (!draw.sample_bool(specialized_probability)) {
    sizes.codec.rotary = draw.size(65) - 1;
    sizes.codec.latent = draw.size(960);
    if (draw.sample_bool(0.4)) sizes.codec = {sizes.codec.format, 512, 0};
  }
  if (sizes.codec.format == RowFormat::fp8) sizes.codec.scale = draw.one_of({1.0F, 0.75F, 0x1p-5F, 0.013F});
  const oracle::Batch batch = generate_batch(draw, 3, max_cached, max_new);
  for (int b = 0; b < batch.sequences(); ++b) {
    sizes.sequences.push_back({batch.cache_lengths[b], batch.offsets[b + 1] - batch.offsets[b]});
  }
  return sizes;
}

void sample_layout_and_faults(CaseGenerator& draw, Problem& problem) {
  problem.spacing = draw.spacing();
  if (!problem.batch) return;
  if (draw.sample_bool(0.15)) corrupt_page_table(draw, problem.cache.page_table, problem.cache.pages);
  if (draw.sample_bool(0.15)) corrupt_batch(draw, *problem.batch, problem.tokens);
}

void sample_lengths(CaseGenerator& draw, AttentionProblem& problem) {
  oracle::Keys& keys = problem.keys;
  const int sequences = problem.batch ? problem.batch->sequences() : draw.one_of({1, problem.tokens});
  const bool per_token = draw.sample_bool(0.5);
  Ints& lengths = per_token ? keys.token_lengths : keys.sequence_lengths;
  lengths.resize(per_token ? problem.tokens : sequences);
  for (int& length : lengths)
    length = draw.sample_bool(0.2) ? draw.index_outside(keys.slots) : draw.between(0, keys.slots);
}

/// Repeated indices give many tiles of keys from a small cache.
void sample_indices(CaseGenerator& draw, AttentionProblem& problem) {
  oracle::Keys& keys = problem.keys;
  const double padding = draw.one_of({0.0, 0.1, 0.9});
  for (int token = 0; token < problem.tokens; ++token) {
    const auto place = problem.place(token);
    const int count = place ? place->sequence_length : problem.cache.slots();
    for (int slot = 0; slot < keys.slots; ++slot) {
      problem.index(token, slot) = draw.sample_bool(padding) ? -1 : draw.between(0, count - 1);
    }
    const int slot = draw.between(0, keys.slots - 1);
    if (draw.sample_bool(0.1)) problem.index(token, slot) = draw.index_outside(count);
  }
  if (!draw.sample_bool(0.6)) sample_lengths(draw, problem);
}

void sample_attention_options(CaseGenerator& draw, AttentionProblem& problem) {
  if (problem.keys.slots > 0) sample_indices(draw, problem);
  if (problem.batch) problem.keys.causal = draw.sample_bool(0.7);
  if (draw.sample_bool(0.3)) problem.sink = Random(draw.word()).normal(problem.heads, 2);
  problem.split = draw.one_of({Split{}, Split{}, Split{draw.size(9), 0}, Split{0, draw.between(20, 200)}});
  problem.max_context_length = draw.sample_bool(0.3) ? draw.size(1000) : 0;
  sample_layout_and_faults(draw, problem);
}

/// Index lists with a capacity of thousands of keys, which the device partitions by their lengths.
void extend_index_capacity(CaseGenerator& draw, AttentionProblem& problem) {
  oracle::Keys& keys = problem.keys;
  if (keys.slots == 0) return;
  const int room = draw.between(4096, 5000);
  Ints indices(problem.tokens * room, -1);
  for (int i = 0; i < problem.tokens * keys.slots; ++i)
    indices[i / keys.slots * room + i % keys.slots] = keys.indices[i];
  if (keys.token_lengths.empty() && keys.sequence_lengths.empty())
    keys.token_lengths.assign(problem.tokens, keys.slots);
  keys.indices = indices;
  keys.slots = room;
  problem.split = {};
}

/// Gives each sequence the list of one of the tokens.
void sample_sequence_lists(CaseGenerator& draw, AttentionProblem& problem) {
  oracle::Keys& keys = problem.keys;
  int sequences = problem.batch ? problem.batch->sequences() : draw.one_of({1, 1, problem.tokens});
  if (!keys.sequence_lengths.empty()) sequences = static_cast<int>(keys.sequence_lengths.size());
  for (int sequence = 0; sequence < sequences && problem.tokens > 0; ++sequence) {
    const int token = problem.batch ? std::clamp(problem.batch->offsets[sequence], 0, problem.tokens - 1) : sequence;
    const auto list = keys.indices.begin() + token * keys.slots;
    keys.sequence_indices.insert(keys.sequence_indices.end(), list, list + keys.slots);
  }
}

/// Positions from `limit` on are masked, since nothing was written there.
Fault attention_fault(const AttentionProblem& problem, int token, int limit = no_limit) {
  const auto place = problem.place(token);
  if (problem.batch && !place) return placement_fault(*problem.batch, token);
  Fault fault = Fault::none;
  for (const int index : indices_in_use(problem.keys, token, place)) {
    if (index >= (place ? place->sequence_length : problem.cache.slots())) {
      fault = std::max(fault, Fault::index_out_of_range);
    } else if (place && index >= 0 && index < limit && (!problem.keys.causal || index <= place->position)) {
      if (problem.cache.slot(place->sequence, index) < 0) fault = Fault::unmapped_page;
    }
  }
  return fault;
}

Fault decode_fault(const DecodeProblem& problem, int token) {
  const int limit = problem.freqs_cis.empty() ? no_limit : problem.positions;
  if (problem.position(token) >= limit) return Fault::position_out_of_range;
  if (problem.place(token) && problem.own_slot(token) < 0) return Fault::unmapped_page;
  return attention_fault(problem, token, limit);
}

/// Expected faults cost a second run, with a status View.
void expect_faults(Problem& problem, const std::function<Fault(int)>& get_fault) {
  for (int token = 0; token < problem.tokens; ++token) problem.faults.push_back(get_fault(token));
  if (problem.faults == std::vector(problem.tokens, Fault::none)) problem.faults.clear();
}

}  // namespace

PROPERTY("append and read") {
  CacheProblem problem = cache_problem(sample_sizes(draw, 0.3, 30, 9));
  problem.float_rows = draw.sample_bool(0.5);
  sample_layout_and_faults(draw, problem);
  const oracle::Batch batch = problem.batch.value_or(oracle::Batch{});
  expect_faults(problem, [&](int token) { return write_fault(batch, token, problem.own_slot(token) >= 0); });
  check(problem);
}

PROPERTY("sparse_mla_attention") {
  Sizes sizes = sample_sizes(draw, 0.7, 140, 3);
  const bool physical = draw.sample_bool(0.3);
  sizes.heads = draw.size(130);
  sizes.slots = !physical && draw.sample_bool(0.2) ? 0 : draw.size(std::min(600, 9000 / sizes.heads));
  AttentionProblem problem = physical ? physical_problem(sizes) : logical_problem(sizes);
  problem.float_output = draw.sample_bool(0.3);
  problem.bound = oracle::bound_for_width(sizes.codec.latent);
  if (sizes.codec.format == RowFormat::fp8 && sizes.codec.latent >= 128 && draw.sample_bool(0.5)) {
    problem.fp8_products = true;
    problem.bound = oracle::find_fp8_bound_violation;
  }
  sample_attention_options(draw, problem);
  if (draw.sample_bool(0.3)) extend_index_capacity(draw, problem);
  if (draw.sample_bool(0.2)) sample_sequence_lists(draw, problem);
  expect_faults(problem, [&](int token) { return attention_fault(problem, token); });
  check(problem);
}

// On sm90, 64 heads or more convert FP8 rows instead of sharing them.
PROPERTY("sparse_mla_attention with overlapping keys") {
  const TwoSmScope scope;
  const bool uses_sm90 = Context<>().supports(Path::hopper) && draw.sample_bool(0.7);
  Sizes sizes = sample_sizes(draw, 1, 100, 3);
  if (!uses_sm90) {
    sizes.codec.latent = draw.size(24);
    sizes.codec.rotary = draw.size(9) - 1;
  }
  sizes.sequences.push_back({draw.size(250), uses_sm90 ? min_sharing_tokens : 6});
  sizes.heads = uses_sm90 ? draw.one_of({8, 16, 24, 32, 64, 72}) : 8;
  sizes.slots = uses_sm90 ? min_sharing_slots + draw.size(100) - 1 : draw.size(200);
  AttentionProblem problem = draw.sample_bool(0.3) ? physical_problem(sizes) : logical_problem(sizes);
  problem.float_output = draw.sample_bool(0.3);
  problem.bound = oracle::bound_for_width(sizes.codec.latent);
  sample_attention_options(draw, problem);
  problem.split = {};
  if (draw.sample_bool(0.8)) problem.spacing.padding = 0;

  Random random(draw.word());
  const int key_count = draw.between(1, std::min(sizes.slots, 140));
  correlate_indices(problem, key_count, draw.one_of({0, 1, key_count / 8, key_count}), random);
  if (draw.sample_bool(0.3)) draw.any(problem.keys.indices) = draw.index_outside(problem.cache.slots());
  if (draw.sample_bool(0.3))
    problem.index(problem.tokens - 3, 0) = problem.index(problem.tokens - 3, sizes.slots - 1) = 0;
  if (draw.sample_bool(0.25)) sample_sequence_lists(draw, problem);
  expect_faults(problem, [&](int token) { return attention_fault(problem, token); });
  check(problem);
}

PROPERTY("mla_decode") {
  Sizes sizes = sample_sizes(draw, 0.4, 70, 4);
  // The bound is on the mean error of a token, which needs enough columns.
  sizes.codec.latent = std::max(sizes.codec.latent, draw.between(48, 160));
  sizes.codec.rotary -= sizes.codec.rotary % 2;
  const LayerSizes layer{draw.sample_bool(0.2) ? 128 : draw.size(200), draw.one_of({64, 128, draw.between(48, 140)}),
                         draw.sample_bool(0.7), draw.one_of({64, 128}), draw.one_of({64, 128})};
  sizes.heads = draw.size(1 + 100000 / (sizes.codec.latent * (layer.non_rotary + layer.value)));
  sizes.slots = draw.sample_bool(0.2) ? 0 : draw.size(200);
  DecodeProblem problem = decode_problem(sizes, layer);
  problem.half_split = draw.sample_bool(0.5);
  problem.freqs_are_bf16 = draw.sample_bool(0.5);
  problem.norm.gamma_is_bf16 = draw.sample_bool(0.5);
  sample_attention_options(draw, problem);
  if (draw.sample_bool(0.3)) extend_index_capacity(draw, problem);
  if (draw.sample_bool(0.2)) sample_sequence_lists(draw, problem);
  expect_faults(problem, [&](int token) { return decode_fault(problem, token); });
  check(problem);
}

PROPERTY("mla_decode on prompts") {
  if (!has_sm90_path()) return;
  const TwoSmScope scope;
  Sizes sizes = sample_sizes(draw, 1, 100, 40);
  const Sequence prompt{draw.one_of({0, draw.size(300)}), 95 + draw.size(170)};
  sizes.sequences.insert(sizes.sequences.begin() + draw.between(0, static_cast<int>(sizes.sequences.size())), prompt);
  sizes.heads = 1 + draw.size(3);
  sizes.slots = draw.sample_bool(0.15) ? 0 : draw.between(50, 260);
  DecodeProblem problem = decode_problem(sizes, {.fp8_weights = draw.sample_bool(0.7)});
  problem.half_split = draw.sample_bool(0.5);
  problem.freqs_are_bf16 = draw.sample_bool(0.5);
  if (draw.sample_bool(0.3)) problem.sink = Random(draw.word()).normal(problem.heads, 2);
  if (sizes.slots > 0) {
    Random random(draw.word());
    const int key_count = draw.between(1, sizes.slots);
    if (draw.sample_bool(0.7))
      correlate_indices(problem, key_count, draw.one_of({0, 1, key_count / 4, key_count}), random);
    if (draw.sample_bool(0.3)) sample_lengths(draw, problem);
    if (draw.sample_bool(0.15)) draw.any(problem.keys.indices) = draw.index_outside(problem.cache.slots());
    const int token = draw.between(0, problem.tokens - 1);
    if (draw.sample_bool(0.15)) problem.index(token, 0) = problem.index(token, sizes.slots - 1) = 0;
  }
  sample_layout_and_faults(draw, problem);
  expect_faults(problem, [&](int token) { return decode_fault(problem, token); });
  Target target = get_sm90_target();
  target.path = Path::automatic;
  check(problem, target);
}

}  // namespace winnow::test
