// A NaN or an infinity in an input gives a fault or a NaN, and never a plausible output.
#include "calls.hpp"

namespace winnow::test {
namespace {

template <class View>
void set_element(const View& view, std::size_t index, float value) {
  auto values = to_vector(view);
  values[index] = typename View::value_type(value);
  assign(view, values);
}

bool has_non_finite(const Vector& values) {
  return std::any_of(values.begin(), values.end(), [](double value) { return !std::isfinite(value); });
}

}  // namespace

TEST_ON_EACH_SPACE("an index query with one NaN or infinity is a fault of its token", "[non_finite]") {
  const float value = GENERATE(NAN, INFINITY, -INFINITY);
  const bool is_in_weights = GENERATE(false, true);
  SelectionCall<TestType> call;
  const Ints expected = call.select();
  CHECK(to_vector(call.status) == Ints{0, 0});
  is_in_weights ? set_element(call.weights, 7, value) : set_element(call.q, 2 * 4 * 128 - 1, value);
  const Ints faults = statuses({Fault::none, Fault::non_finite_input});
  for (const Path path : get_paths(call.ctx)) {
    const Ints indices = call.select(path);
    CHECK(to_vector(call.status) == faults);
    if (path == get_paths(call.ctx).back()) CHECK(std::equal(indices.begin(), indices.begin() + 8, expected.begin()));
  }

  const auto codes = allocate<TestType, float8_e4m3>(2, 4, 128);
  quantize_index_queries(call.ctx, call.q, codes, call.weights, {.weights = call.weights});
  index_scores(call.ctx, {codes, call.weights}, call.cache, call.batch, allocate<TestType, float>(2, 64),
               {.status = call.status});
  CHECK(to_vector(call.status) == faults);
  const RegionQueries<TestType> queries{{codes.data(), {2, 2, 2, 128}, {512, 256, 128, 1}},
                                        {call.weights.data(), {2, 2, 2}, {4, 2, 1}}};
  select_regions(call.ctx, queries, {call.cache.codes, call.cache.page_table}, call.batch,
                 allocate<TestType, int>(2, 2, 3), {.status = call.status});
  CHECK(to_vector(call.status) == faults);
}

TEST_ON_EACH_SPACE("a non-finite index key or summary is a fault", "[non_finite]") {
  SelectionCall<TestType> call;
  const auto keys = make_normal<TestType, float>(3, 2, 128);
  set_element(keys, 130, GENERATE(NAN, INFINITY));
  const Ints faults = statuses({Fault::none, Fault::non_finite_input});
  append_index_keys(call.ctx, keys, call.batch, call.cache, {.status = call.status});
  CHECK(to_vector(call.status) == faults);
  call.batch.cache_lengths = filled<TestType>(7, 2);
  summarize_regions(call.ctx, keys, filled<TestType>(0.0F, 2, 128), call.batch,
                    {call.cache.codes, call.cache.page_table}, filled<TestType>(0.0F, 2, 8, 256),
                    {.status = call.status});
  CHECK(to_vector(call.status) == faults);
}

TEST_ON_EACH_SPACE("an infinity that E4M3 would saturate is a fault", "[non_finite]") {
  ValidCall<TestType> call;
  const auto status = filled<TestType>(-7, 2);
  const Ints faults = statuses({Fault::none, Fault::non_finite_input});
  call.cache = {filled<TestType>(std::uint8_t{0}, 4, 1, 64, 576), call.cache.page_table, CacheFormat::fp8};
  set_element(call.kv, 2 * 576 - 1, -INFINITY);
  append(call.ctx, call.kv, call.batch, call.cache, {.status = status});
  CHECK(to_vector(status) == faults);
  call.decode_options.status = status;
  call.decode();
  CHECK(to_vector(status) == faults);

  const Tensor<TestType, 3, const bfloat16> rows(call.kv.data(), {2, 2, 288}, {576, 288, 1});
  append_kv(call.ctx, rows, rows, call.batch,
            {allocate<TestType, std::uint8_t>(4, 2, 64, 576), call.cache.page_table, 1.0F, 1.0F}, {.status = status});
  CHECK(to_vector(status) == faults);
}

TEST_ON_EACH_SPACE("a NaN in an attention query reaches the output", "[non_finite]") {
  const CacheFormat format = GENERATE(CacheFormat::bf16, CacheFormat::fp8_scaled, CacheFormat::fp8);
  ValidCall<TestType> mla;
  mla.cache = {filled<TestType>(std::uint8_t{0x30}, 4, 1, 64, row_bytes(format)), mla.cache.page_table, format};
  set_element(mla.absorbed_q, 5, NAN);
  DenseCall<TestType> dense(4, 16);
  set_element(dense.q, 5, NAN);
  for (const Path path : get_paths(mla.ctx)) {
    mla.attention_options.path = dense.options.path = path;
    mla.attend();
    CHECK(std::isnan(read_values(mla.attended)[0]));
    CHECK(std::isnan(dense.attend(CausalMask{})[0]));
    CHECK(std::isnan(dense.attend(MaterializedMask(filled<TestType>(0.0F, 4, 16)))[0]));
  }

  KvCache<TestType> cache{make_normal<TestType>(3, 1, 4, 16, 128), filled<TestType>(0, 1, 1)};
  if (format != CacheFormat::bf16)
    cache = {make_normal<TestType, float8_e4m3>(3, 1, 4, 16, 128), cache.block_table, 1.0F, 1.0F};
  const auto output = filled<TestType>(0.0F, 2, 4, 2, 64);
  region_attention(dense.ctx, dense.q, cache, {filled<TestType>(0, 2), filled<TestType>(5, 2)},
                   filled<TestType>(0, 2, 4, 1), 1.0F, output);
  CHECK(std::isnan(read_values(output)[0]));
}

TEST_ON_EACH_SPACE("quantised activations do not saturate an infinite query", "[non_finite]") {
  ValidCall<TestType> call;
  set_element(call.q, 5, INFINITY);
  call.decode_options.quantize_activations = true;
  call.decode();
  CHECK(has_non_finite(read_values(call.decoded)));
}

TEST_ON_EACH_SPACE("MLA takes queries and rows near the ends of float's range", "[non_finite]") {
  const int exponent = GENERATE(-90, 90);
  const CacheFormat format = GENERATE(CacheFormat::bf16, CacheFormat::fp8);
  ValidCall<TestType> call;
  const auto attend = [&](Path path, int shift) {
    const float gain = std::ldexp(1.0F, shift);
    call.absorbed_q = generated<TestType, bfloat16>(Normal{1, 0.1F / gain}, 2, 4, 576);
    call.cache = {generated<TestType, bfloat16>(Normal{2, gain}, 4, 1, 64, 576), {}, format};
    if (format == CacheFormat::fp8)
      call.cache = {make_normal<TestType, float8_e4m3>(2, 4, 1, 64, 576), {}, format, 0, gain};
    call.attention_options.path = path;
    call.attend();
    Vector output = read_values(call.attended);
    for (double& value : output) value /= gain;
    return output;
  };
  for (const Path path : get_paths(call.ctx))
    CHECK(oracle::relative_l2(attend(path, exponent), attend(path, 0)) < 1e-6);
}

TEST_ON_EACH_SPACE("the merge ignores a part whose lse is +inf", "[merge]") {
  Context<TestType> ctx;
  const auto output = filled<TestType>(NAN, 1, 1, 1);
  const auto lse = filled<TestType>(NAN, 1, 1);
  merge_attention_states(ctx, to_view<TestType>(std::vector{1.0F, 0.0F}, 2, 1, 1, 1),
                         to_view<TestType>(std::vector{0.0F, INFINITY}, 2, 1, 1), output, {.lse = lse});
  CHECK(read_values(output) == Vector{1});
  CHECK(read_values(lse) == Vector{0});
}

}  // namespace winnow::test
