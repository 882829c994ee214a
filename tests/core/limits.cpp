// The size limits of docs/faults.md, and empty batches. The checks are the same on every back end.
#include <limits>

#include "described_calls.hpp"
#include "support/catch.hpp"
#include "support/devices.hpp"
#include "support/errors.hpp"
#include "support/views.hpp"

namespace winnow::test {
namespace {

using Exec = Kokkos::DefaultExecutionSpace;
using Names = std::vector<std::string>;

constexpr std::int64_t int32_max = std::numeric_limits<std::int32_t>::max();

struct Limit {
  std::int64_t Extents::* extent;
  std::int64_t most;
  Names ops;
};

Names operator+(Names a, const Names& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

std::vector<Limit> limits() {
  const Names mla{"sparse_mla_attention", "mla_decode"};
  const Names latent_cache = mla + Names{"append", "read"};
  const Names kv_cache{"append_kv", "gather_prefill_kv", "region_attention"};
  const Names scoring{"index_scores", "region_scores", "select_tokens", "select_regions"};
  const Names index_cache = scoring + Names{"append_index_keys", "summarize_regions"};
  const Names samplers{"top_k_top_p_sampling_from_probs", "top_k_probs_to_slab", "sample_from_logits",
                       "top_k_logits_to_slab", "sample_from_slabs"};
  const Names attention = mla + Names{"merge_attention_states", "region_attention", "masked_attention"};
  return {
      {&Extents::tokens, int32_max,
       latent_cache + kv_cache + index_cache + samplers +
           Names{"merge_attention_states", "quantize_index_queries", "top_k_indices", "apply_penalties",
                 "update_frequency_data", "expand_regions"}},
      {&Extents::sequences, int32_max - 64, latent_cache + index_cache + Names{"append_kv", "advance"}},
      {&Extents::pages, int32_max, latent_cache + kv_cache + index_cache},
      {&Extents::page_size, int32_max, latent_cache + kv_cache + Names{"append_index_keys", "summarize_regions"}},
      {&Extents::heads, 1 << 16, attention + Names{"quantize_index_queries"}},
      {&Extents::parts, 1 << 16, attention},
      {&Extents::width, 2048, latent_cache},
      {&Extents::width, 1024, kv_cache},
      {&Extents::chosen, int32_max, mla},
      {&Extents::query_width, 1 << 14, {"mla_decode"}},
      {&Extents::value_width, 1 << 14, {"mla_decode"}},
      {&Extents::width, 1 << 20, {"merge_attention_states"}},
      {&Extents::groups, 1 << 16, kv_cache},
      {&Extents::chosen, (1 << 28) - 1, {"gather_prefill_kv", "region_attention", "expand_regions"}},
      {&Extents::keys, int32_max, {"gather_prefill_kv"}},
      {&Extents::width, 256, index_cache + Names{"quantize_index_queries", "masked_attention"}},
      {&Extents::sequences, 1 << 29, {"masked_attention"}},
      {&Extents::tokens, 1 << 29, {"masked_attention"}},
      {&Extents::keys, 1 << 29, {"masked_attention"}},
      {&Extents::heads, 128, scoring},
      {&Extents::groups, 128, {"region_scores", "select_regions"}},
      {&Extents::keys, 1 << 24, scoring + Names{"top_k_indices"}},
      {&Extents::chosen, 1 << 24, scoring + Names{"top_k_indices"}},
      {&Extents::width, 1 << 24, samplers},
      {&Extents::width, int32_max, {"apply_penalties"}},
      {&Extents::keys, int32_max - (1 << 16), {"sample_from_logits", "apply_penalties", "update_frequency_data"}},
  };
}

struct Fixture {
  Context<> ctx;
  Array<Exec, int> memory = filled<Exec>(0, slot_count* slot_bytes / sizeof(int));

  Calls calls(const Extents& extents) { return described_calls(ctx, memory.data(), extents); }

  void check_nothing_happened() {
    CHECK_NOTHROW(ctx.check());
    CHECK((to_vector(memory) == std::vector<int>(memory.size())));
  }
};

}  // namespace

TEST_CASE("each limit is accepted, and one step past it throws with both numbers", "[limits]") {
  Fixture fixture;
  for (const Limit& limit : limits()) {
    Extents extents;
    extents.*limit.extent = limit.most;
    const Calls at_limit = fixture.calls(extents);
    ++(extents.*limit.extent);
    const Calls past_limit = fixture.calls(extents);
    for (const std::string& op : limit.ops) {
      CAPTURE(op, limit.most);
      CHECK_THAT(get_error_message(past_limit.at(op)), ContainsSubstring("winnow::" + op + ": ") &&
                                                           ContainsSubstring(std::to_string(limit.most + 1)) &&
                                                           ContainsSubstring(std::to_string(limit.most)));
      // These two would be real work.
      if (limit.extent == &Extents::tokens || limit.extent == &Extents::sequences) continue;
      const auto error = catch_error(at_limit.at(op));
      const std::string message = error ? error->what() : "";
      CAPTURE(message);
      CHECK((!error || (has_small_scratch<Exec>() && message.find("bytes of shared memory") != std::string::npos)));
    }
  }
  fixture.check_nothing_happened();
}

TEST_CASE("a product of tokens and heads past int32 throws", "[limits]") {
  Fixture fixture;
  const Calls calls = fixture.calls({.tokens = 1 << 15, .heads = 1 << 16});
  for (const char* op : {"sparse_mla_attention", "region_attention", "merge_attention_states"}) {
    CHECK_THAT(get_error_message(calls.at(op)), ContainsSubstring(op) && ContainsSubstring("is 2147483648"));
  }
  fixture.check_nothing_happened();
}

TEST_CASE("every op does nothing with an empty batch", "[limits]") {
  Fixture fixture;
  for (const std::int64_t sequences : {0, 3}) {
    for (const auto& entry : fixture.calls({.sequences = sequences})) {
      CAPTURE(entry.first, sequences);
      CHECK_NOTHROW(entry.second());
      fixture.check_nothing_happened();
    }
  }
}

}  // namespace winnow::test
