#include <Kokkos_Core.hpp>

#include "core/backend.hpp"
#include "support/catch.hpp"

int main(int argc, char** argv) {
  const Kokkos::ScopeGuard kokkos(argc, argv);
  // Few SMs, so that small cases reach the plans for a full device too.
  winnow::detail::device_override = [](winnow::detail::Device& device) {
    device = {.sm_count = 16, .max_scratch_bytes = std::size_t{227} << 10, .portable_cluster = 8, .is_gpu = true};
    for (int size = 1; size <= device.portable_cluster; ++size) device.resident_clusters.at(size) = 16 / size;
  };
  return winnow::test::run_catch_session(argc, argv);
}
