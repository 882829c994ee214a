#include "masks.hpp"

#include <winnow/attention.hpp>
#include <winnow/index_mask.hpp>
#include <winnow/tile_map.hpp>

#include <nanobind/stl/string_view.h>

#include <vector>

namespace winnow::python {
namespace {

template <class Exec>
using MemoryOf = typename Exec::memory_space;

AnyMask of_positions(const PositionMask& mask) {
  return AnyMask::made_by([=](const auto& /*ctx*/) { return mask; });
}

AnyMask of_lengths(const Input& lengths) {
  return AnyMask::made_by([=]<class Exec>(const Context<Exec>& /*ctx*/) {
    const IndexTensor<Exec, 1> checked = Argument{"lengths", lengths};
    return PaddingMask<MemoryOf<Exec>>(checked);
  });
}

struct MaskArrays {
  Input tensor;
  OptionalInput start_pos;

  template <class Exec>
  MaterializedMask<MemoryOf<Exec>> operator()(const Context<Exec>& /*ctx*/) const {
    using Made = MaterializedMask<MemoryOf<Exec>>;
    const typename Made::StartPositions starts = Argument{"start_pos", start_pos};
    const auto of_rank = [&]<int Rank>(std::integral_constant<int, Rank> /*rank*/) {
      const typename Made::template Values<Rank> values = Argument{"mask_tensor", tensor};
      return Made(values, starts);
    };
    const int rank = tensor.get_rank("mask_tensor");
    if (rank == 2) return of_rank(std::integral_constant<int, 2>{});
    if (rank == 3) return of_rank(std::integral_constant<int, 3>{});
    if (rank == 4) return of_rank(std::integral_constant<int, 4>{});
    throw_type_error(fmt::format("mask_tensor has rank {}, expected 2, 3 or 4", rank));
  }
};

struct AnyMaterializedMask : AnyMask {
  MaskArrays arrays;

  AnyMaterializedMask(const Input& tensor, const OptionalInput& start_pos)
      : AnyMask(made_by(MaskArrays{tensor, start_pos})), arrays{tensor, start_pos} {}
};

/// The addresses, element types, shapes and strides of a mask's arrays.
std::vector<std::int64_t> get_layout(const MaskArrays& arrays) {
  std::vector<std::int64_t> layout;
  const auto add_array = [&](const char* name, const Input& array) {
    const nb::dlpack::dltensor tensor = array.export_tensor(name);
    const auto address = reinterpret_cast<std::uintptr_t>(tensor.data) + tensor.byte_offset;
    layout.insert(layout.end(),
                  {static_cast<std::int64_t>(address), tensor.dtype.code, tensor.dtype.bits, tensor.ndim});
    layout.insert(layout.end(), tensor.shape, tensor.shape + tensor.ndim);
    layout.insert(layout.end(), tensor.strides, tensor.strides + tensor.ndim);
  };
  add_array("mask_tensor", arrays.tensor);
  if (arrays.start_pos) add_array("start_pos", *arrays.start_pos);
  return layout;
}

/// Returns `*map`, if it is in the memory of `Exec`.
template <class Exec, class Memory>
const TileMap<MemoryOf<Exec>>& get_map_on(const Context<Exec>& /*ctx*/, const TileMap<Memory>* map) {
  if constexpr (std::is_same_v<MemoryOf<Exec>, Memory>) {
    return *map;
  } else {
    throw_type_error("the tile map was made for another device");
  }
}

/// A tile map, which stores the addresses of its arrays, with references to those arrays.
template <class Memory>
struct CachedMap {
  MaskArrays arrays;
  std::vector<std::int64_t> layout;  // Of `arrays` when the map was made.
  std::shared_ptr<const TileMap<Memory>> map;

