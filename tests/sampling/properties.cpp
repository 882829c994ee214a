// Random calls of the samplers. Every back end must give the oracle's tokens exactly.
#include <cmath>
#include <set>

#include "cases.hpp"
#include "support/errors.hpp"
#include "support/spaces.hpp"

namespace winnow::test {
namespace {

using Floats = std::vector<float>;

constexpr int poison = -7;
constexpr float poison_value = poison;

struct ProbsCase : SamplingCase {
  ProbsCase(CaseGenerator& draw, bool has_slab, bool samples)
      : SamplingCase(draw, has_slab), width(has_slab ? limit : 0) {
    const int first_shape = draw.between(0, row_shapes - 1);
    probs = make_edge_case_probs(batch, vocab, draw.word(), first_shape);
    if (!samples) top_p = {1};
    for (int row = 0; row < batch; ++row) {
      if (is_active(row) && !has_valid_settings(row)) faults[row] = Fault::bad_setting;
      if (!is_active(row) || !has_valid_settings(row)) continue;
      const oracle::Nucleus nucleus = oracle::compute_probs_nucleus(get_row(probs, vocab, row), filter(row));
      tokens[row] = nucleus.sample_token(word(row));
      if (samples && tokens[row] < 0) faults[row] = Fault::nothing_to_sample;
      if (!has_slab) continue;
      counts[row] = nucleus.k;
      for (int j = 0; j < nucleus.k; ++j) {
        values[row * width + j] = nucleus.values[j];
        indices[row * width + j] = nucleus.indices[j];
        if (samples) probabilities[row * width + j] = static_cast<float>(nucleus.get_probability(j));
      }
    }
  }

  int width;
  Floats probs;
  Ints tokens = Ints(batch, -1);
  std::vector<Fault> faults = std::vector<Fault>(batch, Fault::none);
  Floats values = Floats(batch * width, poison_value);
  Floats probabilities = values;
  Ints indices = Ints(batch * width, poison);
  Ints counts = Ints(width > 0 ? batch : 0);
};

template <class Exec>
void check_probs(const ProbsCase& c, bool samples) {
  GuardedArguments<Exec> guard(c.spacing);
  Context<Exec> ctx;
  const auto probs = guard(c.probs, c.batch, c.vocab);
  const auto values = guard.output(poison_value, c.batch, c.width);
  const auto probabilities = guard.output(poison_value, c.batch, c.width);
  const auto indices = guard.output(poison, c.batch, c.width);
  const auto counts = guard.output(poison, c.counts.size());
  const auto status = guard.output(poison, c.batch);
  const Slab<Exec> slab{values, indices, counts};
  if (samples) {
    const auto tokens = guard.output(poison, c.batch);
    const auto state = guard(c.state());
    const ProbsOptions<Exec> options{c.top_k_max, slab, probabilities, guard(c.active), true, status};
    top_k_top_p_sampling_from_probs(ctx, probs, c.top_k.make_argument(guard), c.top_p.make_argument(guard),
                                    c.random(guard, state), tokens, options);
    CHECK(tokens.read() == c.tokens);
    CHECK(state.read() == c.state_after(c.tokens));
  } else {
    const SlabOptions<Exec> options{c.top_k_max, guard(c.active), true, status};
    top_k_probs_to_slab(ctx, probs, c.top_k.make_argument(guard), slab, options);
  }
  CHECK(status.read() == statuses(c.faults));
  CHECK(counts.read() == c.counts);
  CHECK((indices.read() == c.indices));
  CHECK((values.read() == c.values));
  CHECK((probabilities.read() == c.probabilities));
}

template <class Exec>
struct LogitsCall {
  explicit LogitsCall(const LogitsCase& logits_case) : c(logits_case), guard(logits_case.spacing) {}

  const LogitsCase& c;
  GuardedArguments<Exec> guard;
  Context<Exec> ctx;
  GuardedPenalties<Exec> penalties{c.penalties, guard};
  SamplingSettings<Exec> settings{guard(c.allowed, c.batch, c.words), penalties.view,
                                  c.temperature.make_argument(guard), c.top_k.make_argument(guard),
                                  c.top_p.make_argument(guard),       c.min_p.make_argument(guard)};
  GuardedTensor<Exec, std::uint64_t, 1> state = guard(c.state());
  GuardedTensor<Exec, int, 1> tokens = guard.output(poison, c.batch);
  GuardedTensor<Exec, int, 1> status = guard.output(poison, c.batch);
  GuardedTensor<Exec, float, 1> logprobs = guard.output(poison_value, c.batch);
  LogitsOptions<Exec> options{c.top_k_max, logprobs, c.updates, guard(c.active), true, status};

