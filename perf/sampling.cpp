// sample/vV_kK_bB from probabilities and logits/vV_kK_bB from bfloat16 logits. `top_p` in place of `kK` has no k, and
// the suffixes _equal, _ascending and _masked select edge-case rows.
#include <winnow/sampling.hpp>

#include <fmt/core.h>

#include <stdexcept>

#include "oracle/frequency.hpp"
#include "oracle/sampling.hpp"
#include "tables.hpp"

namespace winnow::perf {
namespace {

constexpr float top_p = 0.9F;
constexpr std::uint64_t seed = 42;

enum class RowPattern { normal, equal, ascending, masked };

struct RandomLogits {
  RowPattern shape;
  int vocab;

  KOKKOS_FUNCTION float operator()(std::int64_t i) const {
    if (shape == RowPattern::equal) return 1.0F;
    if (shape == RowPattern::ascending) return 24.0F * static_cast<float>(i % vocab) / static_cast<float>(vocab) - 12;
    const bool is_masked = shape == RowPattern::masked && i % vocab != 0 && test::random_word(2, i) % vocab >= 20;
    return is_masked ? -HUGE_VALF : test::Normal{1, 3}(i);
  }
};

/// The softmax, with the expected sum of 3 N(0, 1) logits for each row's own.
struct RandomProbabilities {
  RandomLogits logits;

  KOKKOS_FUNCTION float operator()(std::int64_t i) const {
    return expf(logits(i) - 4.5F) / static_cast<float>(logits.vocab);
  }
};

struct Case {
  int vocab;
  int k;
  int batch;
  RandomLogits logits{RowPattern::normal, vocab};

  explicit Case(const Fields& fields)
      : vocab(fields.get_number(1)), k(fields.get_number(2)), batch(fields.get_number(3)) {
    if (fields.groups[4] == "equal") logits.shape = RowPattern::equal;
    if (fields.groups[4] == "ascending") logits.shape = RowPattern::ascending;
    if (fields.groups[4] == "masked") logits.shape = RowPattern::masked;
  }

  /// Compares a few rows' tokens with those of `get_nucleus(row)`.
  template <class Tokens, class GetNucleus>
  void check(const Tokens& tokens, int set, const GetNucleus& get_nucleus) const {
    const auto actual = test::to_vector(Kokkos::subview(tokens, set, Kokkos::ALL));
    for (int row = batch - 1; row >= 0; row -= 1 + batch / 3) {
      const int expected = get_nucleus(row).sample_token(oracle::compute_philox_word(seed, row, set));
      if (actual[row] != expected) {
        throw std::runtime_error(fmt::format("row {} gave token {}, the oracle {}", row, actual[row], expected));
      }
    }
  }
};

Measurement run_probs(Bench& bench, const Fields& fields) {
  const Case size(fields);
  const double bytes = 4.0 * size.batch * size.vocab;
  const int sets = bench.get_input_set_count(bytes);
  const auto probs = bench.variant.apply_alignment(
      test::generated<Exec, float>(RandomProbabilities{size.logits}, sets, size.batch, size.vocab));
  const auto tokens = test::filled<Exec>(-7, sets, size.batch);
  const double us = bench.time(sets, [&](int set) {
    top_k_top_p_sampling_from_probs(bench.ctx, Kokkos::subview(probs, set, Kokkos::ALL, Kokkos::ALL), size.k, top_p,
                                    Philox{seed, static_cast<std::uint64_t>(set)},
                                    Kokkos::subview(tokens, set, Kokkos::ALL));
  });
  size.check(tokens, sets - 1, [&](int row) {
    return oracle::compute_probs_nucleus(read_row_as_floats(probs, sets - 1, row), {size.k, top_p});
  });
  return {us, bytes};
}

Measurement run_logits(Bench& bench, const Fields& fields) {
  constexpr float temperature = 0.8F;
  constexpr oracle::Penalty penalty{1.1F, 0.2F, 0.3F};
  const Case size(fields);
  const Lengths entries = bench.variant.lengths(std::min(1024, size.vocab), TableEntries::padding);
  const double bytes = 2.0 * size.vocab * size.batch + 8.0 * entries.get_start(size.batch);
  const int sets = Tables::get_set_count(bench, bytes);
  const auto logits =
      bench.variant.apply_alignment(test::generated<Exec, bfloat16>(size.logits, sets, size.batch, size.vocab));
  const auto tokens = test::filled<Exec>(-7, sets, size.batch);
  const Tables tables(sets, size.batch, entries, size.vocab);
  const auto call = [&](int set) {
    sample_from_logits(bench.ctx, Kokkos::subview(logits, set, Kokkos::ALL, Kokkos::ALL),
                       {.penalties = {tables.table(set), {}, penalty.repetition, penalty.frequency, penalty.presence},
                        .temperature = temperature,
                        .top_k = size.k,
                        .top_p = top_p},
                       Philox{seed, static_cast<std::uint64_t>(set)}, Kokkos::subview(tokens, set, Kokkos::ALL),
                       {.update_frequencies = true});
  };
  const double us = bench.time(sets, call, [&] { tables.reset(); });

  tables.reset();
  call(0);
  size.check(tokens, 0, [&](int row) {
    std::vector<float> values = read_row_as_floats(logits, 0, row);
    auto segment = tables.get_initial_segment(0, row);
    oracle::penalize(values, segment, segment, penalty);
    oracle::Nucleus nucleus = oracle::compute_logits_nucleus(values, {size.k, top_p, 0, temperature});
    oracle::count_token(segment, nucleus.sample_token(oracle::compute_philox_word(seed, row, 0)));
    expect(tables.get_current_segment(0, row) == segment, "a segment");
    return nucleus;
  });
  return {us, bytes};
}

std::vector<std::string> listed(const char* family, const std::vector<std::string>& sizes) {
  std::vector<std::string> names;
  for (const std::string& size : sizes) {
    for (const int batch : on_gpu ? std::vector{1, 16, 128} : std::vector{16}) {
      names.push_back(fmt::format("{}/{}_b{}", family, size, batch));
    }
  }
  return names;
}

const std::string pattern = R"(/v(\d+)_(?:k(\d+)|top_p)_b(\d+)(?:_(equal|ascending|masked))?)";
const Family probs("sample" + pattern,
                   listed("sample", {"v32768_k50", "v128256_k50", "v262144_k50", "v32768_k1000", "v128256_k1000",
                                     "v262144_k1000", "v128256_top_p"}),
                   run_probs);
const Family logits("logits" + pattern, listed("logits", {"v128256_k50"}), run_logits);

}  // namespace
}  // namespace winnow::perf
