#include <winnow/configuration.hpp>

#include <fmt/core.h>

#include <ostream>

#include "core/backend.hpp"

namespace winnow {

const char* version() { return WINNOW_VERSION; }

template <class Exec>
void print_configuration(const Context<Exec>& ctx, std::ostream& out) {
  const auto line = [&](const char* name, const auto& value) { out << fmt::format("  {:<24}{}\n", name, value); };
  const detail::Device device = detail::Backend<Exec>::describe(ctx.exec());
  const auto yes_or_no = [](bool condition) { return condition ? "yes" : "no"; };

  out << fmt::format("Winnow {} on Kokkos {}.{}.{}\n", version(), KOKKOS_VERSION / 10000, KOKKOS_VERSION / 100 % 100,
                     KOKKOS_VERSION % 100);
#define WINNOW_ADD_NAME(names, Space) names += std::string(Space::name()) + ' ';  // NOLINT(bugprone-macro-parentheses)
  std::string back_ends;
  WINNOW_ON_EACH_SPACE(WINNOW_ADD_NAME, back_ends)
  back_ends.pop_back();
  line("Back ends", back_ends);
  line("This context",
       fmt::format("{}, {} {}", Exec::name(), device.sm_count, device.is_gpu ? "multiprocessors" : "threads"));
  line("Clusters", yes_or_no(device.portable_cluster > 1));
  line("Dependent launch", yes_or_no(device.dependent_launch));

  out << "Paths\n";
  for (const char* op : {"sparse_mla_attention", "mla_decode", "masked_attention", "index_scores", "select_tokens"}) {
    line(op, name(device.runs_sm90 ? Path::hopper : Path::portable));
  }
  line("region_attention", device.is_gpu ? "portable, on tensor cores" : "portable");
  line("Every other op", name(Path::portable));
}

WINNOW_INSTANTIATE(print_configuration)

}  // namespace winnow
