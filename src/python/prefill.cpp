#include <winnow/prefill.hpp>

#include <nanobind/stl/vector.h>

#include "cache.hpp"
#include "cuda_call.hpp"

namespace winnow::python {
namespace {

using Ints = std::vector<std::int32_t>;
using AnyPositions = std::variant<Input, Ints>;

/// Whether `tensor` is a 0-d array that a kernel on `Exec` can read.
template <class Exec>
bool is_device_scalar(const nb::dlpack::dltensor& tensor) {
  const bool is_on_host = tensor.device.device_type == nb::device::cpu::value;
  return tensor.ndim == 0 && accepts_dtype(typename KvScale<Exec>::Single{}, tensor.dtype) &&
         is_on_host == std::is_same_v<typename Exec::memory_space, Kokkos::HostSpace>;
}

struct AnyKvCache {
  Input storage;
  Input block_table;
  std::optional<AnyReal> k_scale;
  std::optional<AnyReal> v_scale;

  template <class Exec>
  KvCache<Exec> on(const Context<Exec>& ctx, Access access = Access::read) const {
    const auto scale = [&](const char* name, const std::optional<AnyReal>& argument) -> std::optional<KvScale<Exec>> {
      if (!argument) return {};
      const auto* array = std::get_if<Input>(&*argument);
      if (array == nullptr || !is_device_scalar<Exec>(array->export_tensor(name))) {
        return KvScale<Exec>(make_per_row<float>(ctx, name, *argument));
      }
      const typename KvScale<Exec>::Single single = Argument{name, *array};
      return KvScale<Exec>(single);
    };
    return {Argument{"storage", storage, access}, Argument{"block_table", block_table}, scale("k_scale", k_scale),
            scale("v_scale", v_scale)};
  }
};

struct AnyQueryRows {
  Input owners;
  Input positions;
  OptionalInput region_counts;

  template <class Exec>
  QueryRows<Exec> on(const Context<Exec>& /*ctx*/) const {
    return {Argument{"owners", owners}, Argument{"positions", positions}, Argument{"region_counts", region_counts}};
  }
};

/// A chunk without its execution space. Its arrays keep the plan alive.
struct AnyChunk {
  using Offsets = nb::ndarray<nb::array_api, const std::int32_t>;

  int first_row;
  int rows;
  int total_tokens;
  int max_length;
  Offsets cu_q;
  Offsets cu_k;
  Offsets cu_q_device;
  Offsets cu_k_device;

  template <class Exec>
  static AnyChunk of(int device, const PrefillChunk<Exec>& chunk) {
    using Owner = std::shared_ptr<const void>;
    const nb::capsule owner(new Owner(share_on_device(device, chunk.plan)),
                            [](void* held) noexcept { delete static_cast<Owner*>(held); });
    const auto array = [&]<class View>(const View& view) {
      constexpr bool on_host = std::is_same_v<typename View::memory_space, Kokkos::HostSpace>;
      return Offsets(view.data(), {view.size()}, owner, {}, nb::dtype<std::int32_t>(),
                     on_host ? nb::device::cpu::value : nb::device::cuda::value, on_host ? 0 : device);
    };
    return {chunk.first_row,   chunk.rows,        chunk.total_tokens,       chunk.max_length,
            array(chunk.cu_q), array(chunk.cu_k), array(chunk.cu_q_device), array(chunk.cu_k_device)};
  }

