#include "cases.hpp"

#include <cmath>

namespace winnow::test {
namespace {

int generate_vocab(CaseGenerator& draw, int large_batch) {
  if (large_batch > 0) return draw.sample_bool(0.2) ? 1024 : draw.size(1024);
  return draw.sample_bool(0.04) ? draw.between(30000, 270000) : draw.size(30000);
}

int generate_limit(CaseGenerator& draw, int large_batch, bool has_slab) {
  if (large_batch > 0 && draw.sample_bool(0.5)) return draw.size(140);
  return has_slab || draw.sample_bool(0.3) ? draw.size(has_slab ? max_slab_entries : 5000) : 0;
}

}  // namespace

SamplingCase::SamplingCase(CaseGenerator& draw, bool has_slab)
    : large_batch(draw.sample_bool(0.12) ? draw.one_of({270, 540}) : 0),
      vocab(generate_vocab(draw, large_batch)),
      batch(large_batch > 0 ? large_batch : draw.size(std::clamp(60000 / vocab, 1, 150))),
      limit(generate_limit(draw, large_batch, has_slab)),
      top_k_max(has_slab && draw.sample_bool(0.5) ? 0 : limit),
      active(draw.sample_bool(0.3) ? batch : 0),
      source(draw.one_of({Source::philox, Source::generator, Source::row_streams})),
      seeds(batch),
      offsets(batch),
      spacing(draw.spacing()) {
  if (limit > 0) {
    top_k = generate_setting(draw, batch, {limit, draw.size(limit)}, {-2, 0, limit + 1});
  } else {
    top_k = generate_setting(draw, batch, {0, -1, draw.size(1100), draw.between(1, vocab), 1 << 30}, {-2});
  }
  top_p = generate_setting<float>(draw, batch, {1, 0.9F, 0.999F, 1e-30F, draw.between(1, 64) / 64.0F}, {0, 1.5F, NAN});
  for (std::uint8_t& flag : active) flag = draw.sample_bool(0.7) ? 1 : 0;
  for (std::uint64_t& seed : seeds) seed = draw.word();
  for (std::uint64_t& offset : offsets) offset = draw.word() >> 20;
}

bool SamplingCase::has_valid_settings(int row) const {
  const int k = temperature[row] == 0 ? 1 : (top_k[row] > 0 ? std::min(top_k[row], vocab) : vocab);
  return top_k[row] >= -1 && (limit == 0 || k <= limit) && temperature[row] >= 0 && std::isfinite(temperature[row]) &&
         top_p[row] > 0 && top_p[row] <= 1 && min_p[row] >= 0 && min_p[row] <= 1;
}

std::uint32_t SamplingCase::word(int row) const {
  if (source == Source::row_streams) return oracle::compute_philox_word(seeds[row], 0, offsets[row]);
  return oracle::compute_philox_word(seeds[0], row, offsets[0] + (source == Source::generator ? 32 * batch : 0));
}

Words SamplingCase::state() const { return source == Source::row_streams ? offsets : Words{seeds[0], offsets[0]}; }

Words SamplingCase::state_after(const Ints& tokens) const {
  Words after = state();
  if (source == Source::generator) after[1] += 32 * batch;
  for (int row = 0; source == Source::row_streams && row < batch; ++row) after[row] += tokens[row] >= 0 ? 1 : 0;
  return after;
}

LogitsCase::LogitsCase(CaseGenerator& draw, bool is_sharded)
    : SamplingCase(draw, is_sharded),
      type(draw.one_of({Real::f32, Real::bf16, Real::f16})),
      tokens(batch, -1),
      logprobs(batch, NAN),
      faults(batch, Fault::none) {
  const int first_shape = draw.between(0, row_shapes - 1);
  logits = rounded(upcast(make_edge_case_logits(batch, vocab, draw.word(), first_shape)), type);
  filtered = downcast<float>(logits);
  min_p = generate_setting<float>(draw, batch, {0, 0, 1e-3F, 0.3F, 1}, {-0.1F, 2, NAN});
  temperature = generate_setting<float>(draw, batch, {1, 1, 0.7F, 5, 0, 1e-42F}, {-1, INFINITY, NAN});
  // A sampler of slabs does not know the vocabulary, and so cannot clamp k to it.
  if (is_sharded) std::replace_if(top_k.rows.begin(), top_k.rows.end(), [&](int k) { return k == 0 || k > limit; }, -2);
  generate_filters(draw, !is_sharded);
  updated = penalties;
  for (int row = 0; row < batch; ++row) compute_expected(row);
}

void LogitsCase::generate_filters(CaseGenerator& draw, bool may_be_corrupt) {
  if (draw.sample_bool(0.4)) words = (vocab + 31) / 32 + draw.between(0, 2);
  allowed.resize(std::size_t{1} * batch * words);
  const double blank_words = draw.one_of({0.0, 0.95});
  for (std::uint32_t& bits : allowed) bits = draw.sample_bool(blank_words) ? 0 : draw.word();
  if (draw.sample_bool(0.4)) return;
  std::vector<Ints> top_tokens(batch);
  for (int row = 0; row < batch; ++row)
    top_tokens[row] = oracle::compute_logits_nucleus(get_row(filtered, vocab, row), {20}).indices;
  penalties = generate_penalties(draw, batch, vocab, may_be_corrupt, top_tokens);
  updates = draw.sample_bool(0.5);
}

void LogitsCase::compute_expected(int row) {
  if (!is_active(row)) return;
  const std::span<float> values = get_row(filtered, vocab, row);
  for (int token = 0; words > 0 && token < vocab; ++token) {
    if ((allowed[row * words + token / 32] >> token % 32 & 1) == 0) values[token] = -inf;
  }
  faults[row] = penalties.get_table_fault(row, vocab);
  if (!has_valid_settings(row) || !penalties.are_valid(row)) {
    faults[row] = std::max(faults[row], Fault::bad_setting);
    return;
  }
  penalties.apply(row, values, Real::f32);
  const oracle::Nucleus nucleus = oracle::compute_logits_nucleus(values, filter(row));
  tokens[row] = nucleus.sample_token(word(row));
  if (tokens[row] < 0) {
    faults[row] = std::max(faults[row], Fault::nothing_to_sample);
    return;
  }
  logprobs[row] = std::log(nucleus.get_probability(nucleus.sample_rank(word(row))));
  if (!updates) return;
  faults[row] = std::max(
      {faults[row], updated.counted.count_token(row, tokens[row]), updated.repeated.count_token(row, tokens[row])});
}

}  // namespace winnow::test
