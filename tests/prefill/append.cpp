#include <cmath>

#include "runner.hpp"
#include "support/errors.hpp"
#include "support/spaces.hpp"

namespace winnow::test {
namespace {

oracle::Vector waves(std::size_t count, double frequency) {
  oracle::Vector values(count);
  for (std::size_t i = 0; i < count; ++i) values[i] = static_cast<float>(std::sin(frequency * static_cast<double>(i)));
  return values;
}

}  // namespace

TEST_ON_EACH_SPACE("append_kv writes the oracle's bits, and nothing for padding or an unmapped page", "[append_kv]") {
  oracle::KvCache cache =
      Problem({.codec = GENERATE(bf16_cache, f16_cache, fp8_cache), .width = GENERATE(192, 5, 300), .groups = 3}).cache;
  const oracle::Batch batch{{0, 3, 3, 5}, {15, 7, 31}};
  cache.block_table[2 * cache.max_pages + 2] = -1;
  const oracle::Vector keys = waves(std::size_t{6} * cache.groups * cache.width, 0.7);
  const oracle::Vector values = waves(keys.size(), 1.9);
  const Codes expected = appended(cache, batch, keys, values);
  const bool other_way = GENERATE(false, true);
  const Ints status = Runner<TestType>::append(
      cache, batch, keys, values, {.spacing = other_way ? Spacing{1, 3} : Spacing{}, .scales_in_views = other_way});
  CHECK((cache.codes == expected));
  CHECK(status == Ints{0, 0, 0, 0, static_cast<int>(Fault::unmapped_page), 0});
}

TEST_ON_EACH_SPACE("append_kv rounds to nearest even and saturates", "[append_kv]") {
  oracle::KvCache cache = Problem({.codec = {oracle::e4m3, 1, 2}, .width = 4, .groups = 1, .sequences = 1}).cache;
  Runner<TestType>::append(cache, {{0, 1}, {0}}, {272, 288, 1000, NAN}, {0, 2, -2000, 0});
  CHECK(cache.row(0, 0, 0) == Codes{0x78, 0x79, 0x7E, 0x7F, 0, 0x38, 0xFE, 0});
}

TEST_ON_EACH_SPACE("append_kv writes nothing with a bad scale in a View", "[append_kv]") {
  oracle::KvCache cache = Problem({.codec = fp8_cache, .width = 1, .groups = 1, .sequences = 1}).cache;
  const Codes before = cache.codes;
  cache.codec.k_scale = 0;
  CHECK(Runner<TestType>::append(cache, {{0, 1}, {0}}, {1}, {1}, {.scales_in_views = true}) ==
        statuses({Fault::bad_setting}));
  CHECK((cache.codes == before));
}

}  // namespace winnow::test