  /// With the members that the gather reads.
  template <class Exec>
  PrefillChunk<Exec> on(const Context<Exec>& /*ctx*/) const {
    const IndexTensor<Exec, 1> prefix = Argument{"chunk.cu_k_device", Input(nb::ndarray<nb::ro>(cu_k_device))};
    PrefillChunk<Exec> chunk{first_row, rows, total_tokens};
    chunk.cu_k_device = decltype(chunk.cu_k_device)(static_cast<const std::int32_t*>(prefix.data()), prefix.extent(0));
    return chunk;
  }
};

HostPositions host_positions(const AnyPositions& positions) {
  if (const auto* list = std::get_if<Ints>(&positions)) return *list;
  const BasicIndexTensor<Kokkos::HostSpace, 1> array = Argument{"positions", std::get<Input>(positions)};
  return array;
}

Ints call_make_indptr(const AnyPositions& positions, int region_count, const RegionLayout& layout) {
  const auto kokkos = acquire_kokkos();
  const auto prefix = make_indptr(host_positions(positions), region_count, layout);
  return {prefix.data(), prefix.data() + prefix.size()};
}

std::vector<AnyChunk> call_make_chunks(AnyContext& any, const AnyPositions& positions, int topk, int chunk_rows,
                                       const RegionLayout& layout) {
  std::vector<AnyChunk> chunks;
  any.visit([&](auto& ctx) {
    const bool is_ordered = CudaCall::follow_last_framework();
    for (const auto& chunk : make_prefill_chunks(ctx, host_positions(positions), topk, {chunk_rows, layout})) {
      chunks.push_back(AnyChunk::of(any.get_device(), chunk));
    }
    if (!is_ordered) ctx.exec().fence();  // A framework may read the device offsets on a stream that is not known here.
  });
  return chunks;
}

void call_append_kv(AnyContext& any, const Input& keys, const Input& values, const AnyBatch& batch,
                    const AnyKvCache& cache, Flag enable_pdl, const OptionalOutput& status) {
  any.visit([&](auto& ctx) {
    append_kv(ctx, Argument{"keys", keys}, Argument{"values", values}, batch.on(ctx), cache.on(ctx, Access::write),
              {enable_pdl, Argument{"status", status}});
  });
}

template <class Exec>
TokenRows<Exec> token_rows(const char* name, const Output& array) {
  const Argument argument{name, array};
  if (array.get_rank(name) == 3) return argument.operator typename TokenRows<Exec>::Grouped();
  return argument.operator typename TokenRows<Exec>::Flat();
}

void call_gather(AnyContext& any, const AnyKvCache& cache, const AnyQueryRows& rows, const Input& regions,
                 const std::variant<AnyChunk, Input>& cu_kv, const Output& keys, const Output& values, int group,
                 Flag enable_pdl, const OptionalOutput& status, const RegionLayout& layout) {
  any.visit([&]<class Exec>(Context<Exec>& ctx) {
    const auto gather = [&](const auto& offsets) {
      gather_prefill_kv(ctx, cache.on(ctx), rows.on(ctx), Argument{"regions", regions}, offsets,
                        token_rows<Exec>("keys", keys), token_rows<Exec>("values", values),
                        {group, enable_pdl, Argument{"status", status}, layout});
    };
    if (const auto* chunk = std::get_if<AnyChunk>(&cu_kv)) return gather(chunk->on(ctx));
    const IndexTensor<Exec, 1> prefix = Argument{"cu_kv", std::get<Input>(cu_kv)};
    gather(prefix);
  });
}

void call_region_attention(AnyContext& any, const Input& q, const AnyKvCache& cache, const AnyQueryRows& rows,
                           const Input& regions, float scale, const Output& output, const OptionalOutput& lse,
                           int num_partitions, Flag enable_pdl, const OptionalOutput& status,
                           const RegionLayout& layout) {
  any.visit([&](auto& ctx) {
    region_attention(ctx, Argument{"q", q}, cache.on(ctx), rows.on(ctx), Argument{"regions", regions}, scale,
                     Argument{"output", output},
                     {Argument{"lse", lse}, num_partitions, enable_pdl, Argument{"status", status}, layout});
  });
}

void call_expand_regions(AnyContext& any, const Input& regions, const AnyBatch& batch, const RegionLayout& layout,
                         const Output& indices, const OptionalInput& region_counts, const OptionalOutput& counts,
                         Flag enable_pdl, const OptionalOutput& status) {
  any.visit([&](auto& ctx) {
    expand_regions(
        ctx, Argument{"regions", regions}, batch.on(ctx), layout, Argument{"indices", indices},
        {Argument{"region_counts", region_counts}, Argument{"counts", counts}, enable_pdl, Argument{"status", status}});
  });
}

}  // namespace

void bind_prefill(nb::module_& m) {
  nb::class_<AnyKvCache>(m, "KvCache")
      .def(nb::init<Input, Input, std::optional<AnyReal>, std::optional<AnyReal>>(), "storage"_a, "block_table"_a,
           "k_scale"_a = nb::none(), "v_scale"_a = nb::none());
  nb::class_<AnyQueryRows>(m, "QueryRows")
      .def(nb::init<Input, Input, OptionalInput>(), "owners"_a, "positions"_a, "region_counts"_a = nb::none());
  constexpr auto shared = nb::rv_policy::reference;
  nb::class_<AnyChunk>(m, "PrefillChunk",
                       "A range of query rows. Its offsets are read-only arrays that support DLPack.")
      .def_ro("first_row", &AnyChunk::first_row)
      .def_ro("rows", &AnyChunk::rows)
      .def_ro("total_tokens", &AnyChunk::total_tokens)
      .def_ro("max_length", &AnyChunk::max_length)
      .def_ro("cu_q", &AnyChunk::cu_q, shared)
      .def_ro("cu_k", &AnyChunk::cu_k, shared)
      .def_ro("cu_q_device", &AnyChunk::cu_q_device, shared)
      .def_ro("cu_k_device", &AnyChunk::cu_k_device, shared);

  const auto layout = "layout"_a.sig("RegionLayout()") = RegionLayout{};
  m.def("make_indptr", call_make_indptr, "positions"_a, "region_count"_a, layout);
  m.def("make_prefill_chunks", call_make_chunks, "ctx"_a, "positions"_a, "topk"_a, nb::kw_only(),
        "chunk_rows"_a = ChunkOptions{}.chunk_rows, layout);
  m.def("append_kv", call_append_kv, "ctx"_a, "keys"_a, "values"_a, "batch"_a, "cache"_a, nb::kw_only(),
        "enable_pdl"_a = true, "status"_a = nb::none());
  m.def("gather_prefill_kv", call_gather, "ctx"_a, "cache"_a, "rows"_a, "regions"_a, "cu_kv"_a, "keys"_a, "values"_a,
        nb::kw_only(), "group"_a = 0, "enable_pdl"_a = true, "status"_a = nb::none(), layout);
  m.def("region_attention", call_region_attention, "ctx"_a, "q"_a, "cache"_a, "rows"_a, "regions"_a, "scale"_a,
        "output"_a, nb::kw_only(), "lse"_a = nb::none(), "num_partitions"_a = 0, "enable_pdl"_a = true,
        "status"_a = nb::none(), layout);
  m.def("expand_regions", call_expand_regions, "ctx"_a, "regions"_a, "batch"_a, "layout"_a, "indices"_a, nb::kw_only(),
        "region_counts"_a = nb::none(), "counts"_a = nb::none(), "enable_pdl"_a = true, "status"_a = nb::none());
}

}  // namespace winnow::python
