// int64 values outside int32, and 16-bit settings. Each op's property test covers int64 values within int32.
#include "calls.hpp"

namespace winnow::test {

TEST_ON_EACH_SPACE("an int64 value past int32 is a fault of MLA", "[element_types]") {
  const std::int64_t value = past_int32 * GENERATE(1, -1);
  const auto get_statuses = [](const std::function<void(ValidCall<TestType>&)>& change) {
    ValidCall<TestType> call;
    const auto status = filled<TestType>(-7, 2);
    call.decode_options.status = status;
    change(call);
    call.decode();
    return to_vector(status);
  };
  const auto pair = to_view<TestType>(Longs{2, value});
  const Ints bad_index = statuses({Fault::none, Fault::index_out_of_range});
  const Ints bad_position = statuses({Fault::none, Fault::position_out_of_range});
  CHECK(get_statuses([&](auto& c) { c.keys.indices = to_view<TestType>(Longs{1, value}, 2, 1); }) == bad_index);
  CHECK(get_statuses([&](auto& c) { c.keys.token_lengths = pair; }) == bad_index);
  CHECK(get_statuses([&](auto& c) { c.keys.sequence_lengths = pair; }) == bad_index);
  CHECK(get_statuses([&](auto& c) { c.decode_options.mask = PaddingMask(pair); }) == bad_index);
  CHECK(get_statuses([&](auto& c) { c.batch.cache_lengths = to_view<TestType>(Longs{62, value}); }) == bad_position);
  CHECK(get_statuses([&](auto& c) {
          c.decode_options.mask = MaterializedMask(filled<TestType>(0.0F, 64, 64), pair);
        }) == bad_position);
  CHECK(get_statuses([&](auto& c) { c.cache.page_table = to_view<TestType>(Longs{0, value}, 2, 1); }) ==
        statuses({Fault::none, Fault::unmapped_page}));
  CHECK(get_statuses([&](auto& c) { c.batch.input_row_offsets = to_view<TestType>(Longs{0, value, 2}); }) ==
        statuses({Fault::bad_offsets, Fault::bad_offsets}));
}

TEST_ON_EACH_SPACE("an int64 value past int32 is a fault of the other ops", "[element_types]") {
  DenseCall<TestType> dense(4, 16);
  auto& ctx = dense.ctx;
  const auto status = filled<TestType>(-7, 2);
  const auto check_second_row = [&](Fault fault) { CHECK(to_vector(status) == statuses({Fault::none, fault})); };
  const auto pair = to_view<TestType>(Longs{2, past_int32});

  dense.options.status = status;
  dense.attend(PaddingMask(pair));
  check_second_row(Fault::index_out_of_range);
  dense.options.key_lengths = pair;
  dense.attend(NullMask{});
  check_second_row(Fault::index_out_of_range);

  const HeadRows<TestType, 3> rows(dense.q.data(), {8, 2, 64}, {128, 64, 1});
  const auto shifted = to_view<TestType>(Longs{past_int32, past_int32 + 4, past_int32 + 8});
  masked_attention(ctx, rows, rows, rows, {to_view<TestType>(Longs{0, 4, 8}), shifted}, NullMask{},
                   allocate<TestType, float>(8, 2, 64), {.status = status});
  CHECK(to_vector(status) == statuses({Fault::bad_offsets, Fault::bad_offsets}));

  const auto logits = make_normal<TestType, float>(1, 2, 100);
  const auto tokens = allocate<TestType, std::int64_t>(2);
  top_k_indices(ctx, logits, allocate<TestType, std::int64_t>(2, 4), {.lengths = pair, .status = status});
  check_second_row(Fault::index_out_of_range);
  sample_from_logits(ctx, logits, {.top_k = pair}, tokens, {.status = status});
  check_second_row(Fault::bad_setting);
  CHECK(to_vector(tokens)[1] == -1);
  sample_from_slabs(ctx, filled<TestType>(1.0F, 1, 2, 2), to_view<TestType>(Longs{3, 4, 5, past_int32}, 1, 2, 2),
                    {.top_k = 2}, Philox{}, tokens, {.status = status});
  check_second_row(Fault::token_out_of_range);

  const KvCache<TestType> cache{make_normal<TestType>(3, 1, 4, 16, 128), filled<TestType>(0, 3, 1)};
  region_attention(ctx, dense.q, cache, {pair, filled<TestType>(5, 2)}, filled<TestType>(0, 2, 4, 1), 1.0F,
                   allocate<TestType, float>(2, 4, 2, 64), {.status = status});
  check_second_row(Fault::index_out_of_range);

  advance(ctx, {to_view<TestType>(Longs{0, 1, 1}), pair}, {.status = status});
  check_second_row(Fault::position_out_of_range);
  CHECK(to_vector(pair) == Longs{3, past_int32});
}

TEST_ON_EACH_SPACE("default-constructed int64 and 16-bit Views are absent", "[element_types]") {
  DenseCall<TestType> dense(4, 16);
  const Vector expected = dense.attend(NullMask{});
  dense.options.key_lengths = Array<TestType, std::int64_t>();
  dense.options.attn_sink = Array<TestType, bfloat16>();
  CHECK((dense.attend(NullMask{}) == expected));

  ValidCall<TestType> mla;
  mla.decode();
  const Vector decoded = read_values(mla.decoded);
  mla.keys.sequence_lengths = dense.options.key_lengths;
  mla.layer.attn_sink = dense.options.attn_sink;
  mla.decode();
  CHECK((read_values(mla.decoded) == decoded));
  CHECK(dense.ctx.workspace_bytes() == 0);
}

TEST_CASE("the prefill planner takes int64 positions, and throws for one past int32", "[element_types]") {
  CHECK(to_vector(make_indptr(Longs{18, 44}, 4)) == Ints{0, 19, 48});
  CHECK_THAT(get_error_message([] { make_indptr(Longs{18, past_int32}, 4); }),
             ContainsSubstring("positions[1] is 4294967297"));
}

TEST_ON_EACH_SPACE("16-bit probabilities, settings and sinks act as their float values", "[element_types]") {
  const auto check_type = [&]<class T>(T /*element*/) {
    const auto to_float = [](const auto& view, auto... extents) {
      return to_view<TestType>(downcast<float>(read_values(view)), extents...);
    };
    DenseCall<TestType> dense(4, 16);
    for (const auto [batch, vocab, top_k] : {std::array{3, 30001, 50}, {3, 30001, 0}, {300, 101, 5}, {300, 1001, 0}}) {
      const auto probs = make_normal<TestType, T>(1, batch, vocab);
      const auto setting = generated<TestType, T>(Normal{2, 0.1F, 0.3F, 0.6F}, batch);
      const auto tokens = allocate<TestType, int>(batch);
      const auto sample = [&](const auto& rows, const auto& per_row) {
        top_k_top_p_sampling_from_probs(dense.ctx, rows, top_k, per_row, Philox{1, 0}, tokens);
        const Ints from_probs = to_vector(tokens);
        sample_from_logits(dense.ctx, rows,
                           {.temperature = per_row, .top_k = top_k, .top_p = per_row, .min_p = per_row}, Philox{1, 0},
                           tokens);
        return std::pair(from_probs, to_vector(tokens));
      };
      CHECK((sample(probs, setting) == sample(to_float(probs, batch, vocab), to_float(setting, batch))));
    }

    ValidCall<TestType> mla;
    const auto sinks = make_normal<TestType, T>(3, 4);
    const auto attend = [&](const FloatTensor<TestType, 1>& four, const FloatTensor<TestType, 1>& two) {
      mla.attention_options.attn_sink = mla.layer.attn_sink = four;
      dense.options.attn_sink = two;
      mla.decode();
      mla.attend();
      return std::array{read_values(mla.attended), read_values(mla.decoded), dense.attend(NullMask{})};
    };
    const auto two_sinks = make_normal<TestType, T>(4, 2);
    CHECK((attend(sinks, two_sinks) == attend(to_float(sinks, 4), to_float(two_sinks, 2))));
    CHECK(get_recorded_fault(dense.ctx) == Fault::none);
  };
  check_type(bfloat16{});
  check_type(float16{});
}

}  // namespace winnow::test
