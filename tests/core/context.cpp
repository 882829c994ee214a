#include <winnow/batch.hpp>
#include <winnow/context.hpp>

#include <iostream>
#include <sstream>

#include "support/cuda_graph.hpp"
#include "support/errors.hpp"
#include "support/spaces.hpp"
#include "support/views.hpp"

namespace winnow::test {
namespace {

/// A batch on which `advance` faults in these rows.
template <class Exec>
RaggedBatch<Exec> batch_with_faults(const std::vector<int>& bad_rows) {
  std::vector<int> lengths(1000);
  for (const int row : bad_rows) lengths[row] = -1;
  return {filled<Exec>(0, lengths.size() + 1), to_view<Exec>(lengths)};
}

template <class Exec>
std::int64_t faulty_row(Context<Exec>& ctx) {
  return catch_error([&] { ctx.check(); }).value_or(Error("")).row();
}

}  // namespace

TEST_ON_EACH_SPACE("check throws the lowest faulty row once", "[context]") {
  Context<TestType> ctx;
  advance(ctx, batch_with_faults<TestType>({999, 130, 131, 640}));
  const Error error = catch_error([&] { ctx.check(); }).value_or(Error("nothing was thrown"));
  CHECK_THAT(error.what(), ContainsSubstring("winnow::advance: row 130") && ContainsSubstring(describe(error.fault())));
  CHECK(error.row() == 130);
  CHECK(error.fault() == Fault::position_out_of_range);
  CHECK_NOTHROW(ctx.check());
}

TEST_ON_EACH_SPACE("a later call throws a fault that it finds", "[context]") {
  Context<TestType> ctx;
  const auto good = batch_with_faults<TestType>({});
  advance(ctx, batch_with_faults<TestType>({7}));
  ctx.exec().fence();
  CHECK_THAT(get_error_message([&] { advance(ctx, good); }), ContainsSubstring("row 7"));
  CHECK_NOTHROW(advance(ctx, good));
  CHECK_NOTHROW(ctx.check());
}

TEST_ON_EACH_SPACE("a fault belongs to its own context, and moves with it", "[context]") {
  Context<TestType> faulty;
  Context<TestType> other;
  advance(faulty, batch_with_faults<TestType>({3}));
  CHECK_NOTHROW(other.check());
  other = std::move(faulty);
  CHECK(faulty_row(other) == 3);
}

TEST_ON_EACH_SPACE("a context that ends with an unseen fault prints it", "[context]") {
  const std::ostringstream printed;
  std::streambuf* const standard = std::cerr.rdbuf(printed.rdbuf());
  {
    Context<TestType> ctx;
    advance(ctx, batch_with_faults<TestType>({5}));
  }
  std::cerr.rdbuf(standard);
  CHECK_THAT(printed.str(), ContainsSubstring("winnow::advance: row 5"));
}

TEST_ON_EACH_SPACE("the workspace grows and never shrinks", "[context]") {
  Context<TestType> ctx;
  ctx.reserve(1000);
  const std::size_t grown = ctx.workspace_bytes();
  CHECK(grown >= 1000);
  ctx.reserve(10);
  CHECK(ctx.workspace_bytes() == grown);
}

#ifdef KOKKOS_ENABLE_CUDA
TEST_CASE("a graph reports its earliest faulty op on every replay", "[context]") {
  Context<Kokkos::Cuda> ctx;
  const auto first = batch_with_faults<Kokkos::Cuda>({9});
  const auto second = batch_with_faults<Kokkos::Cuda>({2});
  advance(ctx, batch_with_faults<Kokkos::Cuda>({}));
  const CudaGraph graph(ctx.exec(), [&] {
    advance(ctx, first);
    advance(ctx, second);
  });
  for (int replay = 0; replay < 2; ++replay) {
    graph.replay();
    CHECK(faulty_row(ctx) == 9);
  }
}

TEST_CASE("the workspace cannot grow during graph capture", "[context]") {
  Context<Kokkos::Cuda> ctx;
  CHECK_THAT(get_error_message([&] { CudaGraph(ctx.exec(), [&] { ctx.reserve(1 << 20); }); }),
             ContainsSubstring("capture"));
}
#endif

}  // namespace winnow::test
