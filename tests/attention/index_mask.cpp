#include <winnow/attention.hpp>
#include <winnow/index_mask.hpp>
#include <winnow/tile_map.hpp>

#include "support/errors.hpp"
#include "support/generate.hpp"
#include "support/numbers.hpp"
#include "support/property.hpp"
#include "support/views.hpp"

namespace winnow::test {

PROPERTY("make_index_mask") {
  using Exec = Kokkos::DefaultExecutionSpace;
  const int sequences = draw.size(3);
  const int queries = draw.size(140);
  const int keys = draw.size(300);
  const int slots = draw.size(200);
  Context<Exec> ctx;
  const auto status = filled<Exec>(99, sequences);
  IndexMaskOptions<Exec> options{.status = status};
  if (draw.sample_bool(0.5)) options.start_pos = filled<Exec>(0, sequences);
  const auto mask = make_index_mask(ctx, filled<Exec>(0, sequences, queries, 1), keys, options);

  // Consecutive indices give tiles that are fully masked or unmasked.
  const bool is_consecutive = draw.sample_bool(0.4);
  std::vector<std::int64_t> indices(sequences * queries * slots);
  for (int i = 0; i < std::ssize(indices); ++i)
    indices[i] = is_consecutive ? i % slots % keys : draw.between(-1, keys - 1);
  if (draw.sample_bool(0.3)) draw.any(indices) = draw.index_outside(keys);
  std::vector<std::uint8_t> is_selected(sequences * queries * keys);
  std::vector<int> faults(sequences);
  for (int i = 0; i < std::ssize(indices); ++i) {
    if (indices[i] >= keys) faults[i / slots / queries] = static_cast<int>(Fault::index_out_of_range);
    if (indices[i] >= 0 && indices[i] < keys) is_selected[i / slots * keys + indices[i]] = 1;
  }
  if (options.start_pos) options.start_pos = filled<Exec>(draw.between(0, keys), sequences);
  update_index_mask(ctx, mask, to_view<Exec>(indices, sequences, queries, slots), options);

  const auto q = generated<Exec, bfloat16>(Normal{1}, sequences, queries, 1, 8);
  const auto kv = generated<Exec, bfloat16>(Normal{2}, sequences, keys, 1, 8);
  const auto attend = [&](const auto& stored_mask) {
    const auto output = allocate<Exec, float>(sequences, queries, 1, 8);
    masked_attention(ctx, q, kv, kv, intersect(CausalMask{}, stored_mask), output);
    ctx.check();
    return to_vector(output);
  };
  const MaterializedMask tensor(to_view<Exec>(is_selected, sequences, queries, keys), options.start_pos);
  CHECK((attend(mask) == attend(tensor)));
  CHECK(to_vector(status) == faults);
}

TEST_CASE("an index mask rejects bad arguments by name", "[masked]") {
  using Exec = Kokkos::DefaultExecutionSpace;
  Context<Exec> ctx;
  const auto indices = filled<Exec>(0, 2, 3, 4);
  const auto mask = make_index_mask(ctx, indices, 5);
  const auto tensor_map = make_tile_map(ctx, MaterializedMask(filled<Exec>(0.0F, 2, 3, 5)));
  CHECK_THAT(get_error_message([&] { make_index_mask(ctx, indices, -1); }), ContainsSubstring("key_count is -1"));
  CHECK_THAT(get_error_message([&] { update_index_mask(ctx, tensor_map, indices); }),
             ContainsSubstring("expected one of make_index_mask"));
  CHECK_THAT(get_error_message([&] { update_index_mask(ctx, mask, filled<Exec>(0, 2, 4, 4)); }),
             ContainsSubstring("indices has shape [2, 4, 4]"));
  CHECK_THAT(get_error_message([&] { update_index_mask(ctx, mask, indices, {.start_pos = filled<Exec>(0, 2)}); }),
             ContainsSubstring("start_pos is present"));
}

}  // namespace winnow::test
