#include <winnow/attention.hpp>
#include <winnow/tile_map.hpp>

#include "custom_masks.hpp"
#include "support/catch.hpp"
#include "support/errors.hpp"
#include "support/views.hpp"

namespace winnow::test {

struct SoftCap {
  KOKKOS_FUNCTION float mask(MaskCoord /*at*/, float score) const { return 50 * tanhf(score / 50); }
};

namespace {

using Exec = Kokkos::DefaultExecutionSpace;

template <class T = bfloat16, class... Extents>
auto zeros(Extents... extents) {
  return filled<Exec>(T(0.0F), extents...);
}

struct MaskedCall {
  Context<Exec> ctx;
  HeadRows<Exec, 4> q = zeros(2, 5, 4, 16);
  HeadRows<Exec, 4> k = zeros(2, 7, 2, 16);
  HeadRows<Exec, 4> v = k;
  Mask<Exec> mask;
  AttendedRows<Exec, 4> output = zeros(2, 5, 4, 16);
  MaskedAttentionOptions<Exec> options;
};

std::string get_call_error(const std::function<void(MaskedCall&)>& change) {
  MaskedCall call;
  change(call);
  return get_error_message(
      [&] { masked_attention(call.ctx, call.q, call.k, call.v, call.mask, call.output, call.options); });
}

void check_rejects(const char* words, const std::function<void(MaskedCall&)>& change) {
  CHECK_THAT(get_call_error(change), ContainsSubstring(words));
}

}  // namespace

TEST_CASE("a mask tensor that does not fit is rejected with both shapes", "[masked]") {
  CHECK(get_call_error([](MaskedCall& c) { c.mask = MaterializedMask(zeros(2, 5, 6)); }) ==
        "winnow::masked_attention: the mask has shape [2, 5, 6], expected [2, 4, 5, 7], or 1 to broadcast an axis");
  check_rejects("shape [3, 1, 5, 7], expected", [](MaskedCall& c) { c.mask = MaterializedMask(zeros(3, 1, 5, 7)); });
  check_rejects("shape [2, 2, 5, 7], expected", [](MaskedCall& c) { c.mask = MaterializedMask(zeros(2, 2, 5, 7)); });
  check_rejects("shape [1, 4, 2, 7], expected", [](MaskedCall& c) { c.mask = MaterializedMask(zeros(1, 4, 2, 7)); });
  check_rejects("start_pos has shape [3]",
                [](MaskedCall& c) { c.mask = MaterializedMask(zeros(1, 5, 7), zeros<int>(3)); });
  check_rejects("lengths has shape [3]", [](MaskedCall& c) { c.mask = PaddingMask(zeros<int>(3)); });
  check_rejects("shape [5, 6], expected", [](MaskedCall& c) { c.mask = MaterializedMask(zeros(5, 6)); });
}

TEST_CASE("masked attention rejects bad arguments by name", "[masked]") {
  check_rejects("nothing was thrown", [](MaskedCall&) {});
  check_rejects("k has 3 heads", [](MaskedCall& c) { c.k = zeros(2, 7, 3, 16); });
  check_rejects("k has shape [1, 7, 2, 16]", [](MaskedCall& c) { c.k = zeros(1, 7, 2, 16); });
  check_rejects("v has shape [2, 6, 2, 16]", [](MaskedCall& c) { c.v = zeros(2, 6, 2, 16); });
  check_rejects("head width is 257", [](MaskedCall& c) { c.q = zeros(2, 5, 4, 257); });
  check_rejects("value width is 257", [](MaskedCall& c) { c.v = zeros(2, 7, 2, 257); });
  check_rejects("output has shape [2, 5, 4, 16], expected [2, 5, 4, 8]",
                [](MaskedCall& c) { c.v = zeros(2, 7, 2, 8); });
  check_rejects("expected one type", [](MaskedCall& c) { c.v = zeros<float16>(2, 7, 2, 16); });
  check_rejects("output holds float16", [](MaskedCall& c) { c.output = zeros<float16>(2, 5, 4, 16); });
  check_rejects("output has shape", [](MaskedCall& c) { c.output = zeros(2, 4, 5, 16); });
  check_rejects("scale is nan", [](MaskedCall& c) { c.options.scale = NAN; });
  check_rejects("key_lengths has shape", [](MaskedCall& c) { c.options.key_lengths = zeros<int>(3); });
  check_rejects("attn_sink has shape", [](MaskedCall& c) { c.options.attn_sink = zeros<float>(2); });
  check_rejects("lse has shape", [](MaskedCall& c) { c.options.lse = zeros<float>(2, 4, 5); });
  check_rejects("num_partitions is -1", [](MaskedCall& c) { c.options.num_partitions = -1; });
  check_rejects("path is hopper, which needs", [](MaskedCall& c) { c.options = {.scale = -1, .path = Path::hopper}; });
}

TEST_CASE("masks reject what they cannot hold", "[masks]") {
  const auto check_message = [](const char* words, const std::function<void()>& call) {
    CHECK_THAT(get_error_message(call), ContainsSubstring(words));
  };
  check_message("SlidingWindowMask: the size is 0", [] { SlidingWindowMask(0); });
  check_message("ChunkedMask: the size is -1", [] { mask_named("chunked", -1); });
  check_message("name is 'casual'", [] { mask_named("casual"); });
  check_message("a causal mask has none", [] { mask_named("causal", 8); });
  check_message("make_tile_map", [] { Mask<>(intersect(ChunkedMask(3), ChunkedMask(4))); });
  check_message("make_tile_map", [] { Mask<>(unite(CausalMask{}, MaterializedMask(zeros(1, 1, 1)))); });
  const auto two = unite(ChunkedMask(3), ChunkedMask(4));
  check_message("union of 4 masks", [&] { Mask<>(unite(two, two)); });
  Context<Exec> ctx;
  check_message("not the score plus a bias", [&] { make_tile_map(ctx, SoftCap{}, {1, 1, 4, 4}); });
  check_message("holds a copy of its mask",
                [&] { update_tile_map(ctx, make_tile_map(ctx, CausalMask{}, {1, 1, 4, 4})); });
  check_message("shape.keys is -1", [&] { make_tile_map(ctx, SoftCap{}, {1, 1, 4, -1}); });
  check_message("shape.queries is 536870913", [&] { make_tile_map(ctx, SoftCap{}, {1, 1, max_mask_extent + 1, 4}); });
  check_message("tiles, expected at most", [&] { make_tile_map(ctx, SoftCap{}, {1, 1, 1 << 29, 1 << 29}); });
}

TEST_CASE("memory beyond the map does not grow with Q x K", "[masked]") {
  Context<Exec> ctx;
  constexpr int tokens = 4096;
  const auto rows = allocate<Exec, bfloat16>(1, tokens, 16, 64);
  const auto tensor = allocate<Exec, bool>(1, tokens, tokens);
  const auto plan = plan_masked_attention(ctx, rows, rows, rows, MaterializedMask(tensor));
  CHECK(plan.builds_tile_map);
  CHECK(plan.workspace_bytes == 4 * (tokens / map_tile) * (tokens / map_tile));
  CHECK(plan_masked_attention(ctx, rows, rows, rows, CausalMask{}).workspace_bytes == 0);
  // The diagonal's 64 tiles are partial, and have a bit for each score.
  CHECK(make_tile_map(ctx, CausalMask{}, {1, 1, tokens, tokens}).bytes() == plan.workspace_bytes + 8 + 64 * 512);
}

}  // namespace winnow::test