  void check_results() {
    CHECK(tokens.read() == c.tokens);
    CHECK(status.read() == statuses(c.faults));
    CHECK(state.read() == c.state_after(c.tokens));
    CHECK((penalties.counted.read() == c.updated.counted.data));
    CHECK((penalties.repeated.read() == c.updated.repeated.data));
    const Floats actual = logprobs.read();
    CHECK(std::equal(actual.begin(), actual.end(), c.logprobs.begin(), [](float actual, double expected) {
      return std::isnan(expected) ? std::isnan(actual) : std::abs(actual - expected) < 1e-5;
    }));
  }
};

/// Each shard spans two consecutive boundaries. Its slab is copied to the host, as in an all-gather.
template <class Exec>
void check_shards(const LogitsCase& c, const Ints& boundaries) {
  LogitsCall<Exec> call(c);
  Floats all_values;
  Ints all_indices;
  for (std::size_t rank = 1; rank < boundaries.size(); ++rank) {
    const int first = boundaries[rank - 1];
    const int size = boundaries[rank] - first;
    oracle::Vector shard_logits;
    for (int i = 0; i < c.batch * size; ++i) shard_logits.push_back(c.logits[i / size * c.vocab + first + i % size]);
    const auto values = call.guard.output(poison_value, c.batch, c.limit);
    const auto indices = call.guard.output(poison, c.batch, c.limit);
    top_k_logits_to_slab(call.ctx, call.guard.reals(shard_logits, c.type, c.batch, size), Shard{first, c.vocab},
                         call.settings, Slab<Exec>{values, indices},
                         SlabOptions<Exec>{c.top_k_max, call.options.active, true, call.status});
    const Floats slab_values = values.read();
    const Ints slab_indices = indices.read();
    all_values.insert(all_values.begin(), slab_values.begin(), slab_values.end());
    all_indices.insert(all_indices.begin(), slab_indices.begin(), slab_indices.end());
  }
  const std::size_t ranks = boundaries.size() - 1;
  sample_from_slabs(call.ctx, call.guard(all_values, ranks, c.batch, c.limit),
                    call.guard(all_indices, ranks, c.batch, c.limit), call.settings, c.random(call.guard, call.state),
                    call.tokens, call.options);
  call.check_results();
}

}  // namespace

PROPERTY("top_k_top_p_sampling_from_probs") {
  const ProbsCase c(draw, draw.sample_bool(0.3), true);
  on_each_space([&]<class Exec>(const Exec& /*space*/) { check_probs<Exec>(c, true); });
}

PROPERTY("top_k_probs_to_slab") {
  const ProbsCase c(draw, true, false);
  on_each_space([&]<class Exec>(const Exec& /*space*/) { check_probs<Exec>(c, false); });
}

PROPERTY("top_k_probs_to_slab with more ties than candidates") {
  // No threshold on the keys separates the top k from the ties, so a radix select must refine it by index.
  const int vocab = draw.between(5000, 20000);
  const int k = draw.between(100, max_slab_entries);
  const int first_tie = draw.between(0, vocab / 2);
  Floats probs(vocab);
  for (int i = 0; i < vocab; ++i) probs[i] = i >= first_tie && draw.sample_bool(0.9) ? 0.5F : 0.25F;
  const oracle::Nucleus expected = oracle::compute_probs_nucleus(probs, {k});
  on_each_space([&]<class Exec>(const Exec& /*space*/) {
    GuardedArguments<Exec> guard(Spacing{});
    Context<Exec> ctx;
    const auto values = guard.output(poison_value, 1, k);
    const auto indices = guard.output(poison, 1, k);
    top_k_probs_to_slab(ctx, guard(probs, 1, vocab), k, Slab<Exec>{values, indices});
    CHECK((indices.read() == expected.indices));
    CHECK((values.read() == expected.values));
  });
}

PROPERTY("sample_from_logits") {
  const LogitsCase c(draw, false);
  on_each_space([&]<class Exec>(const Exec& /*space*/) {
    LogitsCall<Exec> call(c);
    sample_from_logits(call.ctx, call.guard.reals(c.logits, c.type, c.batch, c.vocab), call.settings,
                       c.random(call.guard, call.state), call.tokens, call.options);
    call.check_results();
  });
}

PROPERTY("top_k_logits_to_slab and sample_from_slabs") {
  const LogitsCase c(draw, true);
  std::set<int> boundaries{0, c.vocab};
  for (int remaining = draw.between(0, 3); remaining > 0; --remaining) boundaries.insert(draw.between(0, c.vocab));
  on_each_space(
      [&]<class Exec>(const Exec& /*space*/) { check_shards<Exec>(c, Ints(boundaries.begin(), boundaries.end())); });
}

}  // namespace winnow::test
