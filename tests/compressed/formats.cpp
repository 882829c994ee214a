// The row formats with block scales, in the ops that take any format.
#include "caches.hpp"
#include "support/devices.hpp"
#include "support/views.hpp"

namespace winnow::test {

PROPERTY("append and read with block scales") {
  oracle::Batch batch = generate_batch(draw, 4, 70, 9);
  const int tokens = batch.offsets.back() + draw.between(0, 1);
  const int width = 64 * draw.size(16);
  BlockCache cache(draw, generate_codec(draw, width), batch.sequences(), 80);
  if (draw.sample_bool(0.2)) corrupt_page_table(draw, cache.page_table, cache.pages);
  if (draw.sample_bool(0.2)) corrupt_batch(draw, batch, tokens);
  // Rounding to bfloat16 gives many ties. The deviations reach both limits of the scales.
  const Vector rows = generate_normals(draw, tokens * width, Real::bf16, draw.one_of({1.0, 1.0, 1e-2, 1e-5, 3e3}));
  const Real type = draw.one_of({Real::bf16, Real::f32});
  const Spacing spacing = draw.spacing();

  BlockCache expected = cache;
  Vector decoded;
  std::vector<Fault> faults;
  for (int token = 0; token < tokens; ++token) {
    const auto place = batch.place(token);
    const int slot = place ? cache.find_slot(place->sequence, place->position) : -1;
    if (slot >= 0) expected.set_row(slot, oracle::piece(rows, token, width));
    decoded = oracle::join(decoded, slot >= 0 ? expected.get_row(slot) : Vector(width));
    faults.push_back(write_fault(batch, token, slot >= 0));
  }
  on_each_space([&]<class Exec>(const Exec& /*space*/) {
    Context<Exec> ctx;
    GuardedArguments<Exec> guard(spacing);
    const GuardedCache<Exec> stored(guard, cache);
    const RaggedBatch<Exec> ragged{guard(batch.offsets), guard(batch.cache_lengths)};
    const auto status = guard.output(-1, tokens);
    append(ctx, guard.reals(rows, type, tokens, width), ragged, stored.view, {.status = status});
    CHECK((stored.data.read() == expected.data && stored.scales.read() == expected.scales));
    CHECK(status.read() == statuses(faults));
    const auto output = guard.reals(Vector(rows.size(), NAN), type, tokens, width);
    read(ctx, stored.view, ragged, output, {.status = status});
    CHECK(same_values(output.read(), decoded));
  });
}

TEST_ON_EACH_SPACE("a page of fp8_ue8m0 may hold its rows' data and then their scales", "[formats]") {
  constexpr std::int64_t page_bytes = 3 * 576;
  using Strided = Tensor<TestType, 4, const std::uint8_t>;
  Context<TestType> ctx;
  const auto memory = filled<TestType>(std::uint8_t{0xAA}, 2 * page_bytes);
  const PagedCache<TestType> cache{.storage = {memory.data(), {2, 1, 2, 576}, {page_bytes, 0, 576, 1}},
                                   .page_table = filled<TestType>(1, 1, 1),
                                   .format = CacheFormat::fp8_ue8m0,
                                   .latent_width = 448,
                                   .scales = Strided(memory.data() + 2 * 576, {2, 1, 2, 8}, {page_bytes, 0, 8, 1})};
  append(ctx, filled<TestType>(1.0F, 1, 512), {to_view<TestType>(Ints{0, 1}), filled<TestType>(1, 1)}, cache);
  Bytes expected(2 * page_bytes, 0xAA);
  std::fill_n(&expected[page_bytes + 576], 448, 0x78);  // 256, with a scale of 2^-8.
  for (int i = 448; i < 576; ++i) expected[page_bytes + 576 + i] = i % 2 == 0 ? 0x80 : 0x3F;
  std::fill_n(&expected[page_bytes + 2 * 576 + 8], 7, 119);
  expected[page_bytes + 2 * 576 + 15] = 0;
  CHECK((to_vector(memory) == expected));
}

TEST_ON_EACH_SPACE("a NaN or an infinity in a block decodes to NaN, and leaves the other blocks alone", "[formats]") {
  CaseGenerator draw(1);
  const BlockCache cache(draw, {GENERATE(BlockFormat::fp8_ue8m0, BlockFormat::mxfp8, BlockFormat::nvfp4), 128, 0}, 1,
                         1);
  Vector row(128, 3);
  row[50] = GENERATE(NAN, -INFINITY);
  Context<TestType> ctx;
  GuardedArguments<TestType> guard({});
  const GuardedCache<TestType> stored(guard, cache);
  const RaggedBatch<TestType> batch{guard(Ints{0, 1}), guard(Ints{0})};
  const auto values = guard.reals(row, Real::f32, 1, 128);
  append(ctx, values, batch, stored.view);
  read(ctx, stored.view, batch, values);
  const Vector decoded = values.read();
  CHECK(same_values(decoded, stored.read(cache).get_row(cache.find_slot(0, 0))));
  CHECK(std::isnan(decoded[50]));
  CHECK(Vector(decoded.begin() + 64, decoded.end()) == Vector(64, 3));
}

PROPERTY("sparse_mla_attention with block scales") {
  const int max_width = has_small_scratch<Kokkos::DefaultExecutionSpace>() ? 512 : 576;
  const int width = draw.one_of({max_width, 512, 64 * draw.size(8)});
  const bool is_mxfp8 = draw.sample_bool(0.3);
  BlockCache cache(draw, is_mxfp8 ? oracle::BlockRowCodec{BlockFormat::mxfp8, width, 0} : generate_codec(draw, width),
                   1, 100);
  for (int i = 0; i < 100; ++i) cache.set_row(cache.find_slot(0, i), generate_row(draw, width));
  const int heads = draw.one_of({8, draw.size(40)});
  const int slots = draw.size(200);
  const int tokens = draw.size(8);
  const bool is_logical = draw.sample_bool(0.5);
  const Vector q = generate_normals(draw, tokens * heads * width);
  const Spacing spacing = draw.spacing();
  Ints indices;
  oracle::AttentionState expected;
  for (int token = 0; token < tokens; ++token) {
    oracle::Rows rows;
    for (int i = 0; i < slots; ++i) {
      const int position = draw.between(-1, 90);
      indices.push_back(is_logical || position < 0 ? position : cache.find_slot(0, position));
      if (position >= 0) rows.push_back(cache.get_row(cache.find_slot(0, position)));
    }
    for (int head = 0; head < heads; ++head) {
      expected.append(oracle::attend(oracle::piece(q, token * heads + head, width), rows, cache.codec.latent, 0.25));
    }
  }
  on_each_space([&]<class Exec>(const Exec& /*space*/) {
    Context<Exec> ctx;
    GuardedArguments<Exec> guard(spacing);
    const auto output = guard.output(float{NAN}, tokens, heads, cache.codec.latent);
    const auto lse = guard.output(float{NAN}, tokens, heads);
    AttentionOptions<Exec> options{.lse = lse};
    if (is_logical) options.batch = {guard(Ints{0, tokens}), guard(Ints{90})};
    sparse_mla_attention(ctx, guard.reals(q, Real::bf16, tokens, heads, width), GuardedCache<Exec>(guard, cache).view,
                         {guard(indices, tokens, slots)}, 0.25F, output, options);
    ctx.check();
    CHECK_THAT(oracle::find_bound_violation({upcast(output.read()), upcast(lse.read())}, expected),
               Catch::Matchers::Equals(""));
  });
}

}  // namespace winnow::test
