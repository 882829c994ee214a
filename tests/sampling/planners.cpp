// The samplers' GPU planner, run on the host.
#include "sampling/plan.hpp"
#include "support/catch.hpp"
#include "support/gpus.hpp"

namespace winnow::test {
namespace {

constexpr int float_chunk_width = 4;

detail::SamplingPlan plan_floats(const detail::Device& device, int batch, int vocab, int k) {
  return detail::plan_sampling(device, {batch, vocab, float_chunk_width, std::min(k, vocab)});
}

}  // namespace

TEST_CASE("every sampling plan can be launched, with one cluster per row", "[planners]") {
  const detail::Device device = GENERATE(gpus::h100, gpus::a100, gpus::rtx4090);
  for (const int batch : {1, 16, 128, 133, 1000}) {
    for (const int vocab : {1, 1024, 32768, 128256, 262144, 1 << 23}) {
      for (const int k : {1, 50, 1024, 1025, 1 << 24}) {
        CAPTURE(device.sm_count, batch, vocab, k);
        const detail::SamplingPlan plan = plan_floats(device, batch, vocab, k);
        REQUIRE(gpus::can_launch(device, plan.grid));
        REQUIRE(plan.grid.teams == std::int64_t{batch} * plan.grid.cluster);
      }
    }
  }
}

TEST_CASE("the sampling kernel follows from k, the batch and the device", "[planners]") {
  using enum detail::SamplingKernel;
  CHECK(plan_floats(gpus::h100, 16, 128256, 1024).kernel == slab);
  CHECK(plan_floats(gpus::h100, 16, 128256, 1025).kernel == resident);
  CHECK(plan_floats(gpus::h100, 32, 128256, 1).kernel == resident);
  CHECK(plan_floats(gpus::h100, 32, 128256, 1025).kernel == streaming);
  CHECK(plan_floats(gpus::a100, 1, 16000, 16000).kernel == resident);
  CHECK(plan_floats(gpus::rtx4090, 1, 16000, 16000).kernel == streaming);
  CHECK(plan_floats(gpus::h100, 120, 128256, 50).kernel == slab);
  CHECK(plan_floats(gpus::a100, 120, 128256, 50).kernel == slab_two_per_sm);
  CHECK(plan_floats(gpus::rtx4090, 200, 128256, 50).kernel == slab);
  CHECK(plan_floats(gpus::h100, 300, 1024, 128).kernel == warp_sort);
  CHECK(plan_floats(gpus::h100, 300, 1024, 129).kernel == warp_search);
  CHECK(plan_floats(gpus::h100, 300, 1025, 128).kernel == slab_two_per_sm);

  const detail::SamplingShape with_slab{300, 1024, float_chunk_width, 129, true, false, true};
  const detail::SamplingShape with_filter{300, 1024, float_chunk_width, 128, true, true};
  CHECK(detail::plan_sampling(gpus::h100, with_slab).kernel == slab_two_per_sm);
  CHECK(detail::plan_sampling(gpus::h100, with_filter).kernel == slab_two_per_sm);
}

TEST_CASE("a sampling cluster shrinks as the batch grows or the row shortens", "[planners]") {
  CHECK(plan_floats(gpus::h100, 1, 128256, 50).grid.cluster == 16);
  CHECK(plan_floats(gpus::h100, 16, 128256, 50).grid.cluster == 6);
  CHECK(plan_floats(gpus::h100, 128, 128256, 50).grid.cluster == 1);
  CHECK(plan_floats(gpus::h100, 1, 8192, 50).grid.cluster == 2);
  CHECK(plan_floats(gpus::h100, 1, 128256, 128256).grid.cluster == 16);
  CHECK(plan_floats(gpus::a100, 1, 128256, 50).grid.cluster == 1);
}

TEST_CASE("the streaming kernel's candidate buffer shrinks to fit 99 KB", "[planners]") {
  const int capacity = plan_floats(gpus::rtx4090, 1, 128256, 128256).capacity;
  CHECK(capacity > 0);
  CHECK(capacity < plan_floats(gpus::h100, 128, 128256, 128256).capacity);
}

}  // namespace winnow::test
