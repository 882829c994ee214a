#include <winnow/tensor.hpp>

#include "support/catch.hpp"

namespace winnow::test {
namespace {

using HostTensor = BasicTensor<Kokkos::HostSpace, 1, const int>;

TEST_CASE("a tensor and its copies share a managed View") {
  const Kokkos::View<int*, Kokkos::HostSpace> view("shared", 5);
  HostTensor last;
  {
    const HostTensor whole(view);
    const HostTensor part(Kokkos::subview(view, std::pair(1, 4)));
    last = part;
    CHECK(view.use_count() == 3);
  }
  CHECK(view.use_count() == 2);
  CHECK(last.data() == view.data() + 1);
  CHECK(last.extent(0) == 3);
  last = HostTensor(Kokkos::View<int*, Kokkos::HostSpace, Kokkos::MemoryUnmanaged>(view));
  CHECK(view.use_count() == 1);
}

}  // namespace
}  // namespace winnow::test
