// tile_map/KIND_qQ_kK maps two sequences' causal mask. `update` reads a [2, 1, Q, K] bfloat16 tensor into its map
// again. `tensor` makes that map, and `functor` the causal functor's.
#include <winnow/tile_map.hpp>

#include "bench.hpp"
#include "support/generate.hpp"
#include "window_entries.hpp"

namespace winnow::perf {
namespace {

constexpr int batch = 2;
using Map = TileMap<Exec::memory_space>;

struct Causal {
  int queries;
  int keys;

  [[nodiscard]] double tensor_bytes() const { return 2.0 * batch * queries * keys; }

  [[nodiscard]] test::Array<Exec, bfloat16, 4> tensor(Bench& bench) const {
    return bench.variant.apply_alignment(
        test::generated<Exec, bfloat16>(WindowEntries{queries, keys, keys}, batch, 1, queries, keys));
  }

  /// Returns the bytes of the map's table.
  [[nodiscard]] double check(const Map& map) const {
    const int columns = map.stored().tile_columns();
    const auto first_row =
        test::to_vector(test::Array<Exec, std::uint32_t>(const_cast<std::uint32_t*>(map.stored().tiles), columns));
    for (int column = 0; column < columns; ++column) {
      const bool is_masked = column * map_tile > keys - queries + std::min(map_tile, queries) - 1;
      expect((static_cast<TileMaskStatus>(first_row[column] % 4) == TileMaskStatus::full) == is_masked,
             "a tile's status");
    }
    return 4.0 * batch * map.stored().tile_rows() * columns;
  }
};

Measurement time_updating(Bench& bench, const Causal& mask) {
  const int sets = bench.get_input_set_count(mask.tensor_bytes());
  std::vector<test::Array<Exec, bfloat16, 4>> tensors;
  std::vector<Map> maps;
  for (int set = 0; set < sets; ++set) {
    tensors.push_back(mask.tensor(bench));
    maps.push_back(make_tile_map(bench.ctx, MaterializedMask(tensors[set])));
    auto* table = const_cast<std::uint32_t*>(maps[set].stored().tiles);
    Kokkos::deep_copy(bench.ctx.exec(), test::Array<Exec, std::uint32_t>(table, maps[set].bytes() / sizeof(*table)), 0);
  }
  const double us = bench.time(sets, [&](int set) { update_tile_map(bench.ctx, maps[set]); });
  return {us, mask.tensor_bytes() + mask.check(maps.back())};
}

Measurement time_allocating_call(Bench& bench, const Causal& mask, bool uses_tensor) {
  const auto tensor = uses_tensor ? mask.tensor(bench) : test::Array<Exec, bfloat16, 4>();
  const auto make = [&] {
    auto map = uses_tensor ? make_tile_map(bench.ctx, MaterializedMask(tensor))
                           : make_tile_map(bench.ctx, CausalMask{}, MaskShape<>{batch, 1, mask.queries, mask.keys});
    bench.ctx.check();
    return map;
  };
  const Map map = make();  // While it lives, CUDA's allocator keeps the block that the timed maps come from.
  return {bench.time_allocating_call(make), (uses_tensor ? mask.tensor_bytes() : 0) + mask.check(map)};
}

const Family mapping(R"(tile_map/(update|tensor|functor)_q([1-9]\d*)_k([1-9]\d*))",
                     {"tile_map/update_q4096_k4096", "tile_map/tensor_q4096_k4096", "tile_map/functor_q4096_k4096"},
                     [](Bench& bench, const Fields& fields) {
                       const Causal mask{fields.get_number(2), fields.get_number(3)};
                       if (fields.groups[1] == "update") return time_updating(bench, mask);
                       return time_allocating_call(bench, mask, fields.groups[1] == "tensor");
                     });

}  // namespace
}  // namespace winnow::perf
