// The blocks of the README and of the pages on a decode step's ops.
#include <iostream>
#include <sstream>

#include "inputs.hpp"
#include "synthetic/indexer.hpp"

namespace winnow::test {

/// One sequence of five tokens, which brings a sixth.
struct Decoding {
  Array<Exec, std::uint8_t, 4> storage = filled<Exec>(std::uint8_t{0}, 1, 1, 64, 656);
  Array<Exec, int, 2> table = ints({0}, 1, 1);
  Array<Exec, int> input_row_offsets = ints({0, 1});
  Array<Exec, int> cache_lengths = ints({5});
  Array<Exec, int, 2> indices = ints({5, 2}, 1, 2);
  Array<Exec, bfloat16, 3> q = normal(1, 2, 192);
  Array<Exec, bfloat16, 2> kv = normal(1, 576);
  Array<Exec, bfloat16, 3> output = blank(1, 2, 128);
  Array<Exec, float, 2> freqs_cis = normal<float>(64, 64);
  Array<Exec, float> gamma = normal<float>(512);
  Array<Exec, float8_e4m3, 3> w_uk_codes = normal<float8_e4m3>(2, 512, 128);
  Array<Exec, float8_e4m3, 3> w_uv_codes = normal<float8_e4m3>(2, 128, 512);
  Array<Exec, float, 3> w_uk_scales = normal<float>(2, 4, 1);
  Array<Exec, float, 3> w_uv_scales = normal<float>(2, 1, 4);

  PagedCache<> cache{storage, table};
  RaggedBatch<> batch{input_row_offsets, cache_lengths};
  MlaLayer<> layer{freqs_cis, gamma, 1e-6F, {w_uk_codes, w_uk_scales}, {w_uv_codes, w_uv_scales}};
  Context<> ctx;
};

TEST_CASE_METHOD(Decoding, "the README's step", "[manual]") {
  const synthetic::IndexTokens index_tokens(1, 1);
  const synthetic::IndexKeys index_keys(table);
  const auto index_queries = index_tokens.view();
  const auto index_cache = index_keys.view(0, 1);
  const auto& attended = output;
  const auto probs = to_view<Exec>(std::vector{0.0F, 0.0F, 1.0F}, 1, 3);
  const auto tokens = ints({-1});
  const auto data = ints({-1, 0}, 1, 2);
  const auto offsets = ints({0, 1});
  const std::uint64_t seed = 1;
  const std::uint64_t offset = 0;
#include "README_1.inc"
  CHECK(is_written(attended));
  CHECK(to_vector(data) == std::vector{2, 1});
  CHECK(to_vector(cache_lengths) == std::vector{6});
}

TEST_CASE_METHOD(Decoding, "the manual's cache", "[manual]") {
  const auto rows = filled<Exec>(1.0F, 1, 576);
  const auto decoded = blank<float>(1, 576);
#include "mla_1.inc"
  CHECK(to_vector(decoded) == to_vector(rows));
}

TEST_CASE_METHOD(Decoding, "the manual's sparse attention", "[manual]") {
  const auto q = normal(1, 2, 576);
  const auto output = blank(1, 2, 512);
  const auto lse = blank<float>(1, 2);
  const float scale = 0.1F;
  SECTION("with logical indices") {
#include "mla_2.inc"
  }
  SECTION("on a chosen path") {
#include "api_1.inc"
  }
  CHECK(is_written(output));
}

TEST_CASE_METHOD(Decoding, "the manual's decode, workspace and faults", "[manual]") {
#include "api_3.inc"
  const std::size_t reserved = ctx.workspace_bytes();
#include "mla_3.inc"
  CHECK(is_written(output));
  CHECK(ctx.workspace_bytes() == reserved);

  assign(table, {-1});
  mla_decode(ctx, q, kv, layer, batch, cache, {indices}, output);
#include "faults_1.inc"
  CHECK_NOTHROW(ctx.check());
}

TEST_CASE("the manual's sampling", "[manual]") {
  constexpr int vocab = 100;
  Context<> ctx;
  const auto tokens = ints({-1});
  const auto logits = normal(1, vocab);
  SECTION("with penalties") {
    const std::vector<std::vector<int>> prompts{{}};
    const int max_new_tokens = 1;
    const auto temperatures = filled<Exec>(0.8F, 1);
#include "sampling_1.inc"
    CHECK(table.to_host().data == std::vector{to_vector(tokens)[0], 1});
  }
  SECTION("from slabs") {
    const auto& own_logits = logits;
    const int first_token = 0;
    const SamplingSettings<> settings{.top_k = 1};
    const Philox random{1, 0};
    const auto all_values = blank<float>(1, 1, 1);
    const auto all_indices = ints({-1}, 1, 1, 1);
    const auto values = Kokkos::subview(all_values, 0, Kokkos::ALL, Kokkos::ALL);
    const auto indices = Kokkos::subview(all_indices, 0, Kokkos::ALL, Kokkos::ALL);
#include "sampling_2.inc"
    CHECK(to_vector(tokens) == to_vector(all_indices));
  }
  ctx.check();
}

TEST_CASE("the manual's pages and configuration", "[manual]") {
  Context<> ctx;
#include "integration_1.inc"
  CHECK(cached == 192);
  CHECK(pages.free_pages() == 995);

  std::ostringstream printed;
  std::streambuf* const console = std::cout.rdbuf(printed.rdbuf());
#include "integration_3.inc"
  std::cout.rdbuf(console);
  CHECK(printed.str().starts_with(std::string("Winnow ") + version()));
  CHECK(printed.str().find(ctx.supports(Path::hopper) ? "mla_decode              hopper"
                                                      : "mla_decode              portable") != std::string::npos);
}

#if defined(KOKKOS_ENABLE_CUDA) && defined(KOKKOS_ENABLE_OPENMP)
TEST_CASE_METHOD(Decoding, "the manual's contexts and graph", "[manual]") {
  const int steps = 3;
  const auto step = [&] { advance(ctx, batch); };
#include "integration_2.inc"
  cudaGraphExecDestroy(runnable);
  cudaGraphDestroy(graph);
  CHECK(to_vector(cache_lengths) == std::vector{9});
#include "api_2.inc"
  CHECK(gpu.exec().cuda_stream() == stream);
}
#endif

}  // namespace winnow::test
