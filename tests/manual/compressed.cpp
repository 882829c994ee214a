// The block of the page on compressed attention.
#include "inputs.hpp"

namespace winnow::test {

TEST_CASE("the manual's compressed attention", "[manual]") {
  constexpr int tokens = 9;
  Context<> ctx;
  const RaggedBatch<> batch{ints({0, tokens}), ints({0})};
  const auto page_table = ints({0}, 1, 1);
  const auto make_cache = [&] {
    return PagedCache<>{.storage = allocate<Exec, std::uint8_t>(1, 1, 16, 576),
                        .page_table = page_table,
                        .format = CacheFormat::fp8_ue8m0,
                        .latent_width = 448,
                        .scales = allocate<Exec, std::uint8_t>(1, 1, 16, 8)};
  };
  const PagedCache<> window_cache = make_cache();
  const PagedCache<> row_cache = make_cache();
  const IndexCache<> index_cache{allocate<Exec, float8_e4m3>(1, 16, 128), blank<float>(1, 16), page_table};
  const IndexQueries<> index_queries{normal<float8_e4m3>(tokens, 4, 128), normal<float>(tokens, 4)};
  const auto freqs_cis = normal(16, 64);
  const auto kv_gamma = normal(512);
  const auto& gamma = kv_gamma;
  const auto bias = normal(4, 1024);
  const Compressor<> index_compressor{.overlap = true};
  const auto kv = normal(tokens, 512);
  const auto values = normal(tokens, 1024);
  const auto& gates = values;
  const auto index_values = normal(tokens, 256);
  const auto& index_gates = index_values;
  const auto state = blank<float>(1, 8, 2048);
  const auto index_state = blank<float>(1, 8, 512);
  const auto indices = filled<Exec>(-2, tokens, 2);
  const auto q = normal(tokens, 2, 512);
  const auto sinks = normal(2);
  const auto output = blank(tokens, 2, 512);
#include "compressed_1.inc"
  ctx.check();
  CHECK(to_vector(indices) == std::vector{-1, -1, -1, -1, -1, -1, 0, -1, 0, -1, 0, -1, 0, -1, 0, 1, 0, 1});
  CHECK(is_written(output));
}

}  // namespace winnow::test
