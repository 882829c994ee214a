#include "frequency.hpp"

#include <winnow/frequency_data.hpp>

#include <nanobind/stl/vector.h>

namespace winnow::python {
namespace {

void call_update(AnyContext& any, const Output& data, const Input& offsets, const Input& tokens,
                 const OptionalInput& accepted, int block_size, Flag enable_pdl, const OptionalOutput& status) {
  any.visit([&]<class Exec>(Context<Exec>& ctx) {
    const UpdateOptions<Exec> options{block_size, enable_pdl, Argument{"status", status}};
    const Argument entries{"data", data};
    const Argument bounds{"offsets", offsets};
    const Argument argument{"tokens", tokens};
    if (!accepted) return update_frequency_data(ctx, entries, bounds, argument, options);
    update_frequency_data(ctx, entries, bounds, argument, Argument{"accepted", accepted}, options);
  });
}

void call_apply_penalties(AnyContext& any, const Output& logits, const AnyPenalties& penalties, Flag enable_pdl,
                          const OptionalOutput& status) {
  any.visit([&](auto& ctx) {
    apply_penalties(ctx, Argument{"logits", logits}, penalties.on(ctx), {enable_pdl, Argument{"status", status}});
  });
}

}  // namespace

void bind_frequency(nb::module_& m) {
  nb::class_<AnyTable>(m, "FrequencyTable").def(nb::init<Output, Input>(), "data"_a, "offsets"_a);
  nb::class_<AnyPenalties>(m, "Penalties")
      .def(nb::init<std::optional<AnyTable>, std::optional<AnyTable>, AnyReal, AnyReal, AnyReal>(),
           "table"_a = nb::none(), "repetition_table"_a = nb::none(), nb::kw_only(), "repetition"_a = 1.0,
           "frequency"_a = 0.0, "presence"_a = 0.0);

  nb::class_<HostFrequencyData>(m, "HostFrequencyData", "A table as lists: token, count, token, ... and offsets.")
      .def(nb::init<std::vector<std::int32_t>, std::vector<std::uint32_t>>(), "data"_a, "offsets"_a)
      .def_ro("data", &HostFrequencyData::data)
      .def_ro("offsets", &HostFrequencyData::offsets);
  m.def("make_frequency_data", make_frequency_data, "histories"_a, "spare"_a);
  m.def("regrow", regrow, "table"_a, "spare"_a);
  m.def("copy_sequence", copy_sequence, "table"_a, "source"_a, "target"_a);
  m.def(
      "reset_sequence",
      [](HostFrequencyData& table, std::int64_t sequence, const std::vector<std::int32_t>& history) {
        reset_sequence(table, sequence, history);
      },
      "table"_a, "sequence"_a, "history"_a = nb::tuple());

  m.def("update_frequency_data", call_update, "ctx"_a, "data"_a, "offsets"_a, "tokens"_a, "accepted"_a = nb::none(),
        nb::kw_only(), "block_size"_a = 0, "enable_pdl"_a = true, "status"_a = nb::none());
  m.def("apply_penalties", call_apply_penalties, "ctx"_a, "logits"_a, "penalties"_a, nb::kw_only(),
        "enable_pdl"_a = true, "status"_a = nb::none());
}

}  // namespace winnow::python
