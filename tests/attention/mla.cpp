// Sparse MLA under every kind of mask.
#include <cmath>

#include "guarded_mask.hpp"
#include "mla/valid_call.hpp"
#include "support/errors.hpp"
#include "support/spaces.hpp"

namespace winnow::test {
namespace {

constexpr int heads = 5;
constexpr int page = 64;
constexpr int pages = 5;  // Of each sequence.
constexpr int context = pages * page;
constexpr int new_tokens = 3;
constexpr int cached[] = {300, 171};

MaskChoice make_tensor(int tensor_heads, Element element) {
  return {.tensor = make_mixed_tile_mask({2, tensor_heads, new_tokens, context, {}, {cached[0], cached[1]}}, element),
          .element = element};
}

oracle::AttentionState expected_state(const oracle::Bias& mask, const Vector& q, const Vector& rows,
                                      const Ints& indices) {
  oracle::AttentionState all;
  for (int row = 0; row < 2 * new_tokens * heads; ++row) {
    const int sequence = row / heads / new_tokens;
    oracle::Rows keys;
    Vector bias;
    for (const int index : indices) {
      if (index >= cached[sequence] + new_tokens) continue;
      const auto key = oracle::piece(rows, sequence * context + index, 576);
      keys.emplace_back(key.begin(), key.end());
      bias.push_back(mask(sequence, row % heads, cached[sequence] + row / heads % new_tokens, index));
    }
    auto state = oracle::attend_masked(oracle::piece(q, row, 576), keys, keys, bias, 0.125);
    state.out.resize(512);
    all.append(state);
  }
  return all;
}

}  // namespace

TEST_ON_EACH_SPACE("sparse MLA attention takes every mask", "[masks][mla]") {
  const auto choice =
      GENERATE(MaskChoice{.window = 70}, MaskChoice{.chunk = 100}, MaskChoice{.padding = {90, 0}},
               MaskChoice{.window = 9, .first_keys = 4}, MaskChoice{.custom = Custom::documents},
               make_tensor(1, Element::boolean), make_tensor(heads, Element::boolean), make_tensor(1, Element::float16),
               make_tensor(heads, Element::float32), MaskChoice{.custom = Custom::slopes});
  const bool has_indices = GENERATE(false, true);
  CAPTURE(choice.window, choice.chunk, choice.custom, choice.element, has_indices);
  const auto q = generated<TestType, bfloat16>(Normal{1, 1, 1}, 2 * new_tokens, heads, 576);
  const auto storage = generated<TestType, bfloat16>(Normal{2, 0.1F}, 2 * pages, 1, page, 576);
  const PagedCache<TestType> cache{storage, to_view<TestType>(Ints{0, 1, 2, 3, 4, 5, 6, 7, 8, 9}, 2, pages),
                                   CacheFormat::bf16};
  const RaggedBatch<TestType> batch{to_view<TestType>(Ints{0, new_tokens, 2 * new_tokens}),
                                    to_view<TestType>(Ints{cached[0], cached[1]})};
  // The indices are unsorted, so a mask that used slot numbers would fail.
  Ints indices;
  for (int i = 0; i < (has_indices ? 120 : context); ++i) indices.push_back(has_indices ? shuffled(3, i, 174) : i);
  SparseIndices<TestType> keys;
  const auto shared_row = to_view<TestType>(indices);
  if (has_indices) keys.indices = {shared_row.data(), {2 * new_tokens, 120}, {0, 1}};
  const auto expected = expected_state(choice.bias(), upcast(to_vector(q)), upcast(to_vector(storage)), indices);

  Context<TestType> ctx;
  const int mask_heads = choice.custom == Custom::slopes ? heads : 1;
  const GuardedMask<TestType> mask(ctx, choice, {2, mask_heads, context, context});
  for (const Path path : {Path::portable, Path::automatic}) {
    const auto output = filled<TestType>(NAN, 2 * new_tokens, heads, 512);
    const auto lse = filled<TestType>(NAN, 2 * new_tokens, heads);
    sparse_mla_attention(ctx, q, cache, keys, 0.125F, output,
                         {.batch = batch, .mask = mask.mask, .lse = lse, .path = path});
    ctx.check();
    CHECK_THAT(find_bound_violation({upcast(to_vector(output)), upcast(to_vector(lse))}, expected),
               Catch::Matchers::Equals(""));
  }
}

TEST_ON_EACH_SPACE("in mla_decode a masked key equals an omitted one, and a bias of ln 2 a repeated one",
                   "[masks][mla]") {
  ValidCall<TestType> call;
  const auto decode = [&](const Ints& indices, const Mask<TestType>& mask) {
    call.keys = {to_view<TestType>(indices, 2, indices.size() / 2)};
    call.decode_options.mask = mask;
    call.decode();
    call.ctx.check();
    return upcast(to_vector(call.decoded));
  };
  const Ints all{5, 60, 7, 1, 2, 33};
  CHECK(decode(all, SlidingWindowMask(56)) == decode({-1, 60, 7, -1, -1, 33}, NullMask{}));

  std::vector<float> values(2 * 63);
  values[60] = values[63 + 2] = std::log(2.0F);
  values[7] = hidden_score;
  const auto tensor = to_view<TestType>(values, 2, 1, 63);
  CHECK(oracle::relative_l2(decode(all, MaterializedMask(tensor)), decode({5, 60, 60, -1, 1, 2, 2, 33}, NullMask{})) <=
        1e-2);

  CHECK_THAT(get_error_message([&] { decode(all, MaterializedMask(filled<TestType>(0.0F, 3, 1, 63))); }),
             ContainsSubstring("the mask has shape [3, 1, 63], expected [2, 4, any, any]"));
}

}  // namespace winnow::test
