// The GPU planners, run on the host with descriptions of three GPUs.
#include "attention/dense/plan.hpp"
#include "attention/mla/attention.hpp"
#include "attention/mla/sm90/launch.hpp"
#include "attention/region/attention.hpp"
#include "support/catch.hpp"
#include "support/gpus.hpp"

namespace winnow::test {
namespace {

using gpus::a100;
using gpus::h100;
using gpus::rtx4090;

const std::int32_t unread_length = 0;

/// For 32 heads of width 128 and 8 KV heads.
detail::Blocking plan_dense(const detail::Device& device, int batch, int queries, int keys, bool has_lengths = false) {
  detail::MaskedAttention attention{};
  attention.sequences = {batch, batch, queries, keys, {has_lengths ? &unread_length : nullptr}};
  attention.heads = 32;
  attention.key_heads = 8;
  attention.width = attention.value_width = 128;
  return detail::plan_blocking(detail::Checks("test"), device, attention, device.runs_sm90, 0);
}

struct MlaShape {
  int tokens = 1;
  int heads = 128;
  int slots = 2048;
  bool is_dense = false;
  detail::RowLayout layout{CacheFormat::fp8_scaled, 512, 64, 1};
};

detail::AttentionPlan plan_mla(const detail::Device& device, const MlaShape& shape, Path path = Path::automatic) {
  detail::Attention attention{};
  attention.tokens = shape.tokens;
  attention.heads = shape.heads;
  attention.keys.slots = shape.slots;
  attention.keys.dense = shape.is_dense;
  attention.keys.cache.layout = shape.layout;
  return detail::plan_attention(detail::Checks("test"), device, attention, path, {});
}

/// For 16 heads and 513 regions, on a kernel with 96 KiB of scratch and 4 tiles in flight.
detail::RegionSplits plan_regions(const detail::Device& device, int rows, int fixed_splits = 0) {
  detail::RegionSource source{};
  source.cache.groups = 1;
  source.rows = rows;
  source.columns = 513;
  source.region_shift = 3;
  return detail::plan_region_splits({{}, source, 16}, device, {96 << 10, 2, 4, 4}, fixed_splits);
}

}  // namespace

TEST_CASE("masked decoding is split until one wave is full", "[planners]") {
  CHECK(plan_dense(h100, 1, 1, 32768).split_count == 132 / 8);
  CHECK(plan_dense(a100, 1, 1, 32768).split_count == 2 * 108 / 8);
  CHECK(plan_dense(rtx4090, 1, 1, 32768).split_count == 2 * 128 / 8);
  CHECK(plan_dense(h100, 1, 1, 1024).split_count == 1024 / 256);
  CHECK(plan_dense(h100, 1, 1, 32768).head_shift == 2);
}

TEST_CASE("a full masked launch is split only to balance lengths", "[planners]") {
  CHECK(plan_dense(h100, 32, 1, 32768).split_count == 1);
  CHECK(plan_dense(h100, 32, 1, 32768, true).split_count == 4);
  CHECK(plan_dense(a100, 32, 1, 32768, true).split_count == 6);
  CHECK(plan_dense(h100, 2, 4096, 4096, true).split_count == 1);
  CHECK(plan_dense(h100, 2, 4096, 4096).get_block_count() == 2 * 32 * 4096 / 128);
  CHECK(plan_dense(a100, 2, 4096, 4096).get_block_count() == 2 * 32 * 4096 / 64);
}

TEST_CASE("MLA before sm90 fills one wave, and balances lengths", "[planners]") {
  CHECK(plan_mla(a100, {}).path == Path::portable);
  CHECK(plan_mla(a100, {}).split_count == 108 / 4);
  CHECK(plan_mla(rtx4090, {}).split_count == 128 / 4);
  CHECK(plan_mla(a100, {.slots = 130}).split_count == 3);
  CHECK(plan_mla(a100, {.tokens = 32, .slots = 32768}).split_count == 1);
  CHECK(plan_mla(a100, {.tokens = 32, .slots = 32768, .is_dense = true}).split_count == 3);
  CHECK_THROWS_WITH(plan_mla(a100, {}, Path::hopper), ContainsSubstring("compute capability 9.0"));
}

TEST_CASE("MLA rows of 1024 values need more than 99 KB of shared memory", "[planners]") {
  const MlaShape widest{.layout = {CacheFormat::bf16, 896, 128, 1}};
  CHECK(plan_mla(a100, widest).path == Path::portable);
  CHECK(plan_mla(h100, widest).path == Path::portable);
  CHECK_THROWS_WITH(plan_mla(rtx4090, widest), ContainsSubstring("rows of 1024 values need 154880 bytes"));
}

TEST_CASE("99 KB of shared memory hold rows of 512 codes with block scales, but not of 576", "[planners]") {
  const CacheFormat format = GENERATE(CacheFormat::mxfp8, CacheFormat::nvfp4);
  CHECK(plan_mla(rtx4090, {.layout = {format, 512, 0, 1}}).path == Path::portable);
  CHECK_THROWS_WITH(plan_mla(rtx4090, {.layout = {format, 576, 0, 1}}), ContainsSubstring("bytes of shared memory"));
}

TEST_CASE("every MLA plan for an H100 can be launched", "[planners]") {
  const CacheFormat format = GENERATE(CacheFormat::fp8_scaled, CacheFormat::bf16);
  const int heads = GENERATE(1, 16, 48, 128);
  for (int tokens = 1; tokens <= 600; tokens += 1 + tokens / 4) {
    CAPTURE(heads, tokens);
    const auto plan = plan_mla(h100, {.tokens = tokens, .heads = heads, .layout = {format, 512, 64, 1}});
    CHECK(plan.path == Path::hopper);
    CHECK((plan.block_heads == 16 || plan.block_heads == 32 || plan.block_heads == 64));
    CHECK((plan.split_count >= 1 && plan.split_count <= (plan.is_stream_k ? 132 : 2048 / 64)));
    CHECK(plan.full_waves.tokens <= tokens);
    if (!plan.in_cluster) continue;
    CHECK(plan.split_count <= detail::max_cluster_splits);
    CHECK_FALSE(detail::uses_shared_operands(format, plan.block_heads));
  }
}

TEST_CASE("MLA on an H100 gives long splits of 32 bfloat16 heads to the shared-operand kernel", "[planners]") {
  const detail::RowLayout layout{CacheFormat::bf16, 512, 64, 1};
  CHECK(plan_mla(h100, {.tokens = 130, .heads = 32, .layout = layout}).block_heads == 64);
  CHECK(plan_mla(h100, {.tokens = 130, .heads = 32, .slots = 512, .layout = layout}).block_heads == 32);
}

TEST_CASE("MLA on an H100 uses stream-K for a medium batch of unknown lengths", "[planners]") {
  const auto plan = plan_mla(h100, {.tokens = 32, .slots = 32768, .is_dense = true});
  CHECK(plan.is_stream_k);
  CHECK(plan.split_count == 132 / 2);
  CHECK_FALSE(plan_mla(h100, {.tokens = 3, .slots = 32768, .is_dense = true}).is_stream_k);
  CHECK_FALSE(plan_mla(h100, {.tokens = 512, .slots = 32768, .is_dense = true}).is_stream_k);
}

TEST_CASE("MLA on an H100 uses stream-K for equal lengths if no split fills the device", "[planners]") {
  CHECK(plan_mla(h100, {.tokens = 36}).is_stream_k);
  for (const int tokens : {8, 32, 33, 66}) CHECK_FALSE(plan_mla(h100, {.tokens = tokens}).is_stream_k);
}

TEST_CASE("MLA on an H100 shares keys in long calls with few heads", "[planners]") {
  for (const int heads : {8, 16, 24, 32}) {
    const auto sharing =
        plan_mla(h100, {.tokens = 2048, .heads = heads, .layout = {CacheFormat::bf16, 512, 64, 1}}).sharing;
    CHECK(sharing.group_tokens == 64 / heads);
    CHECK((sharing.capacity > 2048 && sharing.capacity < sharing.group_tokens * 2048));
  }
  CHECK_FALSE(plan_mla(h100, {.tokens = 2048, .heads = 64}).sharing);
  CHECK_FALSE(plan_mla(h100, {.tokens = 132, .heads = 16}).sharing);
  CHECK_FALSE(plan_mla(a100, {.tokens = 2048, .heads = 8}).sharing);
  CHECK(plan_mla(h100, {.tokens = 1 << 20, .heads = 16}).sharing.max_groups < 4096);
}

TEST_CASE("region attention splits only the rows of the last wave", "[planners]") {
  CHECK(plan_regions(h100, 32).split_count == 2 * 132 / 32);
  CHECK(plan_regions(a100, 32).split_count == 108 / 32);
  CHECK(plan_regions(rtx4090, 32).split_count == 128 / 32);
  const detail::RegionSplits remainder = plan_regions(h100, 300);
  CHECK(remainder.rows.first == 264);
  CHECK(remainder.split_count == 264 / 36);
  CHECK(plan_regions(h100, 264).split_count == 1);
  CHECK(plan_regions(h100, 5 * 264 + 1).split_count == 1);
  CHECK(plan_regions(h100, 300, 3).rows.count == 300);
}

}  // namespace winnow::test
