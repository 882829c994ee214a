#include "problems.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace winnow::test {
namespace {

using oracle::piece;

Weights random_weights(int heads, int out, int in, const LayerSizes& layer, Random& random) {
  Weights weights{out, in, layer.block_rows, layer.block_columns};
  const double deviation = 1 / std::sqrt(in);
  weights.codes = random.normal(heads * out * in, layer.fp8_weights ? 64 : deviation);
  if (!layer.fp8_weights) return weights;
  for (double& code : weights.codes) code = oracle::e4m3.round(code);
  weights.scales = random.normal(heads * weights.row_blocks() * weights.column_blocks(), 0.5);
  for (double& scale : weights.scales) scale = static_cast<float>(std::exp2(scale) * deviation / 64);
  return weights;
}

Vector rotary_table(int positions, int width) {
  Vector table;
  for (int position = 0; position < positions; ++position) {
    for (int i = 0; i < width; i += 2) {
      const double angle = position * std::pow(1e4, -1.0 * i / width);
      table.insert(table.end(), {std::cos(angle), std::sin(angle)});
    }
  }
  return upcast(downcast<float>(table));
}

}  // namespace

Vector Random::normal(std::size_t count, double deviation, double limit) {
  std::normal_distribution<double> draw(0, deviation);
  Vector values(count);
  for (double& value : values) value = oracle::bf16.round(std::clamp(draw(engine_), -limit, limit));
  return values;
}

Ints Random::sample(int count, int bound) {
  Ints all(bound);
  std::iota(all.begin(), all.end(), 0);
  std::shuffle(all.begin(), all.end(), engine_);
  all.resize(count, -1);
  return all;
}

oracle::AttentionState AttentionProblem::expected(int token) const {
  const oracle::Rows rows = valid_rows(cache, batch, keys, token);
  oracle::AttentionState state;
  for (int head = 0; head < heads; ++head) {
    const oracle::Span exact = piece(q, token * heads + head, cache.codec.width());
    const Vector query = fp8_products ? oracle::round_query_to_fp8(exact) : Vector(exact.begin(), exact.end());
    state.append(oracle::attend(query, rows, cache.codec.latent, scale, get_sink(head)));
  }
  return state;
}

oracle::Projection Weights::of_head(int head, bool quantize_activations) const {
  const oracle::Span own = piece(codes, head, out * in);
  const int group = quantize_activations ? block_columns : 0;
  if (scales.empty()) return {{own.begin(), own.end()}, group};
  const oracle::Span own_scales = piece(scales, head, row_blocks() * column_blocks());
  return {oracle::apply_block_scales(own, in, own_scales, block_rows, block_columns), group};
}

int DecodeProblem::written_slot(int token) const { return position(token) < positions ? own_slot(token) : -1; }

oracle::Rotation DecodeProblem::rotation(int token) const {
  const oracle::Span angles = piece(freqs_cis, position(token), cache.codec.rotary);
  return {freqs_are_bf16 ? upcast(downcast<bfloat16>(angles)) : Vector(angles.begin(), angles.end()), half_split};
}

Vector DecodeProblem::expected_row(int token) const {
  return new_cache_row(piece(kv, token, cache.codec.width()), norm, rotation(token));
}

std::vector<Vector> DecodeProblem::compute_expected_outputs(const oracle::Cache& written) const {
  std::vector<oracle::DecodeHead> decode_heads;
  decode_heads.reserve(heads);
  for (int head = 0; head < heads; ++head) {
    decode_heads.push_back(
        {w_uk.of_head(head, quantize_activations), w_uv.of_head(head, quantize_activations), scale, get_sink(head)});
  }
  std::vector outputs(tokens, Vector(heads * w_uv.out));
  for (int token = 0; token < tokens; ++token) {
    if (written_slot(token) < 0) continue;
    const oracle::Rows rows = valid_rows(written, batch, keys, token);
    for (int head = 0; head < heads; ++head) {
      const oracle::Span query = piece(q, token * heads + head, w_uk.in + cache.codec.rotary);
      std::copy_n(decode_heads[head](query, rotation(token), rows).begin(), w_uv.out, &outputs[token][head * w_uv.out]);
    }
  }
  return outputs;
}

