#include <winnow/device_guard.hpp>
#include <winnow/random.hpp>

#include "core/backend.hpp"

namespace winnow {
namespace {
using HostState = Kokkos::View<std::uint64_t*, Kokkos::HostSpace, Kokkos::MemoryUnmanaged>;
}

template <class Exec>
Generator<Exec>::Generator(const Exec& exec, Philox initial) {
  const detail::DeviceGuard guard(exec);
  state_ = State(Kokkos::view_alloc(exec, Kokkos::WithoutInitializing, "winnow::generator"), 2);
  set(initial);
}

template <class Exec>
Philox Generator<Exec>::get() const {
  const detail::DeviceGuard guard(Exec{});
  std::uint64_t words[2] = {};
  Kokkos::deep_copy(HostState(words, 2), state_);
  return {words[0], words[1]};
}

template <class Exec>
void Generator<Exec>::set(Philox state) {
  const detail::DeviceGuard guard(Exec{});
  std::uint64_t words[2] = {state.seed, state.offset};
  Kokkos::deep_copy(state_, HostState(words, 2));
}

WINNOW_INSTANTIATE_CLASS(Generator)

}  // namespace winnow
