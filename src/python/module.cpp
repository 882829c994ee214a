#include "module.hpp"

namespace winnow::python {
namespace {

/// Raises ImportError, in place of a later SIGILL, if the processor lacks the x86-64 level of the library's host code.
void check_processor() {
#ifdef WINNOW_X86_LEVEL
  if (!__builtin_cpu_supports(WINNOW_X86_LEVEL)) {
    throw nb::import_error("winnow was built for " WINNOW_X86_LEVEL
                           ", which this processor lacks; build it again with WINNOW_MARCH=native");
  }
#endif
}

void bind_enums(nb::module_& m) {
  nb::enum_<Path>(m, "Path")
      .value("automatic", Path::automatic)
      .value("portable", Path::portable)
      .value("hopper", Path::hopper);
  nb::enum_<Fault>(m, "Fault", nb::is_arithmetic())
      .value("none", Fault::none)
      .value("index_out_of_range", Fault::index_out_of_range)
      .value("unmapped_page", Fault::unmapped_page)
      .value("position_out_of_range", Fault::position_out_of_range)
      .value("bad_offsets", Fault::bad_offsets)
      .value("nothing_to_sample", Fault::nothing_to_sample)
      .value("bad_setting", Fault::bad_setting)
      .value("token_out_of_range", Fault::token_out_of_range)
      .value("frequency_row_full", Fault::frequency_row_full)
      .value("non_finite_input", Fault::non_finite_input)
      .value("duplicate_token", Fault::duplicate_token)
      .value("tail_overwritten", Fault::tail_overwritten);
}

}  // namespace
}  // namespace winnow::python

NB_MODULE(winnow, m) {
  using namespace winnow::python;
  check_processor();
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(release_kokkos));
  m.attr("__version__") = WINNOW_VERSION;
  m.doc() = "Kokkos kernels for sparse LLM inference, on any arrays that support DLPack.";
  const nb::exception<winnow::Error> error(m, "Error", PyExc_RuntimeError);
  bind_enums(m);
  bind_context(m);
  bind_cache(m);
  bind_masks(m);
  bind_mla(m);
  bind_selection(m);
  bind_prefill(m);
  bind_compressed(m);
  bind_frequency(m);
  bind_sampling(m);
}
