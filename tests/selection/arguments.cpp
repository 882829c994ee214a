#include "runner.hpp"
#include "support/cuda_graph.hpp"
#include "support/errors.hpp"
#include "support/numbers.hpp"

namespace winnow::test {
namespace {

using Exec = Kokkos::DefaultExecutionSpace;

/// A valid call, which each test modifies.
struct Arguments {
  Problem p{{.batch = {{0, 1, 2}, {300, 200}}, .heads = 8}};
  Context<> ctx;
  Array<Exec, std::int32_t> lengths = to_view<Exec>(p.batch.cache_lengths);
  RaggedBatch<> batch{to_view<Exec>(p.batch.offsets), lengths};
  IndexCache<> cache{to_view<Exec>(p.codes, p.pages, 64, 128), to_view<Exec>(downcast<float>(p.scales), p.pages, 64),
                     to_view<Exec>(p.page_table, 2, p.max_pages)};
  IndexQueries<> queries{to_view<Exec>(p.q, 2, 8, 128), to_view<Exec>(downcast<float>(p.weights), 2, 8)};
  Array<Exec, std::int32_t, 2> indices = allocate<Exec, std::int32_t>(2, 16);
  SelectTokensOptions<> options{};

  void select() { select_tokens(ctx, queries, cache, batch, indices, options); }
};

/// Never read: the calls that take it throw first, or only plan.
template <class T, int Rank>
Tensor<Exec, Rank, T> make_null_tensor(const std::array<std::int64_t, Rank>& extents) {
  std::array<std::int64_t, Rank> strides{};
  strides.back() = 1;
  return {static_cast<T*>(nullptr), extents, strides};
}

}  // namespace

TEST_CASE("select_tokens names a bad argument", "[arguments]") {
  const auto get_message = [](const std::function<void(Arguments&)>& invalidate) {
    Arguments call;
    invalidate(call);
    return get_error_message([&] { call.select(); });
  };
  CHECK_THAT(get_message([](Arguments& a) { a.queries.codes = allocate<Exec, std::uint8_t>(2, 8, 64); }),
             ContainsSubstring("select_tokens: queries.codes has shape [2, 8, 64], expected [2, 8, 128]"));
  CHECK_THAT(get_message([](Arguments& a) { a.queries.codes = allocate<Exec, std::uint8_t>(2, 129, 128); }),
             ContainsSubstring("the number of heads is 129, expected 1 to 128"));
  CHECK_THAT(get_message([](Arguments& a) { a.queries.weights = allocate<Exec, float>(2, 9); }),
             ContainsSubstring("queries.weights has shape [2, 9]"));
  CHECK_THAT(get_message([](Arguments& a) { a.cache.scales = {}; }),
             ContainsSubstring("cache.scales has shape [0, 0]"));
  CHECK_THAT(get_message([](Arguments& a) { a.cache.page_table = allocate<Exec, std::int32_t>(3, 5); }),
             ContainsSubstring("cache.page_table has shape [3, 5], expected [2, 5]"));
  CHECK_THAT(get_message([](Arguments& a) { a.cache.page_table = allocate<Exec, std::int32_t>(2, (1 << 18) + 1); }),
             ContainsSubstring("capacity in keys is 16777280, expected 0 to 16777216"));
  CHECK_THAT(get_message([](Arguments& a) { a.indices = allocate<Exec, std::int32_t>(3, 16); }),
             ContainsSubstring("indices has shape [3, 16]"));
  CHECK_THAT(get_message([](Arguments& a) { a.cache.codes = allocate<Exec, bfloat16>(a.p.pages, 64, 128); }),
             ContainsSubstring("a bfloat16 or MXFP4 cache takes none"));
  CHECK_THAT(get_message([](Arguments& a) { a.options = {.initial_count = 10, .local_count = 7}; }),
             ContainsSubstring("local_count is 7, expected 0 to 6"));
  CHECK_THAT(get_message([](Arguments& a) { a.options.max_workspace_bytes = 1000; }),
             ContainsSubstring("max_workspace_bytes is 1000, expected at least the 1280"));
  CHECK_THAT(get_message([](Arguments& a) {
               a.queries = {allocate<Exec, std::uint8_t>(2, 65, 128), allocate<Exec, float>(2, 65)};
               a.options.path = Path::hopper;
             }),
             ContainsSubstring("path is hopper, which needs"));
}

TEST_CASE("the other selection ops name a bad argument", "[arguments]") {
  Arguments a;
  const auto left = Kokkos::View<float**, Kokkos::LayoutLeft>("scores", 2, 40);
  CHECK_THAT(get_error_message([&] { top_k_indices(a.ctx, left, a.indices); }), ContainsSubstring("LayoutLeft"));
  CHECK_THAT(get_error_message([&] { top_k_indices(a.ctx, allocate<Exec, float>(0, max_top_k_row + 1), a.indices); }),
             ContainsSubstring("the length of a row is 16777217"));
  const auto wide_indices = allocate<Exec, std::int32_t>(2, max_sorted_top_k + 1);
  CHECK_THAT(get_error_message(
                 [&] { top_k_indices(a.ctx, allocate<Exec, float>(2, 9), wide_indices, {.sort_by_value = true}); }),
             ContainsSubstring("k with sort_by_value is 8193"));
  const auto keys = allocate<Exec, float>(2, 128);
  CHECK_THAT(get_error_message([&] {
               summarize_regions(a.ctx, keys, keys, a.batch, {a.cache.codes, a.cache.page_table},
                                 allocate<Exec, float>(2, 8, 128));
             }),
             ContainsSubstring("tails has shape [2, 8, 128], expected [2, 8, 256]"));
  const auto get_plan_message = [&](const SelectRegionsOptions<>& options) {
    return get_error_message(
        [&] { plan_select_regions(a.ctx, {}, {a.cache.codes, a.cache.page_table}, a.batch, options); });
  };
  CHECK_THAT(get_plan_message({.layout = {3}}), ContainsSubstring("layout.region_size is 3"));
  CHECK_THAT(get_plan_message({.keys = RegionKeys::per_token}), ContainsSubstring("expected an IndexCache"));
  a.cache.scales = make_null_tensor<const float, 2>({a.p.pages, 64});
  CHECK_THAT(get_error_message([&] { append_index_keys(a.ctx, keys, a.batch, a.cache); }),
             ContainsSubstring("cache.scales is const"));
}

TEST_CASE("4096 queries over 2^20 tokens plan a workspace of at most 256 MB", "[arguments]") {
  Arguments a;
  a.queries = {allocate<Exec, std::uint8_t>(4096, 8, 128), make_null_tensor<const float, 2>({4096, 8})};
  a.cache.page_table = allocate<Exec, std::int32_t>(2, 1 << 14);
  const SelectionPlan plan = plan_select_tokens(a.ctx, a.queries, a.cache, a.batch);
  CHECK(plan.workspace_bytes <= 256'000'000);
  CHECK(plan.passes * plan.workspace_bytes >= std::size_t{4096} * 4 << 20);
}

TEST_CASE("select_tokens records a fault for check to throw", "[arguments]") {
  Arguments a;
  assign(a.lengths, {300, 1000});
  a.select();
  const Error error = catch_error([&] { a.ctx.check(); }).value_or(Error("nothing was thrown"));
  CHECK(error.fault() == Fault::unmapped_page);
  CHECK(error.row() == 1);
}

#ifdef KOKKOS_ENABLE_CUDA
TEST_CASE("a captured select_tokens follows the lengths on the device", "[graph]") {
  Arguments a;
  cudaStream_t stream = nullptr;
  check_cuda(cudaStreamCreate(&stream));
  {
    Context ctx{Kokkos::Cuda(stream)};
    ctx.reserve(plan_select_tokens(ctx, a.queries, a.cache, a.batch).workspace_bytes);
    const CudaGraph graph(ctx.exec(), [&] { select_tokens(ctx, a.queries, a.cache, a.batch, a.indices); });
    for (const Ints& lengths : {Ints{300, 200}, Ints{3, 129}}) {
      assign(a.lengths, a.p.batch.cache_lengths = lengths);
      graph.replay();
      ctx.check();
      const Ints selected = to_vector(a.indices);
      CHECK(oracle::find_selection_error(a.p.scores(0), {selected.begin(), selected.begin() + 16}).empty());
      CHECK(oracle::find_selection_error(a.p.scores(1), {selected.begin() + 16, selected.end()}).empty());
    }
  }
  check_cuda(cudaStreamDestroy(stream));
}
#endif

}  // namespace winnow::test
