#include <winnow/prefill.hpp>

#include <cmath>

#include "support/cuda_graph.hpp"
#include "support/errors.hpp"
#include "support/spaces.hpp"
#include "support/views.hpp"

namespace winnow::test {
namespace {

/// Two rows, at positions 0 and 9 of a sequence whose every key and value is 1. Tests invalidate one member.
template <class Exec>
struct ValidCalls {
  Context<Exec> ctx;
  Array<Exec, bfloat16, 4> storage = filled<Exec>(bfloat16(1), 1, 1, 16, 32);
  KvCache<Exec> cache{storage, filled<Exec>(0, 1, 1)};
  Array<Exec, int> positions = to_view<Exec>(std::vector{0, 9});
  QueryRows<Exec> rows{filled<Exec>(0, 2), positions};
  Array<Exec, int, 3> regions = to_view<Exec>(std::vector{-1, 0, 0, 1}, 2, 1, 2);
  Array<Exec, int> cu_kv = to_view<Exec>(std::vector{0, 1, 11});
  TokenRows<Exec> keys = allocate<Exec, bfloat16>(11, 16);
  TokenRows<Exec> values = allocate<Exec, bfloat16>(11, 1, 16);
  Tensor<Exec, 4, const bfloat16, const float16> q = filled<Exec>(bfloat16(0), 2, 1, 4, 16);
  Array<Exec, float, 4> output = allocate<Exec, float>(2, 1, 4, 16);

  auto flat_regions() const { return Kokkos::subview(regions, Kokkos::ALL, 0, Kokkos::ALL); }

