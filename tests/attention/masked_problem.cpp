#include "masked_problem.hpp"

#include <cmath>
#include <numeric>
#include <random>

#include "custom_masks.hpp"
#include "oracle/formats.hpp"

namespace winnow::test {
namespace {

int sum_before(const Ints& counts, int index) { return std::accumulate(counts.begin(), counts.begin() + index, 0); }

template <class Function>
oracle::Bias bias_of(Function function) {
  return [=](int batch, int head, int q, int k) { return function.mask({batch, head, q, k}, 0); };
}

void poison_masked_keys(const MaskedProblem& p, MaskedInputs& inputs) {
  const oracle::Bias mask = p.get_bias();
  const double poisons[] = {NAN, INFINITY, -INFINITY, p.is_float16 ? 65504 : 0x1p120};
  const int key_size = p.key_heads * p.width;
  const int value_size = p.key_heads * p.get_value_width();
  for (int b = 0; b < p.sequences(); ++b) {
    for (int key = 0; key < p.keys[b]; ++key) {
      bool is_visible = false;
      for (int row = 0; row < p.queries[b] * p.heads && !is_visible; ++row) {
        is_visible = mask(b, row % p.heads, p.get_first_position(b) + row / p.heads, key) != oracle::minus_infinity;
      }
      if (is_visible) continue;
      // One case in three poisons only the keys, and another only one column of the values.
      const int row = p.first_key(b) + key;
      const double poison = poisons[p.seed / 3 % 4];
      if (p.seed % 3 != 0) std::fill_n(inputs.k.begin() + row * key_size, key_size, poison);
      if (p.seed % 3 != 1) inputs.v[row * value_size + p.seed / 12 % value_size] = poison;
    }
  }
}

MaskedInputs random_inputs(const MaskedProblem& p) {
  std::mt19937 engine(p.seed);
  std::normal_distribution<double> normal;
  // Multiples of 1/32 below 8 are exact in both types.
  const auto draw = [&](int tokens, int row_size) {
    Vector values(std::size_t{1} * p.slabs() * tokens * row_size);
    for (double& value : values) value = std::round(32 * normal(engine)) / 32;
    return values;
  };
  MaskedInputs inputs{draw(p.batch_queries(), p.heads * p.width), draw(p.batch_keys(), p.key_heads * p.width), {}};
  inputs.v = draw(p.batch_keys(), p.key_heads * p.get_value_width());
  for (int b = 0; b < p.sequences(); ++b) {
    const int shown = p.mask.padding.empty() ? p.keys[b] : std::min(p.keys[b], p.mask.padding[b]);
    const int end = b + 1 < p.sequences() ? p.first_key(b + 1) : p.slabs() * p.batch_keys();
    for (int i = (p.first_key(b) + shown) * p.key_heads; i < end * p.key_heads; ++i) {
      std::fill_n(inputs.k.begin() + i * p.width, p.width, NAN);
      std::fill_n(inputs.v.begin() + i * p.get_value_width(), p.get_value_width(), NAN);
    }
  }
  if (p.poisons_masked_keys) poison_masked_keys(p, inputs);
  return inputs;
}

oracle::Rows head_rows(const MaskedProblem& p, const Vector& all, int width, int sequence, int head) {
  oracle::Rows rows;
  for (int key = 0; key < p.keys[sequence]; ++key) {
    const auto row = oracle::piece(all, (p.first_key(sequence) + key) * p.key_heads + head, width);
    rows.emplace_back(row.begin(), row.end());
  }
  return rows;
}

oracle::AttentionState expected_state(const MaskedProblem& p, const MaskedInputs& inputs) {
  const std::size_t rows = std::size_t{1} * p.slabs() * p.batch_queries() * p.heads;
  oracle::AttentionState all{Vector(rows * p.get_value_width()), Vector(rows, oracle::minus_infinity)};
  const oracle::Bias mask = p.get_bias();
  for (int b = 0; b < p.sequences(); ++b) {
    const int start = p.get_first_position(b);
    for (int head = 0; head < p.heads; ++head) {
      const oracle::Rows keys = head_rows(p, inputs.k, p.width, b, head / (p.heads / p.key_heads));
      const oracle::Rows values = head_rows(p, inputs.v, p.get_value_width(), b, head / (p.heads / p.key_heads));
      for (int i = 0; i < p.queries[b]; ++i) {
        Vector bias(p.keys[b]);
        for (int k = 0; k < p.keys[b]; ++k) bias[k] = mask(b, head, start + i, k);
        const int row = (p.first_query(b) + i) * p.heads + head;
        const auto state = oracle::attend_masked(oracle::piece(inputs.q, row, p.width), keys, values, bias,
                                                 p.scale ? *p.scale : 1 / std::sqrt(p.width),
                                                 p.sink.empty() ? oracle::minus_infinity : p.sink[head]);
        std::copy(state.out.begin(), state.out.end(), all.out.begin() + row * p.get_value_width());
        all.lse[row] = state.lse[0];
      }
    }
  }
  return all;
}

}  // namespace

oracle::Bias MaskChoice::bias() const {
  oracle::Bias bias = window > 0 ? oracle::sliding_window(window) : oracle::no_bias();
  if (first_keys > 0) bias = oracle::either(bias, oracle::padding(Ints(64, first_keys)));
  if (chunk > 0) bias = oracle::both(bias, oracle::chunked(chunk));
  if (!padding.empty()) bias = oracle::both(bias, oracle::padding(padding));
  if (tensor) bias = oracle::both(bias, oracle::materialized(*tensor));
  if (custom == Custom::documents) bias = oracle::both(bias, bias_of(Documents{}));
  if (custom == Custom::stripes) bias = oracle::both(bias, bias_of(Stripes{}));
  return custom == Custom::slopes ? oracle::both(bias, bias_of(Slopes{})) : bias;
}

oracle::MaskTensor make_mixed_tile_mask(oracle::MaskTensor t, Element element, double bias) {
  std::mt19937 engine(7);
  std::normal_distribution<double> normal;
  t.lowest = element == Element::float16 ? -65504 : oracle::bf16.decode(0xFF7F);
  if (element == Element::float32) t.lowest = std::numeric_limits<float>::lowest();
  const double hiding[] = {oracle::minus_infinity, t.lowest, element == Element::float16 ? t.lowest : -0x1p100};
  for (int plane = 0; plane < t.batch * t.heads; ++plane) {
    for (int row = 0; row < t.rows; ++row) {
      for (int column = 0; column < t.columns; ++column) {
        const int patch = (row / 128 + column / 128 + plane / t.heads) % 3;
        const bool hidden = column > row + t.columns - t.rows || patch == 2 || (patch == 1 && engine() % 4 == 0);
        const bool biased = patch == 1 && element != Element::boolean;
        t.values.push_back(hidden || row == 5 ? hiding[engine() % 3]
                                              : (biased ? std::round(16 * bias * normal(engine)) / 16 : 0));
      }
    }
  }
  return t;
}

int MaskedProblem::batch_queries() const { return ragged ? first_query(sequences()) + extra_queries : queries.at(0); }

int MaskedProblem::batch_keys() const {
  return extra_keys + (ragged ? first_key(sequences()) : *std::max_element(keys.begin(), keys.end()));
}

int MaskedProblem::first_query(int sequence) const { return sum_before(queries, sequence); }

int MaskedProblem::first_key(int sequence) const {
  return ragged ? sum_before(keys, sequence) : sequence * batch_keys();
}

int MaskedProblem::get_first_position(int sequence) const {
  const bool has_start = mask.tensor && !mask.tensor->start_pos.empty();
  return has_start ? mask.tensor->start_pos[sequence] : keys[sequence] - queries[sequence];
}

oracle::Bias MaskedProblem::get_bias() const {
  MaskChoice mapped = mask;
  if (mapped.tensor && mapped.tensor->start_pos.empty() && mapped.tensor->rows > 1 &&
      mapped.tensor->rows <= *std::max_element(queries.begin(), queries.end())) {
    for (int b = 0; b < sequences(); ++b) mapped.tensor->start_pos.push_back(get_first_position(b));
  }
  return mapped.bias();
}

void check(const MaskedProblem& problem) {
  const MaskedInputs inputs = random_inputs(problem);
  const oracle::AttentionState expected = expected_state(problem, inputs);
  for (const MaskedOutcome& outcome : run_everywhere(problem, inputs)) {
    INFO(outcome.where);
    CHECK_THAT(broken_masked_bound(outcome.state, expected), Catch::Matchers::Equals(""));
  }
}

}  // namespace winnow::test