Problem paged_problem(const Sizes& sizes, Random& random) {
  oracle::Batch batch{{0}, {}};
  oracle::Cache cache{.codec = sizes.codec, .layers = 3, .page_size = sizes.page_size, .layer = 1};
  for (const auto [cached, new_tokens] : sizes.sequences) {
    batch.offsets.push_back(batch.offsets.back() + new_tokens);
    batch.cache_lengths.push_back(cached);
    cache.max_pages = std::max(cache.max_pages, (cached + new_tokens + cache.page_size - 1) / cache.page_size);
  }
  cache.pages = batch.sequences() * cache.max_pages;
  cache.page_table = random.sample(cache.pages, cache.pages);
  cache.bytes.assign(cache.slots() * cache.layers * cache.codec.row_bytes(), 0xFF);
  for (int slot = 0; slot < cache.slots(); ++slot) {
    cache.set_row(slot, random.normal(cache.codec.width(), sizes.row_deviation, 10 * sizes.row_deviation));
  }
  return {batch.offsets.back() + sizes.padding_rows, cache, batch, 0, {}, {}};
}

AttentionProblem logical_problem(const Sizes& sizes) {
  Random random(sizes.seed);
  AttentionProblem problem;
  static_cast<Problem&>(problem) = paged_problem(sizes, random);
  problem.heads = sizes.heads;
  problem.q = random.normal(problem.tokens * sizes.heads * sizes.codec.width(), 1, 1);
  problem.keys.slots = sizes.slots;
  for (int token = 0; token < problem.tokens; ++token) {
    const auto place = problem.place(token);
    const Ints row = random.sample(sizes.slots, place ? place->sequence_length : 1);
    problem.keys.indices.insert(problem.keys.indices.end(), row.begin(), row.end());
  }
  return problem;
}

AttentionProblem physical_problem(const Sizes& sizes) {
  AttentionProblem problem = logical_problem(sizes);
  for (int i = 0; i < problem.tokens * sizes.slots; ++i) {
    const auto place = problem.place(i / sizes.slots);
    problem.keys.indices[i] = place ? problem.cache.slot(place->sequence, problem.keys.indices[i]) : -1;
  }
  problem.batch.reset();
  problem.cache.page_table.clear();
  return problem;
}

CacheProblem cache_problem(const Sizes& sizes) {
  Random random(sizes.seed);
  CacheProblem problem{paged_problem(sizes, random), {}};
  problem.rows = random.normal(problem.tokens * sizes.codec.width());
  for (std::size_t i = 0; i < problem.rows.size(); ++i) {
    problem.rows[i] = std::ldexp(problem.rows[i], static_cast<int>(i / 128 * 7 % 27) - 16);
  }
  return problem;
}

DecodeProblem decode_problem(const Sizes& sizes, const LayerSizes& layer) {
  Sizes normed = sizes;
  normed.row_deviation = 1;
  DecodeProblem problem;
  static_cast<AttentionProblem&>(problem) = logical_problem(normed);

  Random random(sizes.seed);
  const RowCodec& codec = sizes.codec;
  problem.w_uk = random_weights(sizes.heads, codec.latent, layer.non_rotary, layer, random);
  problem.w_uv = random_weights(sizes.heads, layer.value, codec.latent, layer, random);
  problem.q = random.normal(problem.tokens * sizes.heads * (layer.non_rotary + codec.rotary));
  problem.kv = random.normal(problem.tokens * codec.width(), 2);
  problem.positions = problem.cache.max_pages * sizes.page_size;
  problem.freqs_cis = rotary_table(problem.positions, codec.rotary);
  problem.norm.gamma = random.normal(codec.latent, 0.2);
  for (double& gamma : problem.norm.gamma) gamma = oracle::bf16.round(1 + gamma);
  problem.scale = 0.05F;
  return problem;
}

}  // namespace winnow::test
