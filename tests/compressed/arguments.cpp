// Bad shapes and scalars throw before any launch.
#include <winnow/mla_decode.hpp>

#include "caches.hpp"
#include "support/views.hpp"

namespace winnow::test {

TEST_CASE("the ops of compressed attention check their arguments", "[arguments]") {
  using Exec = Kokkos::DefaultExecutionSpace;
  const auto check_error = [](const std::function<void()>& call, const std::string& expected) {
    CHECK_THAT(get_error_message(call), ContainsSubstring(expected));
  };
  Context<> ctx;
  const RaggedBatch<> batch{to_view<Exec>(Ints{0, 1}), filled<Exec>(0, 1)};
  const PagedCache<> valid{.storage = allocate<Exec, std::uint8_t>(1, 1, 4, 64),
                           .page_table = filled<Exec>(0, 1, 1),
                           .format = CacheFormat::mxfp8,
                           .latent_width = 64,
                           .rotary_width = 0,
                           .scales = allocate<Exec, std::uint8_t>(1, 1, 4, 2)};
  const auto kv = filled<Exec>(1.0F, 1, 64);
  const auto state = allocate<Exec, float>(1, 4, 128);
  const auto q = allocate<Exec, bfloat16>(1, 2, 64);
  const auto output = allocate<Exec, float>(1, 2, 64);
  const CompressedLayer<> layer{filled<Exec>(1.0F, 4, 16), filled<Exec>(1.0F, 64)};
  PagedCache<> cache = valid;
  const auto append_row = [&] { append(ctx, kv, batch, cache); };

  cache.scales = {};
  check_error(append_row, "cache.scales");
  cache.format = CacheFormat::fp8;
  check_error([&] { append_window_rows(ctx, kv, layer, batch, cache); }, "format is fp8, expected bf16");
  cache.scales = valid.scales;
  check_error(append_row, "the fp8 format takes none");
  cache = valid;
  cache.latent_width = 48;
  check_error(append_row, "48 codes");
  check_error([&] { compress_tokens(ctx, kv, kv, {.ratio = 0}, batch, state, valid); }, "compressor.ratio is 0");
  check_error([&] { compress_tokens(ctx, kv, kv, {.ratio = 5}, batch, state, valid); }, "state");
  check_error([&] { compress_tokens(ctx, kv, kv, {.overlap = true}, batch, state, valid); }, "values");
  check_error([&] { compress_tokens(ctx, kv, kv, {}, batch, state, valid, {.apply_hadamard = true}); }, "index cache");
  check_error([&] { append_window_rows(ctx, kv, {filled<Exec>(1.0F, 4, 66), layer.kv_norm_gamma}, batch, valid); },
              "freqs_cis has 66 columns");
  check_error([&] { append_window_rows(ctx, kv, {layer.freqs_cis, {}}, batch, valid); }, "layer.kv_norm_gamma");
  check_error([&] { compute_compressed_attention(ctx, q, layer, batch, valid, CompressedRows<>{valid, 0}, output); },
              "compressed.ratio is 0");
  check_error([&] { compute_compressed_attention(ctx, q, layer, batch, valid, CompressedRows<>{cache, 4}, output); },
              "compressed.cache has 48 codes");
  check_error([&] { compute_compressed_attention(ctx, q, layer, batch, valid, {}, q); }, "overlaps");
  check_error([&] { compute_compressed_attention(ctx, q, layer, batch, valid, {}, output, {.path = Path::hopper}); },
              "path is hopper");
  check_error([&] { plan_mla_decode(ctx, q, batch, valid, {}); }, "cache.format is mxfp8");
  ctx.check();
}

}  // namespace winnow::test
