// GPUs other than the one under test, from their descriptions.
#include "support/devices.hpp"
#include "calls.hpp"
#include "core/call.hpp"
#include "support/cuda_graph.hpp"
#include "support/gpus.hpp"

namespace winnow::test {

TEST_CASE("a build for another architecture throws with the cause and the remedy", "[devices]") {
  using gpus::a100, gpus::h100;
  const detail::Device rtx5090 = gpus::describe_without_clusters(120, 170, 99);
  CHECK_NOTHROW(detail::check_architecture(h100, 90, true));
  CHECK_NOTHROW(detail::check_architecture(rtx5090, 80, false));
  CHECK_THAT(
      get_error_message([&] { detail::check_architecture(rtx5090, 90, true); }),
      ContainsSubstring("compute capability 12.0") && ContainsSubstring("sm_90a") && ContainsSubstring("Kokkos_ARCH"));
  CHECK_THAT(get_error_message([&] { detail::check_architecture(a100, 90, true); }),
             ContainsSubstring("capability 8.0"));
  CHECK_THAT(get_error_message([&] { detail::check_architecture(a100, 86, false); }), ContainsSubstring("sm_86 code"));
}

TEST_ON_EACH_SPACE("state that is made from a context serves it", "[devices]") {
  Context<TestType> ctx;
  PageAllocator pages(ctx, {.pages = 4, .page_size = 8, .sequences = 1, .max_context_length = 16});
  CHECK(pages.can_grow(0, 16));
  CHECK_FALSE(pages.can_grow(0, 17));
  pages.grow(0, 3);
  pages.upload(ctx);
  CHECK(to_vector(pages.table()) == Ints{0, -1});
  CHECK(Generator(ctx, 5, 6).get().offset == 6);
  CHECK(FrequencyData(ctx, make_frequency_data({{4}}, 0)).to_host().data == Ints{4, 1});
}

#ifdef KOKKOS_ENABLE_CUDA
TEST_CASE("region attention on a 16-bit cache stays on tensor cores with 99 KB", "[devices]") {
  using Exec = Kokkos::Cuda;
  const int width = GENERATE(192, 256);
  const int heads = GENERATE(16, 40);
  const auto q = make_normal<Exec>(1, 3, 1, heads, width);
  const KvCache<Exec> cache{make_normal<Exec>(2, 20, 1, 64, 2 * width), to_view<Exec>(make_iota(20), 1, 20)};
  const QueryRows<Exec> rows{filled<Exec>(0, 3), to_view<Exec>(Ints{1272, 1275, 1279})};
  const auto all_regions = to_view<Exec>(make_iota(160));
  const IndexTensor<Exec, 3> regions(all_regions.data(), {3, 1, 160}, {0, 0, 1});
  const auto attend = [&] {
    Context<Exec> ctx;
    CHECK(plan_region_attention(ctx, q, cache, rows, regions).on_tensor_cores);
    const auto output = filled<Exec>(NAN, 3, 1, heads, width);
    region_attention(ctx, q, cache, rows, regions, 0.1F, output, {.num_partitions = 1});
    return read_values(output);
  };
  const Vector expected = attend();
  const SmallGpuScope small_gpu;
  CHECK((attend() == expected));
}

TEST_CASE("scoring at the largest width and head count fits 99 KB", "[devices]") {
  using Exec = Kokkos::Cuda;
  const int heads = GENERATE(65, 128);
  const IndexQueries<Exec> queries{make_normal<Exec, float8_e4m3>(1, 1, heads, 256),
                                   make_normal<Exec, float>(2, 1, heads)};
  const IndexCache<Exec> cache{make_normal<Exec, float8_e4m3>(3, 1, 200, 256), filled<Exec>(1.0F, 1, 200),
                               filled<Exec>(0, 1, 1)};
  const auto score = [&] {
    Context<Exec> ctx;
    const auto scores = filled<Exec>(NAN, 1, 200);
    index_scores(ctx, queries, cache, {to_view<Exec>(Ints{0, 1}), filled<Exec>(199, 1)}, scores);
    return read_values(scores);
  };
  const Vector expected = score();
  const SmallGpuScope small_gpu;
  CHECK((score() == expected));
}

TEST_CASE("Kokkos launches the portable kernels unless dependent launch is on", "[devices]") {
  using Exec = Kokkos::Cuda;
  DenseCall<Exec> call(4, 50);
  call.options.path = Path::portable;
  call.options.enable_pdl = GENERATE(false, true);
  const Vector expected = call.attend(NullMask{});
  const auto output = filled<Exec>(NAN, 2, 4, 2, 64);
  const CudaGraph graph(
      call.ctx.exec(), [&] { masked_attention(call.ctx, call.q, call.kv, call.kv, NullMask{}, output, call.options); });
  graph.replay();
  CHECK((read_values(output) == expected));
  const bool uses_pdl = call.options.enable_pdl && detail::describe_device(Exec{}).dependent_launch;
  REQUIRE_FALSE(graph.kernel_names.empty());
  for (const std::string& name : graph.kernel_names) {
    CHECK_THAT(name, ContainsSubstring(uses_pdl ? "run_team" : "TeamFunctor"));
  }
}

TEST_CASE("unaligned keys are read without the bytes around them", "[devices][initcheck]") {
  // The gaps are never written, so compute-sanitizer's initcheck reports a read of them.
  using Exec = Kokkos::Cuda;
  constexpr int stride = 67;
  DenseCall<Exec> call(4, 50);
  call.options.path = Path::portable;
  const auto memory = allocate<Exec, bfloat16>(200 * stride + 1);
  cudaMemcpy2D(memory.data() + 1, 2 * stride, call.kv.data(), 128, 128, 200, cudaMemcpyDeviceToDevice);
  Kokkos::fence();
  const HeadRows<Exec, 4> keys(memory.data() + 1, {2, 50, 2, 64}, {100 * stride, 2 * stride, stride, 1});
  const auto output = filled<Exec>(NAN, 2, 4, 2, 64);
  masked_attention(call.ctx, call.q, keys, keys, NullMask{}, output, call.options);
  CHECK((read_values(output) == call.attend(NullMask{})));
}

TEST_CASE("a context on the last GPU allocates there, and no call changes the current device", "[devices]") {
  using Exec = Kokkos::Cuda;
  const auto get_current_device = [] {
    int device = -1;
    cudaGetDevice(&device);
    return device;
  };
  const int first = get_current_device();
  int device_count = 0;
  cudaGetDeviceCount(&device_count);
  const int last = device_count - 1;
  cudaSetDevice(last);
  cudaStream_t stream = nullptr;
  cudaStreamCreate(&stream);
  {
    const Exec exec(stream);
    cudaSetDevice(first);
    Context<Exec> ctx(exec);
    PageAllocator pages(ctx, {1, 1, 1, 1});
    const Generator generator(ctx, 1);
    pages.grow(0, 1);
    pages.upload(ctx);
    ctx.reserve(1000);
    ctx.check();
    CHECK(get_current_device() == first);
    const void* workspace = detail::Call(ctx, "test").resources().workspace("test", 1);
    for (const void* address : std::array<const void*, 3>{workspace, pages.table().data(), generator.state().data()}) {
      cudaPointerAttributes attributes{};
      cudaPointerGetAttributes(&attributes, address);
      CHECK(attributes.device == last);
    }
  }
  cudaStreamDestroy(stream);
  cudaSetDevice(first);
}
#endif

}  // namespace winnow::test