  std::string gather(const GatherOptions<Exec>& options = {}) {
    return get_error_message(
        [&] { gather_prefill_kv(ctx, cache, rows, flat_regions(), cu_kv, keys, values, options); });
  }
  std::string gather_chunk(const PrefillChunk<Exec>& chunk) {
    return get_error_message([&] { gather_prefill_kv(ctx, cache, rows, flat_regions(), chunk, keys, values); });
  }
  std::string attend(float scale = 1, const RegionOptions<Exec>& options = {}) {
    return get_error_message([&] { region_attention(ctx, q, cache, rows, regions, scale, output, options); });
  }
};

}  // namespace

TEST_ON_EACH_SPACE("a bad KV cache is rejected by name", "[arguments]") {
  ValidCalls<TestType> calls;
  std::string expected;
  SECTION("a missing scale") {
    calls.cache = {allocate<TestType, float8_e4m3>(1, 1, 16, 32), calls.cache.block_table, 0.5F};
    expected = "cache.v_scale is missing";
  }
  SECTION("a NaN scale") {
    calls.cache = {allocate<TestType, std::uint8_t>(1, 1, 16, 32), calls.cache.block_table, NAN, 1};
    expected = "cache.k_scale is nan";
  }
  SECTION("a scale for a 16-bit cache") {
    calls.cache.k_scale = 2;
    expected = "takes no scales";
  }
  SECTION("another 16-bit type") {
    calls.cache.storage = allocate<TestType, float16>(1, 1, 16, 32);
    expected = "holds bfloat16, expected the cache's float16";
  }
  SECTION("an odd row") {
    calls.cache.storage = allocate<TestType, bfloat16>(1, 1, 16, 33);
    expected = "rows of 33 values";
  }
  SECTION("LayoutLeft") {
    calls.cache.storage = {calls.storage.data(), {1, 1, 16, 32}, {1, 1, 1, 16}};
    expected = "LayoutLeft";
  }
  CHECK_THAT(calls.gather(), ContainsSubstring(expected));
  CHECK_THAT(calls.attend(), ContainsSubstring(expected));
}

TEST_ON_EACH_SPACE("the gather and region attention reject bad arguments by name", "[arguments]") {
  ValidCalls<TestType> calls;
  CHECK(calls.gather({.group = 1}) == "winnow::gather_prefill_kv: group is 1, expected 0 to 0");
  CHECK_THAT(calls.gather({.status = calls.cu_kv}), ContainsSubstring("status has shape [3], expected [2]"));
  CHECK_THAT(calls.gather_chunk(make_prefill_chunks(calls.ctx, std::vector{0, 0, 0}, 1, {2}).back()),
             ContainsSubstring("chunk.first_row is 2"));
  CHECK_THAT(calls.gather_chunk(make_prefill_chunks(calls.ctx, std::vector{7, 9}, 1).back()),
             ContainsSubstring("output rows is 11, expected 18"));
  CHECK_THAT(calls.attend(NAN), ContainsSubstring("scale is nan"));
  CHECK_THAT(calls.attend(1, {.num_partitions = -1}), ContainsSubstring("num_partitions is -1"));
  CHECK_THAT(calls.attend(1, {.lse = allocate<TestType, float>(2, 4, 1)}), ContainsSubstring("lse has shape"));
  CHECK_THAT(calls.attend(1, {.layout = {12}}), ContainsSubstring("layout.region_size is 12, expected a power of two"));
  CHECK_THAT(calls.gather({.layout = {256}}), ContainsSubstring("layout.region_size is 256"));
  CHECK_THAT(get_error_message([] { make_indptr(std::vector{0}, 1, {0}); }), ContainsSubstring("region_size is 0"));
  CHECK_THAT(get_error_message([&] {
               expand_regions(calls.ctx, calls.regions, {calls.cu_kv, calls.positions}, {4},
                              allocate<TestType, int>(2, 7));
             }),
             ContainsSubstring("the length of a row of indices is 7, expected 8"));
  calls.values = allocate<TestType, bfloat16>(11, 2, 16);
  CHECK_THAT(calls.gather(), ContainsSubstring("values has shape [11, 2, 16], expected [11, 1, 16]"));
  calls.values = allocate<TestType, bfloat16>(10, 16);
  CHECK_THAT(calls.gather(), ContainsSubstring("values has 10 rows"));
  calls.rows.owners = calls.cu_kv;
  CHECK_THAT(calls.attend(), ContainsSubstring("rows.owners has shape [3], expected [2]"));
}

TEST_ON_EACH_SPACE("without a status, a fault is thrown late and names the batch's row", "[arguments]") {
  ValidCalls<TestType> calls;
  assign(calls.regions, {-1, 0, 5, 1});
  CHECK(calls.gather_chunk(make_prefill_chunks(calls.ctx, std::vector{0, 9}, 1, {1}).back()) == "nothing was thrown");
  CHECK_THAT(get_error_message([&] { calls.ctx.check(); }), ContainsSubstring("gather_prefill_kv: row 1: an index"));
  CHECK(calls.attend() == "nothing was thrown");
  CHECK_THAT(get_error_message([&] { calls.ctx.check(); }), ContainsSubstring("region_attention: row 1: an index"));
}

TEST_ON_EACH_SPACE("no rows is a no-op", "[arguments]") {
  ValidCalls<TestType> calls;
  calls.rows = {};
  calls.regions = allocate<TestType, int>(0, 1, 2);
  calls.cu_kv = filled<TestType>(0, 1);
  calls.q = allocate<TestType, bfloat16>(0, 1, 4, 16);
  calls.output = allocate<TestType, float>(0, 1, 4, 16);
  CHECK(calls.gather() == "nothing was thrown");
  CHECK(calls.attend() == "nothing was thrown");
  calls.ctx.check();
}

TEST_ON_EACH_SPACE("region attention's workspace is bounded by the device, not by rows or tokens", "[arguments]") {
  ValidCalls<TestType> calls;
  const auto workspace = [&](int rows, int columns) {
    const Tensor<TestType, 1, const int> zeros(calls.positions.data(), {rows}, {0});
    return plan_region_attention(calls.ctx, {calls.storage.data(), {rows, 1, 16, 16}, {0, 0, 16, 1}}, calls.cache,
                                 {zeros, zeros}, {calls.positions.data(), {rows, 1, columns}, {0, 0, 0}})
        .workspace_bytes;
  };
  CHECK(workspace(1 << 20, 513) == 0);
  CHECK(workspace(1, 1 << 20) == workspace(1, 1 << 24));
  for (const int rows : {2, 32, 100}) CHECK(workspace(rows, 1 << 20) <= workspace(1, 1 << 20));
}

#ifdef KOKKOS_ENABLE_CUDA
TEST_CASE("a captured step attends to the token that it has just appended", "[arguments]") {
  using Exec = Kokkos::Cuda;
  cudaStream_t stream = nullptr;
  check_cuda(cudaStreamCreate(&stream));
  {
    ValidCalls<Exec> calls{Context<Exec>(Exec(stream))};
    const auto token = filled<Exec>(0.0F, 1, 1, 16);
    const auto length = filled<Exec>(9, 1);
    const RaggedBatch<Exec> batch{to_view<Exec>(std::vector{0, 1}), length};
    const auto step = [&] {
      append_kv(calls.ctx, token, token, batch, calls.cache);
      region_attention(calls.ctx, calls.q, calls.cache, calls.rows, calls.regions, 1, calls.output,
                       {.num_partitions = 2});
    };
    step();
    calls.ctx.check();
    const CudaGraph graph(calls.ctx.exec(), step);
    assign(token, std::vector(16, 12.0F));
    assign(length, {10});
    assign(calls.positions, {0, 10});
    graph.replay();
    CHECK_THAT(to_vector(calls.output).back(), WithinRel((9 + 0 + 12) / 11.0F, 1e-5F));
  }
  check_cuda(cudaStreamDestroy(stream));
}
#endif

}  // namespace winnow::test
