#include "cache.hpp"

namespace winnow::python {
namespace {

void call_advance(AnyContext& any, const AnyBatch& batch, Flag enable_pdl, const OptionalOutput& status) {
  any.visit([&](auto& ctx) { advance(ctx, batch.on(ctx, Access::write), {Argument{"status", status}, enable_pdl}); });
}

void call_append_rows(AnyContext& any, const Input& rows, const AnyBatch& batch, const AnyCache& cache, Flag enable_pdl,
                      const OptionalOutput& status) {
  any.visit([&](auto& ctx) {
    append(ctx, Argument{"rows", rows}, batch.on(ctx), cache.on(ctx, Access::write),
           {Argument{"status", status}, enable_pdl});
  });
}

void call_read(AnyContext& any, const AnyCache& cache, const AnyBatch& batch, const Output& rows, Flag enable_pdl,
               const OptionalOutput& status) {
  any.visit([&](auto& ctx) {
    read(ctx, cache.on(ctx), batch.on(ctx), Argument{"rows", rows}, {Argument{"status", status}, enable_pdl});
  });
}

}  // namespace

void bind_cache(nb::module_& m) {
  nb::enum_<CacheFormat>(m, "CacheFormat")
      .value("fp8", CacheFormat::fp8)
      .value("fp8_scaled", CacheFormat::fp8_scaled)
      .value("bf16", CacheFormat::bf16)
      .value("fp8_ue8m0", CacheFormat::fp8_ue8m0)
      .value("mxfp8", CacheFormat::mxfp8)
      .value("nvfp4", CacheFormat::nvfp4);

  nb::class_<AnyBatch>(m, "RaggedBatch")
      .def(nb::init<Input, Input, std::int64_t>(), "input_row_offsets"_a, "cache_lengths"_a,
           "max_context_length"_a = 0);

  const PagedCache<> defaults{};
  nb::class_<AnyCache>(m, "PagedCache")
      .def(nb::init<Input, OptionalInput, CacheFormat, int, float, int, int, OptionalInput>(), "storage"_a,
           "page_table"_a = nb::none(), nb::kw_only(), "format"_a = defaults.format, "layer"_a = defaults.layer,
           "scale"_a = defaults.scale, "latent_width"_a = defaults.latent_width,
           "rotary_width"_a = defaults.rotary_width, "scales"_a = nb::none());

  m.def("row_bytes", row_bytes, "format"_a, "latent_width"_a = defaults.latent_width,
        "rotary_width"_a = defaults.rotary_width);
  m.def("get_row_scale_bytes", get_row_scale_bytes, "format"_a, "latent_width"_a, "rotary_width"_a);
  m.def("advance", call_advance, "ctx"_a, "batch"_a, nb::kw_only(), "enable_pdl"_a = true, "status"_a = nb::none());
  m.def("append", call_append_rows, "ctx"_a, "rows"_a, "batch"_a, "cache"_a, nb::kw_only(), "enable_pdl"_a = true,
        "status"_a = nb::none());
  m.def("read", call_read, "ctx"_a, "cache"_a, "batch"_a, "rows"_a, nb::kw_only(), "enable_pdl"_a = true,
        "status"_a = nb::none());
}

}  // namespace winnow::python
