// Objects and graphs that outlive the Views and contexts that they were made from.
#include "calls.hpp"
#include "support/cuda_graph.hpp"

namespace winnow::test {

TEST_ON_EACH_SPACE("masks and tile maps share ownership of their Views", "[lifetimes]") {
  DenseCall<TestType> call(8, 200);
  const auto make_tensor = [] { return make_normal<TestType, float>(3, 2, 8, 200); };
  const auto make_starts = [] { return to_view<TestType>(Ints{5, 9}); };
  const auto make_lengths = [] { return to_view<TestType>(Ints{150, 30}); };
  const auto tensor = make_tensor();
  const auto starts = make_starts();
  const auto lengths = make_lengths();
  const Vector expected = call.attend(intersect(MaterializedMask(tensor, starts), PaddingMask(lengths)));
  {
    const Mask<TestType> mask =
        intersect(make_tile_map(call.ctx, MaterializedMask(tensor, starts)), PaddingMask(lengths));
    CHECK(Ints{tensor.use_count(), starts.use_count(), lengths.use_count()} == Ints{2, 2, 2});
  }
  CHECK(Ints{tensor.use_count(), starts.use_count(), lengths.use_count()} == Ints{1, 1, 1});

  const MaterializedMask direct(make_tensor(), make_starts());
  const auto map = make_tile_map(call.ctx, MaterializedMask(make_tensor(), make_starts()));
  const PaddingMask padding(make_lengths());
  const std::array reusers{filled<TestType>(NAN, 2, 8, 200), filled<TestType>(NAN, 2, 8, 200)};
  CHECK((call.attend(intersect(direct, padding)) == expected));
  CHECK((call.attend(intersect(map, padding)) == expected));
}

TEST_ON_EACH_SPACE("a function's tile map keeps a copy of start_pos", "[lifetimes]") {
  DenseCall<TestType> call(8, 200);
  const auto starts = to_view<TestType>(Longs{192, 192});
  const auto map = make_tile_map(call.ctx, CausalMask{}, {2, 1, 8, 200, starts});
  assign(starts, {0, 0});
  CHECK(oracle::relative_l2(call.attend(map), call.attend(CausalMask{})) < 1e-6);
}

TEST_ON_EACH_SPACE("a KV scale of rank 0 shares ownership of its View", "[lifetimes]") {
  const Kokkos::View<float, typename TestType::memory_space> view("scale");
  const KvScale<TestType> scale = view;
  CHECK(view.use_count() == 2);
}

#ifdef KOKKOS_ENABLE_CUDA
TEST_CASE("a graph keeps the workspace and the Views that it uses alive, until it is destroyed", "[lifetimes]") {
  using Exec = Kokkos::Cuda;
  const Exec exec = Kokkos::Experimental::partition_space(Exec{}, 1)[0];
  const auto output = filled<Exec>(NAN, 2, 64, 2, 64);
  Vector expected;
  std::size_t workspace_bytes = 0;
  std::optional<CudaGraph> graph;
  {
    DenseCall<Exec> call(64, 1000);
    call.ctx.set_exec(exec);
    call.options.num_partitions = 4;
    expected = call.attend(CausalMask{});
    workspace_bytes = call.ctx.workspace_bytes();
    graph.emplace(exec,
                  [&] { masked_attention(call.ctx, call.q, call.kv, call.kv, CausalMask{}, output, call.options); });
  }
  // These would take the addresses of any memory that was freed.
  std::vector<Array<Exec, std::uint8_t>> reusers;
  for (int i = 0; i < 8; ++i) reusers.push_back(filled<Exec>(std::uint8_t{0xFF}, workspace_bytes >> i / 2));
  Context<Exec> other;
  graph->replay();
  CHECK((read_values(output) == expected));
  for (const auto& reuser : reusers) CHECK((to_vector(reuser) == std::vector<std::uint8_t>(reuser.size(), 0xFF)));

  CHECK(output.use_count() == 2);
  graph.reset();
  // CUDA destroys a user object on a thread of its own.
  for (int attempt = 0; attempt < 1000000 && output.use_count() > 1; ++attempt) other.check();
  CHECK(output.use_count() == 1);
}
#endif

}  // namespace winnow::test
