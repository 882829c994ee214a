// Token masks that are shorter than the logits, placeholder IDs and duplicate table entries.
#include "calls.hpp"

namespace winnow::test {

TEST_ON_EACH_SPACE("the tokens past a short bitmask are excluded", "[tokens]") {
  const auto [batch, vocab, words] = GENERATE(std::array{2, 4096, 124}, std::array{600, 1000, 30});
  const int top_k = GENERATE(1, 0);
  Context<TestType> ctx;
  std::vector<float> ramp(std::size_t{1} * batch * vocab);
  for (int i = 0; i < std::ssize(ramp); ++i) ramp[i] = 100.0F * static_cast<float>(i % vocab);
  const FrequencyData<TestType> table(make_frequency_data(std::vector<Ints>(batch, {vocab - 1}), 0));
  const auto tokens = allocate<TestType, int>(batch);
  sample_from_logits(
      ctx, to_view<TestType>(ramp, batch, vocab),
      {.allowed = filled<TestType>(-1, batch, words), .penalties = {.table = table, .presence = 1}, .top_k = top_k},
      tokens);
  CHECK((to_vector(tokens) == Ints(batch, 32 * words - 1)));
}

TEST_ON_EACH_SPACE("a negative placeholder ID takes no penalty", "[tokens]") {
  Context<TestType> ctx;
  const HostFrequencyData host = make_frequency_data({{-200, 1, -200, -1}}, 1);
  CHECK(host.data == Ints{1, 1, -1, 0});
  const FrequencyData<TestType> table(host);
  update_frequency_data(ctx, table.data, table.offsets, filled<TestType>(-200, 1));
  CHECK(table.to_host().data == host.data);

  assign(table.data, {1, 1, -200, 2});
  const auto logits = filled<TestType>(4.0F, 1, 3);
  apply_penalties(ctx, logits, {.table = table, .repetition = 2});
  CHECK(read_values(logits) == Vector{4, 2, 4});
  sample_from_logits(ctx, logits, {.penalties = {.table = table}}, allocate<TestType, int>(1));
  CHECK(get_recorded_fault(ctx) == Fault::none);
}

TEST_ON_EACH_SPACE("a segment that holds a token twice is a fault", "[tokens]") {
  const auto [batch, vocab] = GENERATE(std::array{3, 300000}, std::array{600, 1000});
  const int top_k = GENERATE(5, 0);
  Context<TestType> ctx;
  HostFrequencyData host = make_frequency_data(std::vector<Ints>(batch, {3, 70, vocab - 2}), 0);
  const FrequencyData<TestType> valid(host);
  host.data[host.data.size() - 6] = vocab - 2;
  const FrequencyData<TestType> duplicated(host);
  const FrequencyData<TestType> unrelated(make_frequency_data(std::vector<Ints>(batch, {4}), 0));
  const auto logits = make_normal<TestType, float>(1, batch, vocab);
  const auto status = allocate<TestType, int>(batch);
  const auto check_tables = [&](const Penalties<TestType>& penalties, Fault last_fault) {
    Ints expected(batch);
    expected.back() = static_cast<int>(last_fault);
    apply_penalties(ctx, logits, penalties, {.status = status});
    CHECK((to_vector(status) == expected));
    sample_from_logits(ctx, logits, {.penalties = penalties, .top_k = top_k}, allocate<TestType, int>(batch),
                       {.status = status});
    CHECK((to_vector(status) == expected));
  };
  check_tables({valid, valid}, Fault::none);
  check_tables({duplicated}, Fault::duplicate_token);
  check_tables({unrelated, duplicated}, Fault::duplicate_token);
}

}  // namespace winnow::test
