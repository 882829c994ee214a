#pragma once

#include <winnow/winnow.hpp>

#include "support/generate.hpp"
#include "synthetic/indexer.hpp"
#include "synthetic/layer.hpp"

namespace winnow::synthetic {

/// Two sequences. The attention's output serves as their logits, so that every op bears on the tokens.
struct Step {
  static constexpr int heads = 8;
  static constexpr int positions = 320;
  static constexpr int vocab = heads * value_width;

  explicit Step(const Exec& exec = Exec{}, std::uint64_t first_seed = 0) : seed(first_seed), ctx(exec) {
    Kokkos::fence();  // The inputs are made on the default instance.
  }

  std::uint64_t seed;
  Context<> ctx;
  Cache rows{oracle::RowFormat::fp8_scaled, 2, positions, 1};
  IndexKeys keys{rows.page_table()};
  IndexTokens queries{2, seed + 1};
  Layer weights{heads, rotary_table(positions), seed + 2};
  Array<bfloat16, 3> q = test::generated<Exec, bfloat16>(test::Normal{seed + 3}, 2, heads, query_width);
  Array<bfloat16, 2> kv = test::generated<Exec, bfloat16>(test::Normal{seed + 4}, 2, row_width);
  Array<bfloat16, 2> index_key = test::generated<Exec, bfloat16>(test::Normal{seed + 5}, 2, index_width);
  Array<int, 2> indices = test::allocate<Exec, int>(2, 48);
  Array<bfloat16, 2> logits = test::allocate<Exec, bfloat16>(2, vocab);
  Array<int> tokens = test::allocate<Exec, int>(2);
  Array<int> lengths = test::to_view<Exec>(std::vector{30, 190});
  RaggedBatch<> batch{test::to_view<Exec>(std::vector{0, 1, 2}), lengths};
  FrequencyData<> seen{make_frequency_data({{}, {}}, vocab)};
  Generator<> generator{seed + 6};
  PagedCache<> cache = rows.view(0, 2);
  IndexCache<> index_cache = keys.view(0, 2);

  void operator()() {
    const Array<bfloat16, 3> attended(logits.data(), 2, heads, value_width);
    append_index_keys(ctx, index_key, batch, index_cache);
    select_tokens(ctx, queries.view(), index_cache, batch, indices);
    mla_decode(ctx, q, kv, weights.view(), batch, cache, {indices}, attended);
    sample_from_logits(ctx, logits, {.penalties = {.table = seen, .frequency = 0.1F}, .temperature = 0.1F, .top_k = 50},
                       generator, tokens, {.update_frequencies = true});
    advance(ctx, batch);
  }
};

}  // namespace winnow::synthetic
