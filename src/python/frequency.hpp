// Python's FrequencyTable and Penalties. They become the library's types for one call.
#pragma once

#include <winnow/frequency.hpp>

#include "module.hpp"

namespace winnow::python {

struct AnyTable {
  Output data;
  Input offsets;
};

struct AnyPenalties {
  std::optional<AnyTable> table;
  std::optional<AnyTable> repetition_table;
  AnyReal repetition = 1.0;
  AnyReal frequency = 0.0;
  AnyReal presence = 0.0;

  template <class Exec>
  Penalties<Exec> on(const Context<Exec>& ctx) const {
    const auto convert = [](const std::optional<AnyTable>& argument) -> FrequencyTable<Exec> {
      if (!argument) return {};
      return {Argument{"data", argument->data}, Argument{"offsets", argument->offsets}};
    };
    return {convert(table), convert(repetition_table), make_per_row<float>(ctx, "repetition", repetition),
            make_per_row<float>(ctx, "frequency", frequency), make_per_row<float>(ctx, "presence", presence)};
  }
};

}  // namespace winnow::python
