// The GPU planners of top-k and scoring, run on the host.
#include <winnow/selection.hpp>

#include "selection/scoring.hpp"
#include "selection/top_k.hpp"
#include "support/catch.hpp"
#include "support/gpus.hpp"

namespace winnow::test {
namespace {

detail::TopKPlan plan_rows(const detail::Device& device, int rows, int size, int k, bool has_lengths = false) {
  static const std::int32_t unread_length = 0;
  const detail::TopK top_k{.rows = rows, .size = size, .k = k, .lengths = {has_lengths ? &unread_length : nullptr}};
  return detail::plan_top_k(device, top_k, true);
}

detail::ScoringPlan plan_scoring(const detail::Device& device, int tokens, int heads, int width) {
  detail::Scoring scoring{};
  scoring.groups = 1;
  scoring.heads = heads;
  scoring.keys.width = width;
  scoring.candidates.batch.sequences = 1;
  scoring.candidates.batch.rows = tokens;
  return detail::plan_portable_scoring(device, scoring, true);
}

}  // namespace

TEST_CASE("every top-k plan can be launched, and covers its rows", "[planners]") {
  const detail::Device device = GENERATE(gpus::h100, gpus::a100, gpus::rtx4090);
  for (const int rows : {1, 9, 20, 64, 65, 133, 5000}) {
    for (const int size : {1, 1024, 1025, 1 << 14, 1 << 18, 1 << 24}) {
      for (const int k : {1, 2048, 30000}) {
        for (const bool has_lengths : {false, true}) {
          CAPTURE(device.sm_count, rows, size, k, has_lengths);
          const detail::TopKPlan plan = plan_rows(device, rows, size, k, has_lengths);
          REQUIRE(gpus::can_launch(device, plan.grid, plan.stages == 0 && plan.threads <= 256 ? 2 : 1));
          REQUIRE(plan.cluster_lists <= plan.grid.cluster);
          REQUIRE(plan.grid.teams / plan.grid.cluster == detail::ceil_div(rows, plan.cluster_lists));
        }
      }
    }
  }
}

TEST_CASE("top-k uses a cluster for a long row, and a warp for each of many short rows", "[planners]") {
  CHECK(plan_rows(gpus::h100, 1, 32768, 2048).grid.cluster == 8);
  CHECK(plan_rows(gpus::h100, 1, 131072, 2048).grid.cluster == 16);
  CHECK(plan_rows(gpus::h100, 32, 32768, 2048).grid.cluster == 4);
  CHECK(plan_rows(gpus::h100, 128, 32768, 2048).grid.cluster == 1);
  CHECK(plan_rows(gpus::h100, 1, 8192, 2048).grid.cluster == 1);
  CHECK(plan_rows(gpus::h100, 96, 16384, 2048).grid.cluster == 2);
  CHECK(plan_rows(gpus::a100, 1, 32768, 2048).grid.cluster == 1);
  CHECK(plan_rows(gpus::h100, 32, 1 << 18, 2048, true).cluster_lists == 5);
  CHECK(plan_rows(gpus::h100, 32, 1 << 18, 2048, false).cluster_lists == 1);
  CHECK(plan_rows(gpus::a100, 120, 1024, 8).threads == 32);
  CHECK(plan_rows(gpus::h100, 120, 1024, 8).threads == 256);
  CHECK(plan_rows(gpus::a100, 120, 1025, 8).threads == 256);
}

TEST_CASE("top-k compacts a slice that exceeds its registers, if the candidates fit in shared memory", "[planners]") {
  CHECK(plan_rows(gpus::h100, 1, 262144, 2048).threads == 512);
  CHECK(plan_rows(gpus::h100, 1, 262144, 2048).capacity == 0);
  CHECK(plan_rows(gpus::h100, 2048, 16384, 2048).stages == 1);
  CHECK(plan_rows(gpus::h100, 2048, 16384, 2048).capacity > 2048);
  CHECK(plan_rows(gpus::rtx4090, 1, 131072, 2048).capacity > 2048);
  CHECK(plan_rows(gpus::h100, 128, 131072, 10000).capacity > 10000);
  CHECK(plan_rows(gpus::rtx4090, 1, 131072, 10000).capacity == 0);
}

TEST_CASE("the teams of every portable scoring plan are resident at once", "[planners]") {
  const detail::Device device = GENERATE(gpus::h100, gpus::a100, gpus::rtx4090);
  for (const int tokens : {1, 2048}) {
    for (const int heads : {1, 4, 64, 65, int{max_index_heads}}) {
      for (const int width : {1, 128, 129, int{max_index_width}}) {
        CAPTURE(device.sm_count, tokens, heads, width);
        const detail::ScoringPlan plan = plan_scoring(device, tokens, heads, width);
        REQUIRE(plan.grid.teams >= device.sm_count);
        REQUIRE(plan.grid.teams / device.sm_count * plan.grid.scratch_bytes <= device.max_scratch_bytes);
        REQUIRE((plan.block_tokens >= 1 && plan.block_tokens <= tokens));
      }
    }
  }
  CHECK(plan_scoring(device, 2048, 64, 128).block_tokens == 2);
  CHECK(plan_scoring(device, 2048, 4, 256).block_tokens == 16);
}

}  // namespace winnow::test
