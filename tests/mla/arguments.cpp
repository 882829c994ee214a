// Bad arguments throw before any launch, and name the op and the argument. The checks are the same on every back end.
#include <limits>

#include "support/catch.hpp"
#include "support/errors.hpp"
#include "valid_call.hpp"

namespace winnow::test {
namespace {

using Exec = Kokkos::DefaultExecutionSpace;
using Call = ValidCall<Exec>;

constexpr float nan = std::numeric_limits<float>::quiet_NaN();

template <class Data>
using Left = Kokkos::View<Data, Kokkos::LayoutLeft, Exec::memory_space>;

/// `mutate` invalidates one argument, or makes an invalid call itself.
void check_rejected(void (Call::*op)(), const std::string& words, const std::function<void(Call&)>& mutate) {
  static const auto untouched = upcast(to_vector(Call().storage));
  Call call;
  const std::string message = get_error_message([&] {
    mutate(call);
    (call.*op)();
  });
  CHECK_THAT(message, Catch::Matchers::StartsWith("winnow::") && ContainsSubstring(words));
  CHECK((upcast(to_vector(call.storage)) == untouched));
}

void check_attention_rejects(const std::string& words, const std::function<void(Call&)>& mutate) {
  check_rejected(&Call::attend, words, mutate);
}

void check_decode_rejects(const std::string& words, const std::function<void(Call&)>& mutate) {
  check_rejected(&Call::decode, words, mutate);
}

void check_both_reject(const std::string& words, const std::function<void(Call&)>& mutate) {
  check_attention_rejects(words, mutate);
  check_decode_rejects(words, mutate);
}

}  // namespace

TEST_CASE("the arguments that these tests invalidate are valid", "[arguments]") {
  Call call;
  CHECK_NOTHROW(call.attend());
  CHECK_NOTHROW(call.decode());
  CHECK_NOTHROW(call.ctx.check());
}

TEST_CASE("a call with no tokens does nothing", "[arguments]") {
  Call call;
  call.absorbed_q = Call::normal(0, 0, 4, 576);
  call.attended = Call::normal(0, 0, 4, 512);
  call.q = Call::normal(0, 0, 4, 192);
  call.kv = Call::normal(0, 0, 576);
  call.decoded = Call::normal(0, 0, 4, 128);
  call.keys.indices = filled<Exec>(0, 0, 3);
  call.batch.input_row_offsets = filled<Exec>(0, 3);
  CHECK_NOTHROW(call.attend());
  CHECK_NOTHROW(call.decode());
  CHECK_NOTHROW(call.ctx.check());
}

TEST_CASE("a call with no heads attends to nothing, and decode still writes its tokens", "[arguments]") {
  Call usual;
  usual.decode();
  Call call;
  call.absorbed_q = Call::normal(0, 2, 0, 576);
  call.attended = Call::normal(0, 2, 0, 512);
  call.q = Call::normal(0, 2, 0, 192);
  call.decoded = Call::normal(0, 2, 0, 128);
  call.layer.w_uk = {Call::normal(0, 0, 512, 128)};
  call.layer.w_uv = {Call::normal(0, 0, 128, 512)};
  call.attend();
  call.decode();
  CHECK_NOTHROW(call.ctx.check());
  CHECK((upcast(to_vector(call.storage)) == upcast(to_vector(usual.storage))));
}

TEST_CASE("the workspace of a long prefill is at most twice its output", "[arguments]") {
  constexpr std::size_t tokens = 4096;
  constexpr std::size_t heads = 128;
  Call call;
  // Planning reads no element, so every row may be the same one.
  using Repeated = Kokkos::View<bfloat16***, Kokkos::LayoutStride, Exec::memory_space>;
  const auto q = [&](int width) {
    return Repeated(call.absorbed_q.data(), Kokkos::LayoutStride(tokens, 0, heads, 0, width, 1));
  };
  const SparseIndices<Exec> keys{allocate<Exec, int>(tokens, 2048)};
  CHECK(plan_sparse_mla_attention(call.ctx, q(576), call.cache, keys).workspace_bytes <=
        2 * tokens * heads * 512 * sizeof(bfloat16));
  CHECK(plan_mla_decode(call.ctx, q(192), call.batch, call.cache, keys).workspace_bytes <=
        2 * tokens * heads * 128 * sizeof(bfloat16));
}

TEST_CASE("a bad cache is rejected", "[arguments]") {
  check_both_reject("cache.storage", [](Call& c) { c.cache.format = CacheFormat::fp8_scaled; });
  check_both_reject("cache.layer", [](Call& c) { c.cache.layer = 1; });
  check_both_reject("cache.layer", [](Call& c) { c.cache.layer = -1; });
  check_both_reject("width", [](Call& c) { c.cache.latent_width = 0; });
  check_both_reject("LayoutLeft", [](Call& c) { c.cache.storage = Left<bfloat16****>("left", 4, 1, 64, 576); });
  check_both_reject("cache.scale", [](Call& c) {
    c.cache = {filled<Exec>(std::uint8_t{}, 4, 1, 64, 576), c.cache.page_table, CacheFormat::fp8, 0, nan};
  });
  check_decode_rejects("page_table", [](Call& c) { c.cache.page_table = {}; });
  check_decode_rejects("page_table", [](Call& c) { c.cache.page_table = filled<Exec>(0, 1, 2); });
  check_decode_rejects("const", [](Call& c) { c.cache.storage = decltype(c.storage)::const_type(c.storage); });
  check_decode_rejects("append: rows", [](Call& c) { append(c.ctx, Call::normal(0, 2, 512), c.batch, c.cache); });
  check_decode_rejects("read: rows", [](Call& c) { read(c.ctx, c.cache, c.batch, Call::normal(0, 2, 512)); });
}

TEST_CASE("bad keys are rejected", "[arguments]") {
  check_both_reject("indices", [](Call& c) { c.keys.indices = filled<Exec>(0, 3, 3); });
  check_both_reject("token_lengths", [](Call& c) { c.keys.token_lengths = filled<Exec>(0, 3); });
  check_both_reject("lengths", [](Call& c) { c.keys.token_lengths = c.keys.sequence_lengths = c.lengths; });
  check_attention_rejects("indices", [](Call& c) { c.keys.indices = {}; });
  check_attention_rejects("sequence_lengths", [](Call& c) { c.keys.sequence_lengths = filled<Exec>(0, 7); });
  check_both_reject("at most one", [](Call& c) { c.keys.sequence_indices = c.keys.indices; });
  check_both_reject("sequence_indices", [](Call& c) { c.keys = {.sequence_indices = filled<Exec>(0, 3, 3)}; });
  check_both_reject("sequence_", [](Call& c) {
    c.keys = {.sequence_lengths = filled<Exec>(0, 1), .sequence_indices = filled<Exec>(0, 2, 3)};
  });
  check_attention_rejects("mask", [](Call& c) { c.attention_options.mask = CausalMask{}; });
}

TEST_CASE("a bad split or an impossible path is rejected", "[arguments]") {
  const auto with_split = [](Split split) {
    return [=](Call& c) { c.attention_options.split = c.decode_options.split = split; };
  };
  check_both_reject("num_partitions", with_split({-1, 0}));
  check_both_reject("split_length", with_split({0, -1}));
  check_both_reject("split_length", with_split({2, 1}));
  check_attention_rejects("hopper", [](Call& c) {
    c.cache.latent_width = 544;
    c.cache.rotary_width = 32;
    c.attended = Call::normal(0, 2, 4, 544);
    c.attention_options.path = Path::hopper;
  });
}

TEST_CASE("attention rejects bad shapes, layouts and scalars", "[arguments]") {
  check_attention_rejects("sparse_mla_attention: q has shape [2, 4, 192]", [](Call& c) { c.absorbed_q = c.q; });
  check_attention_rejects("output", [](Call& c) { c.attended = c.decoded; });
  check_attention_rejects("scale", [](Call& c) { c.scale = nan; });
  check_attention_rejects("expected fp8", [](Call& c) { c.attention_options.fp8_products = true; });
  check_attention_rejects("lse", [](Call& c) { c.attention_options.lse = filled<Exec>(0.0F, 4, 2); });
  check_attention_rejects("attn_sink", [](Call& c) { c.attention_options.attn_sink = filled<Exec>(0.0F, 3); });
  check_attention_rejects("status", [](Call& c) { c.attention_options.status = filled<Exec>(0, 1); });
  check_attention_rejects("LayoutLeft", [](Call& c) {
    sparse_mla_attention(c.ctx, Left<bfloat16***>("left", 2, 4, 576), c.cache, c.keys, 1, c.attended);
  });
  check_attention_rejects("LayoutLeft", [](Call& c) {
    sparse_mla_attention(c.ctx, c.absorbed_q, c.cache, c.keys, 1, Left<float***>("left", 2, 4, 512));
  });
  check_attention_rejects("part_lse", [](Call& c) {
    merge_attention_states(c.ctx, Call::normal(0, 3, 2, 4, 512), filled<Exec>(0.0F, 2, 2, 4), c.attended);
  });
}

TEST_CASE("decode rejects bad shapes and scalars", "[arguments]") {
  check_decode_rejects("mla_decode: kv", [](Call& c) { c.kv = Call::normal(0, 2, 512); });
  check_decode_rejects("output", [](Call& c) { c.decoded = c.attended; });
  check_decode_rejects("input_row_offsets", [](Call& c) { c.batch.input_row_offsets = c.lengths; });
  check_decode_rejects("freqs_cis", [](Call& c) { c.layer.freqs_cis = Call::normal(0, 128, 32); });
  check_decode_rejects("kv_norm_gamma", [](Call& c) { c.layer.kv_norm_gamma = Call::normal(0, 576); });
  check_decode_rejects("epsilon", [](Call& c) { c.layer.epsilon = nan; });
  check_decode_rejects("scale", [](Call& c) { c.layer.scale = nan; });
  check_decode_rejects("w_uk", [](Call& c) { c.layer.w_uk = c.layer.w_uv; });
  check_decode_rejects("w_uv.scales",
                       [](Call& c) { c.layer.w_uv.codes = filled<Exec>(float8_e4m3(1.0F), 4, 128, 512); });
  check_decode_rejects("block_rows", [](Call& c) {
    c.layer.w_uv = {filled<Exec>(float8_e4m3(1.0F), 4, 128, 512), filled<Exec>(1.0F, 4, 4, 4), 32};
  });
}

}  // namespace winnow::test
