// A ragged batch is planned once, and goes through several layers by both routes: the gather with dense attention, and
// region_attention. Each layer selects its own regions. Random numbers stand in for the model's projections.
#include <winnow/winnow.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "../decode/timings.hpp"
#include "sizes.hpp"
#include "support/generate.hpp"
#include "support/numbers.hpp"

namespace demo {

using Exec = Kokkos::DefaultExecutionSpace;
using Ints = std::vector<std::int32_t>;
using Kokkos::ALL;
using winnow::bfloat16;
using winnow::float8_e4m3;
using namespace winnow::test;

constexpr int groups = 4;
constexpr int heads = 16;
constexpr int width = 192;
constexpr int page_size = 64;
constexpr int index_heads = 4;
constexpr int index_width = 256;

namespace {

struct Batch {
  Ints offsets{0};
  Ints cached;
  Ints owners;
  Ints positions;

  explicit Batch(const Sizes& sizes) {
    for (int b = 0; b < sizes.batch; ++b) {
      cached.push_back(static_cast<int>(std::int64_t{sizes.context} * b / std::max(sizes.batch - 1, 1)));
      for (int i = 0; i < std::max(sizes.tokens / (b + 1), 1); ++i) {
        owners.push_back(b);
        positions.push_back(cached[b] + i);
      }
      offsets.push_back(static_cast<int>(owners.size()));
    }
  }
};

int run_prefill(const Sizes& sizes) {
  winnow::Context ctx{Exec{}};
  Timings timings;
  const Batch host(sizes);
  const int rows = host.offsets.back();
  const winnow::QueryRows<> queries{to_view<Exec>(host.owners), to_view<Exec>(host.positions)};
  const winnow::RaggedBatch<> batch{to_view<Exec>(host.offsets), to_view<Exec>(host.cached)};
  const int max_length = sizes.context + sizes.tokens;
  const int pages = sizes.batch * (max_length / page_size + 1);
  winnow::PageAllocator<> allocator({pages, page_size, sizes.batch, max_length});
  for (int b = 0; b < sizes.batch; ++b) allocator.grow(b, host.cached[b] + host.offsets[b + 1] - host.offsets[b]);
  allocator.upload(ctx);

  std::vector<winnow::PrefillChunk<>> chunks;
  timings.time("make_prefill_chunks, once", [&] { chunks = make_prefill_chunks(ctx, host.positions, sizes.topk); });
  const int max_tokens = std::ranges::max(chunks, {}, &winnow::PrefillChunk<>::total_tokens).total_tokens;
  const auto keys = allocate<Exec, bfloat16>(max_tokens, 1, width);
  const auto values = allocate<Exec, bfloat16>(max_tokens, 1, width);
  const auto regions = allocate<Exec, std::int32_t>(rows, groups, sizes.topk + 1);
  const auto by_gather = allocate<Exec, bfloat16>(rows, groups, heads, width);
  const auto in_place = allocate<Exec, bfloat16>(rows, groups, heads, width);
  const float scale = 1 / std::sqrt(float{width});

  fmt::print("{} rows of {} sequences, in {} chunks. The gather's buffers take {:.1f} MB.\n\n", rows, sizes.batch,
             chunks.size(), 4e-6 * width * max_tokens);
  bool agree = true;
  for (int layer = 0; layer < sizes.layers; ++layer) {
    const std::uint64_t seed = 16 * layer;
    const auto storage = generated<Exec, float8_e4m3>(Normal{seed, 64}, pages, groups, page_size, 2 * width);
    const winnow::KvCache<> cache{storage, allocator.table(), 1 / 64.0F, 1 / 64.0F};
    const auto q = generated<Exec, bfloat16>(Normal{seed + 1}, rows, groups, heads, width);
    const auto k = generated<Exec, bfloat16>(Normal{seed + 2}, rows, groups, width);
    const auto v = generated<Exec, bfloat16>(Normal{seed + 3}, rows, groups, width);
    const auto index_k = generated<Exec, bfloat16>(Normal{seed + 4}, rows, index_width);
    const auto gates = generated<Exec, bfloat16>(Normal{seed + 5}, rows, index_width);
    const winnow::RegionQueries<> index_q{
        generated<Exec, float8_e4m3>(Normal{seed + 6}, rows, groups, index_heads, index_width),
        generated<Exec, float>(Normal{seed + 7}, rows, groups, index_heads)};
    // The summaries and tails of the cached tokens.
    const winnow::SummaryCache<> summaries{
        generated<Exec, float8_e4m3>(Normal{seed + 8, 0.5F}, pages, page_size / winnow::region_tokens, index_width),
        allocator.table()};
    const auto tails = generated<Exec, float>(Normal{seed + 9}, sizes.batch, winnow::region_tokens, 2 * index_width);

    timings.time("summarize_regions", [&] { summarize_regions(ctx, index_k, gates, batch, summaries, tails); });
    timings.time("select_regions", [&] { select_regions(ctx, index_q, summaries, batch, regions); });
    timings.time("append_kv", [&] { append_kv(ctx, k, v, batch, cache); });
    timings.time("gather_prefill_kv and masked_attention", [&] {
      for (int group = 0; group < groups; ++group) {
        for (const winnow::PrefillChunk<>& chunk : chunks) {
          const auto chunk_rows = std::make_pair(chunk.first_row, chunk.first_row + chunk.rows);
          gather_prefill_kv(ctx, cache, queries, Kokkos::subview(regions, ALL, group, ALL), chunk, keys, values,
                            {.group = group});
          masked_attention(ctx, Kokkos::subview(q, chunk_rows, group, ALL, ALL), keys, values,
                           {chunk.cu_q_device, chunk.cu_k_device}, winnow::NullMask{},
                           Kokkos::subview(by_gather, chunk_rows, group, ALL, ALL), {.scale = scale});
        }
      }
    });
    timings.time("region_attention", [&] { region_attention(ctx, q, cache, queries, regions, scale, in_place); });
    ctx.check();

    const double error = winnow::oracle::relative_l2(upcast(to_vector(in_place)), upcast(to_vector(by_gather)));
    fmt::print("Layer {}: the routes differ by {:.1e} (relative L2)\n", layer, error);
    agree = agree && error < 1.0 / 128;
  }
  fmt::print("\nMedian time per layer\n");
  timings.print_medians();
  return agree ? 0 : 1;
}

}  // namespace
}  // namespace demo

int main(int argc, char** argv) try {
  const demo::Sizes sizes = demo::parse_sizes(argc, argv);
  const Kokkos::ScopeGuard kokkos;
  return demo::run_prefill(sizes);
} catch (const std::exception& error) {
  fmt::print(stderr, "winnow_prefill: {}\n", error.what());
  return 2;
}
