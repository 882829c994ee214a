// probs_slab/vV_kK_bB and logits_slab/vV_kK_bB sort the top K of V. slabs/rR_kK_bB samples from R ranks' slabs.
#include <winnow/sampling.hpp>

#include <cmath>

#include "bench.hpp"
#include "oracle/sampling.hpp"
#include "support/generate.hpp"
#include "tables.hpp"

namespace winnow::perf {

struct Weights {
  KOKKOS_FUNCTION float operator()(std::int64_t i) const { return expf(test::Normal{1, 3}(i)); }
};

namespace {

using test::allocate;
using test::generated;

Measurement time_sorting(Bench& bench, const Fields& fields) {
  const bool uses_logits = fields.groups[1] == "logits";
  const int vocab = fields.get_number(2);
  const int k = fields.get_number(3);
  const int batch = fields.get_number(4);
  const double bytes = batch * ((uses_logits ? 2.0 : 4.0) * vocab + 8.0 * k);
  const int sets = bench.get_input_set_count(bytes);
  const auto values = allocate<Exec, float>(sets, batch, k);
  const auto indices = allocate<Exec, std::int32_t>(sets, batch, k);
  const auto time = [&](const auto& generated_rows, const auto& sort, const auto& get_nucleus) {
    const auto rows = bench.variant.apply_alignment(generated_rows);
    const double us =
        bench.time(sets, [&](int set) { sort(slice(rows, set), Slab<>{slice(values, set), slice(indices, set)}); });
    expect(read_flat_row(indices, batch - 1) ==
               get_nucleus(read_row_as_floats(rows, 0, batch - 1), oracle::Filter{k}).indices,
           "a slab");
    return Measurement{us, bytes};
  };
  if (uses_logits) {
    const auto sort = [&](const auto& logits, const Slab<>& slab) {
      top_k_logits_to_slab(bench.ctx, logits, {0, vocab}, {.top_k = k}, slab);
    };
    return time(generated<Exec, bfloat16>(test::Normal{1, 3}, sets, batch, vocab), sort,
                oracle::compute_logits_nucleus);
  }
  const auto sort = [&](const auto& probs, const Slab<>& slab) { top_k_probs_to_slab(bench.ctx, probs, k, slab); };
  return time(generated<Exec, float>(Weights{}, sets, batch, vocab), sort, oracle::compute_probs_nucleus);
}

Measurement time_sampling(Bench& bench, const Fields& fields) {
  constexpr int shard = 2048;
  constexpr float top_p = 0.9F;
  const int ranks = fields.get_number(1);
  const int k = fields.get_number(2);
  const int batch = fields.get_number(3);
  const double bytes = 8.0 * ranks * batch * k;
  const int sets = bench.get_input_set_count(bytes);
  const SamplingSettings<> settings{.top_k = k, .top_p = top_p};
  const auto logits = generated<Exec, float>(test::Normal{1, 3}, 1, batch, ranks * shard);
  const auto values = bench.variant.apply_alignment(allocate<Exec, float>(sets, ranks, batch, k));
  const auto indices = bench.variant.apply_alignment(allocate<Exec, std::int32_t>(sets, ranks, batch, k));
  const auto tokens = allocate<Exec, std::int32_t>(sets, batch);
  for (int set = 0; set < sets; ++set) {
    for (int rank = 0; rank < ranks; ++rank) {
      top_k_logits_to_slab(bench.ctx,
                           Kokkos::subview(logits, 0, Kokkos::ALL, std::pair(rank * shard, (rank + 1) * shard)),
                           {std::int64_t{rank} * shard, std::int64_t{ranks} * shard}, settings,
                           {slice(slice(values, set), rank), slice(slice(indices, set), rank)});
    }
  }
  const double us = bench.time(sets, [&](int set) {
    sample_from_slabs(bench.ctx, slice(values, set), slice(indices, set), settings, Philox{42, 0}, slice(tokens, set));
  });
  const oracle::Nucleus nucleus = oracle::compute_logits_nucleus(read_row_as_floats(logits, 0, batch - 1), {k, top_p});
  expect(read_flat_row(tokens, 0).back() == nucleus.sample_token(oracle::compute_philox_word(42, batch - 1, 0)),
         "a token");
  return {us, bytes};
}

const Family sorting(R"((probs|logits)_slab/v(\d+)_k(\d+)_b([1-9]\d*))",
                     {"probs_slab/v128256_k50_b16", "logits_slab/v16032_k50_b16"}, time_sorting);
const Family slab_sampling(R"(slabs/r([1-9]\d*)_k(\d+)_b([1-9]\d*))", {"slabs/r8_k50_b16"}, time_sampling);

}  // namespace
}  // namespace winnow::perf
