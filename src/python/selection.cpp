#include <winnow/selection.hpp>

#include "cache.hpp"

namespace winnow::python {
namespace {

struct AnySummaryCache {
  Input codes;
  Input block_table;

  template <class Exec>
  SummaryCache<Exec> on(const Context<Exec>& /*ctx*/, Access access = Access::read) const {
    return {Argument{"cache.codes", codes, access}, Argument{"cache.block_table", block_table}};
  }
};

struct AnyIndexQueries {
  Input codes;
  OptionalInput weights;
  OptionalInput block_scales;

  template <class Exec>
  IndexQueries<Exec> on(const Context<Exec>& /*ctx*/) const {
    return {Argument{"queries.codes", codes}, Argument{"queries.weights", weights},
            Argument{"queries.block_scales", block_scales}};
  }
};

struct AnyRegionQueries {
  Input codes;
  OptionalInput weights;

  template <class Exec>
  RegionQueries<Exec> on(const Context<Exec>& /*ctx*/) const {
    return {Argument{"queries.codes", codes}, Argument{"queries.weights", weights}};
  }
};

using AnyRegionKeyCache = std::variant<AnySummaryCache, AnyIndexCache>;

template <class Exec>
RegionKeyCache<Exec> make_key_cache(const Context<Exec>& ctx, const AnyRegionKeyCache& cache) {
  return std::visit([&](const auto& keys) { return RegionKeyCache<Exec>(keys.on(ctx)); }, cache);
}

void call_append(AnyContext& any, const Input& keys, const AnyBatch& batch, const AnyIndexCache& cache, Flag enable_pdl,
                 const OptionalOutput& status) {
  any.visit([&](auto& ctx) {
    append_index_keys(ctx, Argument{"keys", keys}, batch.on(ctx), cache.on(ctx, Access::write),
                      {enable_pdl, Argument{"status", status}});
  });
}

void call_quantize(AnyContext& any, const Input& q, const Output& codes, const Output& scales,
                   const OptionalInput& weights, Flag enable_pdl, Flag apply_hadamard,
                   const OptionalOutput& block_scales) {
  any.visit([&](auto& ctx) {
    quantize_index_queries(
        ctx, Argument{"q", q}, Argument{"codes", codes}, Argument{"scales", scales},
        {Argument{"weights", weights}, enable_pdl, apply_hadamard, Argument{"block_scales", block_scales}});
  });
}

void call_summarize(AnyContext& any, const Input& keys, const Input& gates, const AnyBatch& batch,
                    const AnySummaryCache& cache, const Output& tails, Flag enable_pdl, const OptionalOutput& status) {
  any.visit([&](auto& ctx) {
    summarize_regions(ctx, Argument{"keys", keys}, Argument{"gates", gates}, batch.on(ctx),
                      cache.on(ctx, Access::write), Argument{"tails", tails}, {enable_pdl, Argument{"status", status}});
  });
}

void call_top_k(AnyContext& any, const Input& scores, const Output& indices, const OptionalInput& lengths,
                const OptionalOutput& values, const OptionalOutput& counts, Flag enable_pdl,
                const OptionalOutput& status, Flag sort_by_value) {
  any.visit([&](auto& ctx) {
    top_k_indices(ctx, Argument{"scores", scores}, Argument{"indices", indices},
                  {Argument{"lengths", lengths}, Argument{"values", values}, Argument{"counts", counts}, enable_pdl,
                   Argument{"status", status}, sort_by_value});
  });
}

void call_index_scores(AnyContext& any, const AnyIndexQueries& queries, const AnyIndexCache& cache,
                       const AnyBatch& batch, const Output& scores, Path path, Flag enable_pdl,
                       const OptionalOutput& status, Flag pad_rows, int compression_ratio, IndexActivation activation) {
  any.visit([&](auto& ctx) {
    index_scores(ctx, queries.on(ctx), cache.on(ctx), batch.on(ctx), Argument{"scores", scores},
                 {path, enable_pdl, Argument{"status", status}, pad_rows, compression_ratio, activation});
  });
}

void call_region_scores(AnyContext& any, const AnyRegionQueries& queries, const AnyRegionKeyCache& cache,
                        const AnyBatch& batch, const Output& scores, Flag enable_pdl, const OptionalOutput& status,
                        Flag pad_rows, const RegionLayout& layout, RegionKeys keys, IndexActivation activation,
                        Path path) {
  any.visit([&](auto& ctx) {
    region_scores(ctx, queries.on(ctx), make_key_cache(ctx, cache), batch.on(ctx), Argument{"scores", scores},
                  {path, enable_pdl, Argument{"status", status}, pad_rows, 1, activation, layout, keys});
  });
}

void call_select_tokens(AnyContext& any, const AnyIndexQueries& queries, const AnyIndexCache& cache,
                        const AnyBatch& batch, const Output& indices, const OptionalOutput& counts,
                        const OptionalOutput& values, std::size_t max_workspace_bytes, Path path, Flag enable_pdl,
                        const OptionalOutput& status, int compression_ratio, IndexActivation activation,
                        int initial_count, int local_count, const OptionalInput& candidate_blocks,
                        const OptionalOutput& selected_blocks, int block_size) {
  any.visit([&](auto& ctx) {
    select_tokens(
        ctx, queries.on(ctx), cache.on(ctx), batch.on(ctx), Argument{"indices", indices},
        {Argument{"counts", counts}, Argument{"values", values}, max_workspace_bytes, path, enable_pdl,
         Argument{"status", status}, compression_ratio, activation, initial_count, local_count,
         Argument{"candidate_blocks", candidate_blocks}, Argument{"selected_blocks", selected_blocks}, block_size});
  });
}

void call_select_regions(AnyContext& any, const AnyRegionQueries& queries, const AnyRegionKeyCache& cache,
                         const AnyBatch& batch, const Output& regions, std::size_t max_workspace_bytes, Flag enable_pdl,
                         const OptionalOutput& status, const RegionLayout& layout, RegionKeys keys,
                         IndexActivation activation, int initial_count, int local_count, Path path) {
  any.visit([&](auto& ctx) {
    select_regions(ctx, queries.on(ctx), make_key_cache(ctx, cache), batch.on(ctx), Argument{"regions", regions},
                   {max_workspace_bytes, enable_pdl, Argument{"status", status}, layout, keys, activation,
                    initial_count, local_count, path});
  });
}

}  // namespace

void bind_selection(nb::module_& m) {
  nb::enum_<IndexActivation>(m, "IndexActivation")
      .value("relu", IndexActivation::relu)
      .value("identity", IndexActivation::identity);
  nb::enum_<RegionKeys>(m, "RegionKeys")
      .value("per_region", RegionKeys::per_region)
      .value("per_token", RegionKeys::per_token);
  nb::enum_<RegionBoundary>(m, "RegionBoundary")
      .value("own_region", RegionBoundary::own_region)
      .value("complete_regions", RegionBoundary::complete_regions);
  nb::class_<RegionLayout>(m, "RegionLayout")
      .def(nb::init<int, RegionBoundary>(), "region_size"_a = region_tokens, "boundary"_a = RegionBoundary::own_region)
      .def_ro("region_size", &RegionLayout::region_size)
      .def_ro("boundary", &RegionLayout::boundary);
  nb::class_<AnyIndexCache>(m, "IndexCache")
      .def(nb::init<Input, OptionalInput, Input, OptionalInput>(), "codes"_a, "scales"_a.none(), "page_table"_a,
           nb::kw_only(), "block_scales"_a = nb::none());
  nb::class_<AnySummaryCache>(m, "SummaryCache").def(nb::init<Input, Input>(), "codes"_a, "block_table"_a);
  nb::class_<AnyIndexQueries>(m, "IndexQueries")
      .def(nb::init<Input, OptionalInput, OptionalInput>(), "codes"_a, "weights"_a = nb::none(), nb::kw_only(),
           "block_scales"_a = nb::none());
  nb::class_<AnyRegionQueries>(m, "RegionQueries")
      .def(nb::init<Input, OptionalInput>(), "codes"_a, "weights"_a = nb::none());

  m.def("append_index_keys", call_append, "ctx"_a, "keys"_a, "batch"_a, "cache"_a, nb::kw_only(), "enable_pdl"_a = true,
        "status"_a = nb::none());
  m.def("quantize_index_queries", call_quantize, "ctx"_a, "q"_a, "codes"_a, "scales"_a, nb::kw_only(),
        "weights"_a = nb::none(), "enable_pdl"_a = true, "apply_hadamard"_a = false, "block_scales"_a = nb::none());
  m.def("summarize_regions", call_summarize, "ctx"_a, "keys"_a, "gates"_a, "batch"_a, "cache"_a, "tails"_a,
        nb::kw_only(), "enable_pdl"_a = true, "status"_a = nb::none());
  m.def("top_k_indices", call_top_k, "ctx"_a, "scores"_a, "indices"_a, nb::kw_only(), "lengths"_a = nb::none(),
        "values"_a = nb::none(), "counts"_a = nb::none(), "enable_pdl"_a = true, "status"_a = nb::none(),
        "sort_by_value"_a = false);
  m.def("index_scores", call_index_scores, "ctx"_a, "queries"_a, "cache"_a, "batch"_a, "scores"_a, nb::kw_only(),
        "path"_a = Path::automatic, "enable_pdl"_a = true, "status"_a = nb::none(), "pad_rows"_a = true,
        "compression_ratio"_a = 1, "activation"_a = IndexActivation::relu);
  m.def("region_scores", call_region_scores, "ctx"_a, "queries"_a, "cache"_a, "batch"_a, "scores"_a, nb::kw_only(),
        "enable_pdl"_a = true, "status"_a = nb::none(), "pad_rows"_a = true,
        "layout"_a.sig("RegionLayout()") = RegionLayout{}, "keys"_a = RegionKeys::per_region,
        "activation"_a = IndexActivation::relu, "path"_a = Path::automatic);
  for (const char* name : {"select_tokens", "select_compressed_rows"}) {
    m.def(name, call_select_tokens, "ctx"_a, "queries"_a, "cache"_a, "batch"_a, "indices"_a, nb::kw_only(),
          "counts"_a = nb::none(), "values"_a = nb::none(), "max_workspace_bytes"_a = default_selection_workspace,
          "path"_a = Path::automatic, "enable_pdl"_a = true, "status"_a = nb::none(), "compression_ratio"_a = 1,
          "activation"_a = IndexActivation::relu, "initial_count"_a = 0, "local_count"_a = 0,
          "candidate_blocks"_a = nb::none(), "selected_blocks"_a = nb::none(), "block_size"_a = 8);
  }
  m.def("select_regions", call_select_regions, "ctx"_a, "queries"_a, "cache"_a, "batch"_a, "regions"_a, nb::kw_only(),
        "max_workspace_bytes"_a = default_selection_workspace, "enable_pdl"_a = true, "status"_a = nb::none(),
        "layout"_a.sig("RegionLayout()") = RegionLayout{}, "keys"_a = RegionKeys::per_region,
        "activation"_a = IndexActivation::relu, "initial_count"_a = 0, "local_count"_a = 0, "path"_a = Path::automatic);
}

}  // namespace winnow::python
