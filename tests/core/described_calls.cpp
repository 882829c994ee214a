#include "described_calls.hpp"

#include <winnow/winnow.hpp>

#include <utility>

namespace winnow::test {
namespace {

std::size_t next_slot = 0;

/// Passes as a row-major tensor of the first element type that the argument takes. Successive tensors get different
/// addresses: small ones a slot of `memory`, and large ones a range that is not mapped.
template <int Rank>
struct Shaped {
  void* memory;
  std::array<std::int64_t, Rank> extents;

  template <class Space, class First, class... Others>
  operator BasicTensor<Space, Rank, First, Others...>() const {
    std::array<std::int64_t, Rank> strides{};
    std::int64_t size = 1;
    for (int axis = Rank - 1; axis >= 0; --axis) strides[axis] = std::exchange(size, size * extents[axis]);
    const std::uintptr_t slot = next_slot++ % slot_count;
    const bool is_small = size * sizeof(First) <= slot_bytes;
    const std::uintptr_t address =
        is_small ? reinterpret_cast<std::uintptr_t>(memory) + slot * slot_bytes : (slot + 1) << 50;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the address of a large tensor is never dereferenced.
    return {reinterpret_cast<std::remove_const_t<First>*>(address), extents, strides};
  }
};

struct Describe {
  void* memory;

