// What the files of the Python module share. Each binds one topic's ops.
#pragma once

#include "context.hpp"
#include "scalars.hpp"
#include "tensors.hpp"

namespace winnow::python {

using namespace nb::literals;

void bind_context(nb::module_& m);
void bind_cache(nb::module_& m);
void bind_masks(nb::module_& m);
void bind_mla(nb::module_& m);
void bind_prefill(nb::module_& m);
void bind_selection(nb::module_& m);
void bind_compressed(nb::module_& m);
void bind_frequency(nb::module_& m);
void bind_sampling(nb::module_& m);

}  // namespace winnow::python
