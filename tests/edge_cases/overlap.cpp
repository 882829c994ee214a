// Outputs that overlap themselves or another argument.
#include <set>

#include "calls.hpp"
#include "core/overlap.hpp"

namespace winnow::test {
namespace {

detail::MemoryLayout draw_layout(CaseGenerator& draw) {
  const int bytes = draw.one_of({1, 2, 4});
  detail::MemoryLayout layout{std::intptr_t{bytes} * draw.between(1000, 1040), {}, {}, draw.between(0, 4), bytes};
  for (int axis = 0; axis < layout.rank; ++axis) {
    layout.extents[axis] = draw.between(draw.sample_bool(0.1) ? 0 : 1, 4);
    layout.strides[axis] = std::int64_t{bytes} * draw.between(-8, 24);
  }
  return layout;
}

std::multiset<std::intptr_t> list_bytes(const detail::MemoryLayout& layout) {
  std::multiset<std::intptr_t> bytes;
  for (int i = 0; i < layout.element_bytes; ++i) bytes.insert(layout.address + i);
  for (int axis = 0; axis < layout.rank; ++axis) {
    for (const std::intptr_t byte : std::exchange(bytes, {})) {
      for (int i = 0; i < layout.extents[axis]; ++i) bytes.insert(byte + i * layout.strides[axis]);
    }
  }
  return bytes;
}

}  // namespace

PROPERTY("overlaps and overlaps_itself") {
  for (int i = 0; i < 30; ++i) {
    const detail::MemoryLayout first = draw_layout(draw);
    const detail::MemoryLayout second = draw_layout(draw);
    const auto first_bytes = list_bytes(first);
    const auto second_bytes = list_bytes(second);
    CHECK(detail::overlaps(first, second) ==
          std::any_of(first_bytes.begin(), first_bytes.end(), [&](auto byte) { return second_bytes.contains(byte); }));
    CHECK(detail::overlaps_itself(first) ==
          (std::adjacent_find(first_bytes.begin(), first_bytes.end()) != first_bytes.end()));
  }
}

TEST_ON_EACH_SPACE("the merge works in place", "[overlap]") {
  Context<TestType> ctx;
  const int count = GENERATE(2, 20);
  const auto parts = make_normal<TestType, float>(1, count, 50, 8, 512);
  const auto part_lse = make_normal<TestType, float>(2, count, 50, 8);
  const auto expected = allocate<TestType, float>(50, 8, 512);
  const auto expected_lse = allocate<TestType, float>(50, 8);
  merge_attention_states(ctx, parts, part_lse, expected, {.lse = expected_lse});
  const Array<TestType, float, 3> output(parts.data() + expected.size(), 50, 8, 512);
  const Array<TestType, float, 2> lse(part_lse.data(), 50, 8);
  merge_attention_states(ctx, parts, part_lse, output, {.lse = lse});
  CHECK((to_vector(output) == to_vector(expected)));
  CHECK((to_vector(lse) == to_vector(expected_lse)));
  CHECK_THAT(get_error_message(
                 [&] { merge_attention_states(ctx, parts, part_lse, decltype(output)(parts.data() + 4, 50, 8, 512)); }),
             ContainsSubstring("output overlaps parts"));
}

TEST_ON_EACH_SPACE("an output whose elements share memory throws, and changes nothing", "[overlap]") {
  Context<TestType> ctx;
  const auto length = filled<TestType>(10, 1);
  const OffsetTensor<TestType, 1> lengths(length.data(), {4}, {0});
  CHECK_THAT(get_error_message([&] { advance(ctx, {to_view<TestType>(make_iota(5)), lengths}); }),
             ContainsSubstring("batch.cache_lengths has elements that share memory"));
  CHECK(to_vector(length) == Ints{10});

  const auto scores = make_normal<TestType, float>(1, 4, 100);
  const auto indices = allocate<TestType, int>(4, 8);
  CHECK_THAT(get_error_message([&] { top_k_indices(ctx, scores, {indices.data(), {4, 8}, {7, 1}}); }),
             ContainsSubstring("indices has elements that share memory"));
}

TEST_ON_EACH_SPACE("an output that overlaps another argument throws", "[overlap]") {
  const auto check_throws = [](const char* message, const std::function<void()>& call) {
    CHECK_THAT(get_error_message(call), ContainsSubstring(message));
  };
  DenseCall<TestType> dense(16, 16);
  check_throws("output overlaps q",
               [&] { masked_attention(dense.ctx, dense.q, dense.kv, dense.kv, NullMask{}, dense.q); });
  const auto floats = allocate<TestType, float>(2, 16, 2, 64);
  const MaterializedMask mask(Array<TestType, float, 2>(floats.data(), 16, 16));
  check_throws("output overlaps the mask's tensor",
               [&] { masked_attention(dense.ctx, dense.q, dense.kv, dense.kv, mask, floats); });

  ValidCall<TestType> mla;
  mla.attended = decltype(mla.attended)(mla.storage.data(), 2, 4, 512);
  check_throws("output overlaps cache.storage", [&] { mla.attend(); });
  mla.kv = decltype(mla.kv)(mla.storage.data(), 2, 576);
  check_throws("cache.storage overlaps kv", [&] { mla.decode(); });
  check_throws("cache.storage overlaps rows", [&] { append(mla.ctx, mla.kv, mla.batch, mla.cache); });

  SelectionCall<TestType> selection;
  selection.status = decltype(selection.status)(selection.indices.data() + 14, 2);
  check_throws("indices overlaps status", [&] { selection.select(); });
  const auto logits = make_normal<TestType, float>(1, 2, 100);
  const auto integers = filled<TestType>(5, 2);
  check_throws("tokens overlaps top_k", [&] { sample_from_logits(mla.ctx, logits, {.top_k = integers}, integers); });
  check_throws("values overlaps scores",
               [&] { top_k_indices(mla.ctx, logits, allocate<TestType, int>(2, 100), {.values = logits}); });
}

TEST_ON_EACH_SPACE("arguments may interleave in one buffer", "[overlap]") {
  DenseCall<TestType> call(16, 16);
  const auto buffer = make_normal<TestType>(1, 2, 16, 2, 128);
  const auto get_half = [&](int first) {
    return Kokkos::subview(buffer, Kokkos::ALL, Kokkos::ALL, Kokkos::ALL, std::pair(first, first + 64));
  };
  masked_attention(call.ctx, get_half(0), call.kv, call.kv, NullMask{}, get_half(64));
  masked_attention(call.ctx, get_half(0), call.kv, call.kv, NullMask{}, call.q);
  const Vector rows = read_values(buffer);
  CHECK(same_values(oracle::piece(rows, 127, 64), oracle::piece(read_values(call.q), 63, 64)));
}

}  // namespace winnow::test
