// Valid arguments for every op, as Views that a test can then change.
#pragma once

#include <winnow/mla_decode.hpp>

#include "support/generate.hpp"
#include "support/numbers.hpp"
#include "support/views.hpp"

namespace winnow::test {

/// Two sequences of 62 tokens, each with one new token and two pages.
template <class Exec>
struct ValidCall {
  template <class... Extents>
  static auto normal(std::uint64_t seed, Extents... extents) {
    return generated<Exec, bfloat16>(Normal{seed, 0.2F}, extents...);
  }

  Context<Exec> ctx;
  Array<Exec, bfloat16, 3> absorbed_q = normal(1, 2, 4, 576);
  Array<Exec, bfloat16, 3> q = normal(2, 2, 4, 192);
  Array<Exec, bfloat16, 2> kv = normal(3, 2, 576);
  Array<Exec, bfloat16, 4> storage = normal(4, 4, 1, 64, 576);
  Array<Exec, bfloat16, 3> attended = normal(5, 2, 4, 512);
  Array<Exec, bfloat16, 3> decoded = normal(6, 2, 4, 128);
  Array<Exec, int> lengths = filled<Exec>(62, 2);

  PagedCache<Exec> cache{storage, to_view<Exec>(std::vector{2, 0, 3, 1}, 2, 2), CacheFormat::bf16};
  RaggedBatch<Exec> batch{to_view<Exec>(std::vector{0, 1, 2}), lengths};
  SparseIndices<Exec> keys{to_view<Exec>(std::vector{5, 60, 7, 1, 2, 33}, 2, 3)};
  MlaLayer<Exec> layer{.freqs_cis = normal(7, 128, 64),
                       .kv_norm_gamma = normal(8, 512),
                       .w_uk = {normal(9, 4, 512, 128)},
                       .w_uv = {normal(10, 4, 128, 512)}};
  float scale = 1;
  AttentionOptions<Exec> attention_options{};
  DecodeOptions<Exec> decode_options{};

  void attend() { sparse_mla_attention(ctx, absorbed_q, cache, keys, scale, attended, attention_options); }
  void decode() { mla_decode(ctx, q, kv, layer, batch, cache, keys, decoded, decode_options); }
};

}  // namespace winnow::test