  template <class Exec>
  const TileMap<MemoryOf<Exec>>& operator()(const Context<Exec>& ctx) const {
    const auto& checked = get_map_on(ctx, map.get());
    if (get_layout(arrays) == layout) return checked;
    throw Error("winnow: the tile map's mask_tensor or start_pos was resized or reallocated; call make_tile_map again");
  }
};

struct AnyTileMap : AnyMask {
  std::function<void(AnyContext&)> update;
};

AnyTileMap call_make_tile_map(AnyContext& any, const AnyMaterializedMask& mask) {
  AnyTileMap result;
  any.visit([&]<class Exec>(Context<Exec>& ctx) {
    const CachedMap<MemoryOf<Exec>> cached{mask.arrays, get_layout(mask.arrays),
                                           share_on_device(any.get_device(), make_tile_map(ctx, mask.arrays(ctx)))};
    const auto update = [cached](AnyContext& later) {
      later.visit([&](auto& target) { update_tile_map(target, cached(target)); });
    };
    result = {AnyMask::made_by(cached), update};
  });
  return result;
}

struct AnyIndexMask : AnyMask {
  std::function<void(AnyContext&, const Input&, const OptionalInput&, const OptionalOutput&)> update;
};

AnyIndexMask call_make_index_mask(AnyContext& any, const Input& indices, std::int64_t key_count,
                                  const OptionalInput& start_pos, const OptionalOutput& status) {
  AnyIndexMask result;
  any.visit([&](auto& ctx) {
    const auto map = share_on_device(any.get_device(),
                                     make_index_mask(ctx, Argument{"indices", indices}, key_count,
                                                     {Argument{"start_pos", start_pos}, Argument{"status", status}}));
    const auto update = [map](AnyContext& later, const Input& new_indices, const OptionalInput& new_start_pos,
                              const OptionalOutput& new_status) {
      later.visit([&](auto& target) {
        update_index_mask(target, get_map_on(target, map.get()), Argument{"indices", new_indices},
                          {Argument{"start_pos", new_start_pos}, Argument{"status", new_status}});
      });
    };
    result = {AnyMask::made_by([map](const auto& target) { return get_map_on(target, map.get()); }), update};
  });
  return result;
}

void call_masked_attention(AnyContext& any, const Input& q, const Input& k, const Input& v, const AnyMask& mask,
                           const Output& output, const OptionalInput& cu_q, const OptionalInput& cu_k,
                           std::optional<float> scale, const OptionalInput& key_lengths, const OptionalInput& attn_sink,
                           const OptionalOutput& lse, int num_partitions, Path path, Flag enable_pdl,
                           const OptionalOutput& status) {
  if (cu_q.has_value() != cu_k.has_value()) throw nb::type_error("winnow: ragged input needs both cu_q and cu_k");
  any.visit([&]<class Exec>(Context<Exec>& ctx) {
    const auto attend = [&](const auto&... offsets) {
      masked_attention(ctx, Argument{"q", q}, Argument{"k", k}, Argument{"v", v}, offsets..., mask.on(ctx),
                       Argument{"output", output},
                       MaskedAttentionOptions<Exec, 4 - sizeof...(offsets)>{
                           scale, Argument{"key_lengths", key_lengths}, Argument{"attn_sink", attn_sink},
                           Argument{"lse", lse}, num_partitions, path, enable_pdl, Argument{"status", status}});
    };
    cu_q ? attend(RaggedOffsets<Exec>{Argument{"cu_q", cu_q}, Argument{"cu_k", cu_k}}) : attend();
  });
}

}  // namespace

void bind_masks(nb::module_& m) {
  const nb::class_<AnyMask> mask(m, "Mask", "Made by the functions that are named after the C++ masks.");
  nb::class_<AnyMaterializedMask, AnyMask>(m, "MaterializedMask")
      .def(nb::init<Input, OptionalInput>(), "mask_tensor"_a, "start_pos"_a = nb::none());
  m.def("NullMask", [] { return of_positions(mask_named(NullMask::name())); });
  m.def("CausalMask", [] { return of_positions(mask_named(CausalMask::name())); });
  m.def(
      "SlidingWindowMask", [](int size) { return of_positions(mask_named(SlidingWindowMask::name(), size)); },
      "window"_a);
  m.def("ChunkedMask", [](int size) { return of_positions(mask_named(ChunkedMask::name(), size)); }, "chunk"_a);
  m.def("PaddingMask", of_lengths, "lengths"_a);
  m.def(
      "mask_named", [](std::string_view name, int size) { return of_positions(mask_named(name, size)); }, "name"_a,
      "size"_a = 0);
  m.def("intersect", [](const AnyMask& a, const AnyMask& b) {
    return AnyMask::made_by([=](const auto& ctx) { return intersect(a.on(ctx), b.on(ctx)); });
  });
  m.def("unite", [](const AnyMask& a, const AnyMask& b) {
    return AnyMask::made_by([=](const auto& ctx) { return unite(a.on(ctx), b.on(ctx)); });
  });
  const nb::class_<AnyTileMap, AnyMask> tile_map(m, "TileMap", "Made by make_tile_map.");
  m.def("make_tile_map", call_make_tile_map, "ctx"_a, "mask"_a);
  m.def("update_tile_map", [](AnyContext& ctx, const AnyTileMap& map) { map.update(ctx); }, "ctx"_a, "map"_a);
  const nb::class_<AnyIndexMask, AnyMask> index_mask(m, "IndexMask", "Made by make_index_mask.");
  m.def("make_index_mask", call_make_index_mask, "ctx"_a, "indices"_a, "key_count"_a, nb::kw_only(),
        "start_pos"_a = nb::none(), "status"_a = nb::none());
  m.def(
      "update_index_mask",
      [](AnyContext& ctx, const AnyIndexMask& target, const Input& indices, const OptionalInput& start_pos,
         const OptionalOutput& status) { target.update(ctx, indices, start_pos, status); },
      "ctx"_a, "mask"_a, "indices"_a, nb::kw_only(), "start_pos"_a = nb::none(), "status"_a = nb::none());
  m.def("masked_attention", call_masked_attention, "ctx"_a, "q"_a, "k"_a, "v"_a, "mask"_a, "output"_a, nb::kw_only(),
        "cu_q"_a = nb::none(), "cu_k"_a = nb::none(), "scale"_a = nb::none(), "key_lengths"_a = nb::none(),
        "attn_sink"_a = nb::none(), "lse"_a = nb::none(), "num_partitions"_a = 0, "path"_a = Path::automatic,
        "enable_pdl"_a = true, "status"_a = nb::none());
}

}  // namespace winnow::python
