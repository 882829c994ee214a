// Each op, launched just after a slow kernel that writes one of its inputs. Sparse MLA has its own such test.
#include <functional>

#include "step.hpp"
#include "support/catch.hpp"
#include "support/slow_copy.hpp"

namespace winnow::test {
namespace {

using synthetic::Exec;
using synthetic::Step;
using Bytes = Kokkos::View<char*, Exec::memory_space, Kokkos::MemoryUnmanaged>;

template <class T, class... Extents>
auto normal(std::uint64_t seed, Extents... extents) {
  return generated<Exec, T>(Normal{seed}, extents...);
}

/// `call` gives `output` the same bytes whether or not an input is late.
void check_waits(Context<>& ctx, const char* op, const std::vector<Bytes>& inputs, const Bytes& output,
                 const std::function<void()>& call) {
  INFO(op);
  const std::vector<char> before = to_vector(output);
  call();  // This also loads the kernels and grows the workspace, either of which would wait for the slow one.
  const std::vector<char> expected = to_vector(output);
  REQUIRE((expected != before));
  for (const Bytes& input : inputs) {
    assign(output, before);
    const auto source = rewrite_slowly(ctx.exec(), input);
    call();
    ctx.check();
    CHECK((to_vector(output) == expected));
  }
}

}  // namespace

TEST_CASE("the samplers and the frequency ops wait for their inputs", "[dependent_launch]") {
  Context<> ctx;
  const auto logits = normal<float>(1, 2, 5000);
  const auto tokens = filled<Exec>(-7, 2);
  const FrequencyData<> seen(make_frequency_data({{1, 2}, {3}}, 2));
  for (const int k : {50, 0}) {
    assign(tokens, {-7, -7});
    check_waits(ctx, "from probs", {bytes_of(logits)}, bytes_of(tokens),
                [&] { top_k_top_p_sampling_from_probs(ctx, logits, k, 0.9F, Philox{1, 0}, tokens); });
    assign(tokens, {-7, -7});
    const SamplingSettings<> settings{.penalties = {.table = seen, .presence = -20}, .top_k = k};
    check_waits(ctx, "from logits", {bytes_of(logits), bytes_of(seen.data)}, bytes_of(tokens),
                [&] { sample_from_logits(ctx, logits, settings, Philox{1, 0}, tokens); });
  }
  check_waits(ctx, "update", {bytes_of(tokens), bytes_of(seen.offsets)}, bytes_of(seen.data),
              [&] { update_frequency_data(ctx, seen.data, seen.offsets, tokens); });
  const Penalties<> penalties{.table = seen, .frequency = 1};
  check_waits(ctx, "penalties", {bytes_of(seen.data), bytes_of(logits)}, bytes_of(logits),
              [&] { apply_penalties(ctx, logits, penalties); });
}

TEST_CASE("the selection ops wait for their inputs", "[dependent_launch]") {
  Step s;
  for (const Path path : {Path::portable, Path::automatic}) {
    const auto indices = filled<Exec>(-7, 2, 48);
    const SelectTokensOptions<> options{.path = path};
    check_waits(s.ctx, "select", {bytes_of(s.queries.codes), bytes_of(s.queries.weights), bytes_of(s.lengths)},
                bytes_of(indices),
                [&] { select_tokens(s.ctx, s.queries.view(), s.index_cache, s.batch, indices, options); });
  }
  const auto scores = normal<float>(1, 2, 9000);
  const auto best = filled<Exec>(-7, 2, 100);
  check_waits(s.ctx, "top-k", {bytes_of(scores)}, bytes_of(best), [&] { top_k_indices(s.ctx, scores, best); });
  const auto codes = filled<Exec>(std::uint8_t{}, s.rows.page_table().size(), synthetic::page_size, 128);
  const IndexCache<> cache{codes, s.index_cache.scales, s.index_cache.page_table};
  check_waits(s.ctx, "append keys", {bytes_of(s.index_key), bytes_of(s.lengths)}, bytes_of(codes),
              [&] { append_index_keys(s.ctx, s.index_key, s.batch, cache); });
}

TEST_CASE("the prefill ops wait for their inputs", "[dependent_launch]") {
  Context<> ctx;
  const auto storage = normal<bfloat16>(1, 1, 1, 16, 128);
  const KvCache<> cache{storage, filled<Exec>(0, 1, 1)};
  const auto position = filled<Exec>(12, 1);
  const QueryRows<> rows{filled<Exec>(0, 1), position};
  const auto token = normal<bfloat16>(2, 1, 1, 64);
  const RaggedBatch<> batch{to_view<Exec>(std::vector{0, 1}), position};
  check_waits(ctx, "append_kv", {bytes_of(token), bytes_of(position)}, bytes_of(storage),
              [&] { append_kv(ctx, token, token, batch, cache); });

  const auto regions = to_view<Exec>(std::vector{0, 1}, 1, 1, 2);
  const auto q = normal<bfloat16>(3, 1, 1, 16, 64);
  const auto output = normal<bfloat16>(4, 1, 1, 16, 64);
  check_waits(ctx, "region attention", {bytes_of(q), bytes_of(regions), bytes_of(storage), bytes_of(position)},
              bytes_of(output), [&] { region_attention(ctx, q, cache, rows, regions, 0.1F, output); });

  const Array<Exec, int, 2> flat(regions.data(), 1, 2);
  const auto cu_kv = to_view<Exec>(std::vector{0, 13});
  const auto keys = normal<bfloat16>(5, 13, 64);
  const auto values = normal<bfloat16>(6, 13, 64);
  check_waits(ctx, "gather", {bytes_of(regions), bytes_of(storage), bytes_of(cu_kv)}, bytes_of(keys),
              [&] { gather_prefill_kv(ctx, cache, rows, flat, cu_kv, keys, values); });
}

TEST_CASE("masked attention and the merge wait for their inputs", "[dependent_launch]") {
  Context<> ctx;
  const auto q = normal<bfloat16>(1, 1, 20, 2, 64);
  const auto kv = normal<bfloat16>(2, 1, 72, 1, 64);
  const auto bias = normal<bfloat16>(3, 1, 20, 72);
  const auto lengths = filled<Exec>(72, 1);
  const Mask<> mask = MaterializedMask(bias);
  for (const Path path : {Path::portable, Path::automatic}) {
    const auto output = normal<bfloat16>(4, 1, 20, 2, 64);
    const MaskedAttentionOptions<> options{.key_lengths = lengths, .path = path};
    check_waits(ctx, "masked", {bytes_of(q), bytes_of(kv), bytes_of(bias), bytes_of(lengths)}, bytes_of(output),
                [&] { masked_attention(ctx, q, kv, kv, mask, output, options); });
  }
  const auto parts = normal<float>(5, 3, 2, 2, 64);
  const auto lse = normal<float>(6, 3, 2, 2);
  const auto merged = normal<float>(7, 2, 2, 64);
  check_waits(ctx, "merge", {bytes_of(parts), bytes_of(lse)}, bytes_of(merged),
              [&] { merge_attention_states(ctx, parts, lse, merged); });
}

}  // namespace winnow::test