  template <class... Sizes>
  Shaped<sizeof...(Sizes)> operator()(Sizes... sizes) const {
    return {memory, {static_cast<std::int64_t>(sizes)...}};
  }
  RaggedBatch<> batch(const Extents& n) const { return {(*this)(n.sequences + 1), (*this)(n.sequences)}; }
};

void add_mla(Calls& calls, Context<>& ctx, Describe a, const Extents& n) {
  const RaggedBatch<> batch = a.batch(n);
  const PagedCache<> cache{
      a(n.pages, 1, n.page_size, n.width), a(n.sequences, 1), CacheFormat::fp8, 0, 1, static_cast<int>(n.width), 0};
  const SparseIndices<> keys{a(n.tokens, n.chosen)};
  const Split split{static_cast<int>(n.parts), 0};
  const MlaLayer<> layer{
      .freqs_cis = {},
      .kv_norm_gamma = a(n.width),
      .w_uk = {a(n.heads, n.width, n.query_width), a(n.heads, (n.width + 127) / 128, (n.query_width + 127) / 128)},
      .w_uv = {a(n.heads, n.value_width, n.width), a(n.heads, (n.value_width + 127) / 128, (n.width + 127) / 128)}};
  calls["append"] = [=, &ctx] { append(ctx, a(n.tokens, n.width), batch, cache); };
  calls["read"] = [=, &ctx] { read(ctx, cache, batch, a(n.tokens, n.width)); };
  calls["advance"] = [=, &ctx] { advance(ctx, batch); };
  calls["sparse_mla_attention"] = [=, &ctx] {
    const auto rows = a(n.tokens, n.heads, n.width);
    sparse_mla_attention(ctx, rows, cache, keys, 1, rows, AttentionOptions<>{.batch = batch, .split = split});
  };
  calls["mla_decode"] = [=, &ctx] {
    mla_decode(ctx, a(n.tokens, n.heads, n.query_width), a(n.tokens, n.width), layer, batch, cache, keys,
               a(n.tokens, n.heads, n.value_width), DecodeOptions<>{.split = split});
  };
  calls["merge_attention_states"] = [=, &ctx] {
    merge_attention_states(ctx, a(n.parts, n.tokens, n.heads, n.width), a(n.parts, n.tokens, n.heads),
                           a(n.tokens, n.heads, n.width));
  };
}

void add_prefill(Calls& calls, Context<>& ctx, Describe a, const Extents& n) {
  const KvCache<> cache{a(n.pages, n.groups, n.page_size, 2 * n.width), a(n.sequences, 1)};
  const QueryRows<> rows{a(n.tokens), a(n.tokens)};
  calls["append_kv"] = [=, &ctx] {
    append_kv(ctx, a(n.tokens, n.groups, n.width), a(n.tokens, n.groups, n.width), a.batch(n), cache);
  };
  calls["gather_prefill_kv"] = [=, &ctx] {
    using Output = TokenRows<Kokkos::DefaultExecutionSpace>::Flat;
    const Output keys = a(n.keys, n.width);
    const Output values = a(n.keys, n.width);
    const Tensor<Kokkos::DefaultExecutionSpace, 1, const std::int32_t> cu_kv = a(n.tokens + 1);
    gather_prefill_kv(ctx, cache, rows, a(n.tokens, n.chosen), cu_kv, keys, values);
  };
  calls["region_attention"] = [=, &ctx] {
    const auto q = a(n.tokens, n.groups, n.heads, n.width);
    region_attention(ctx, q, cache, rows, a(n.tokens, n.groups, n.chosen), 1, q,
                     RegionOptions<>{.num_partitions = static_cast<int>(n.parts)});
  };
  calls["expand_regions"] = [=, &ctx] {
    expand_regions(ctx, a(n.tokens, 1, n.chosen), a.batch(n), {}, a(n.tokens, region_tokens * n.chosen));
  };
  calls["masked_attention"] = [=, &ctx] {
    const auto q = a(n.sequences, n.tokens, n.heads, n.width);
    const auto kv = a(n.sequences, n.keys, 1, n.width);
    masked_attention(ctx, q, kv, kv, Mask<>(), q,
                     MaskedAttentionOptions<>{.num_partitions = static_cast<int>(n.parts)});
  };
}

void add_selection(Calls& calls, Context<>& ctx, Describe a, const Extents& n) {
  const RaggedBatch<> batch = a.batch(n);
  const IndexCache<> keys{a(n.pages, n.page_size, n.width), a(n.pages, n.page_size), a(n.sequences, n.keys)};
  const SummaryCache<> summaries{keys.codes, keys.page_table};
  const IndexQueries<> queries{a(n.tokens, n.heads, n.width), a(n.tokens, n.heads)};
  const RegionQueries<> grouped{a(n.tokens, n.groups, n.heads, n.width), a(n.tokens, n.groups, n.heads)};
  const auto rows = a(n.tokens, n.width);
  calls["append_index_keys"] = [=, &ctx] { append_index_keys(ctx, rows, batch, keys); };
  calls["summarize_regions"] = [=, &ctx] {
    summarize_regions(ctx, rows, rows, batch, summaries, a(n.sequences, 8, 2 * n.width));
  };
  calls["quantize_index_queries"] = [=, &ctx] {
    quantize_index_queries(ctx, a(n.tokens, n.heads, n.width), a(n.tokens, n.heads, n.width), a(n.tokens, n.heads));
  };
  calls["index_scores"] = [=, &ctx] { index_scores(ctx, queries, keys, batch, a(n.tokens, n.chosen)); };
  calls["select_tokens"] = [=, &ctx] { select_tokens(ctx, queries, keys, batch, a(n.tokens, n.chosen)); };
  calls["region_scores"] = [=, &ctx] {
    region_scores(ctx, grouped, summaries, batch, a(n.tokens, n.groups, n.chosen));
  };
  calls["select_regions"] = [=, &ctx] {
    select_regions(ctx, grouped, summaries, batch, a(n.tokens, n.groups, n.chosen));
  };
  calls["top_k_indices"] = [=, &ctx] { top_k_indices(ctx, a(n.tokens, n.keys), a(n.tokens, n.chosen)); };
}

void add_sampling(Calls& calls, Context<>& ctx, Describe a, const Extents& n) {
  const auto rows = a(n.tokens, n.width);
  const Penalties<> penalties{.table = {a(n.keys, 2), a(n.tokens + 1)}};
  const SamplingSettings<> settings{.penalties = penalties, .top_k = 1};
  const Slab<> slab{a(n.tokens, n.chosen), a(n.tokens, n.chosen)};
  calls["top_k_top_p_sampling_from_probs"] = [=, &ctx] {
    top_k_top_p_sampling_from_probs(ctx, rows, 1, 1, a(n.tokens));
  };
  calls["top_k_probs_to_slab"] = [=, &ctx] { top_k_probs_to_slab(ctx, rows, 1, slab); };
  calls["sample_from_logits"] = [=, &ctx] { sample_from_logits(ctx, rows, settings, a(n.tokens)); };
  calls["top_k_logits_to_slab"] = [=, &ctx] { top_k_logits_to_slab(ctx, rows, Shard{0, n.width}, settings, slab); };
  calls["sample_from_slabs"] = [=, &ctx] {
    sample_from_slabs(ctx, a(1, n.tokens, n.width), a(1, n.tokens, n.width), settings, Philox{}, a(n.tokens));
  };
  calls["apply_penalties"] = [=, &ctx] { apply_penalties(ctx, rows, penalties); };
  calls["update_frequency_data"] = [=, &ctx] {
    update_frequency_data(ctx, a(n.keys, 2), a(n.tokens + 1), a(n.tokens));
  };
}

}  // namespace

Calls described_calls(Context<>& ctx, void* memory, const Extents& n) {
  Calls calls;
  for (const auto add : {add_mla, add_prefill, add_selection, add_sampling}) add(calls, ctx, {memory}, n);
  return calls;
}

}  // namespace winnow::test
