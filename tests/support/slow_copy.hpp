// A primary kernel that exposes a dependent launch which reads its input too early.
#pragma once

#include "support/views.hpp"

namespace winnow::test {

/// On Hopper it lets its dependent start at once, and writes its output a millisecond later.
struct SlowCopy {
  const char* from;
  char* to;

  KOKKOS_FUNCTION void operator()(int i) const {
#if __CUDA_ARCH__ >= 900
    cudaTriggerProgrammaticLaunchCompletion();
    for (const auto start = clock64(); clock64() - start < 2'000'000;) __nanosleep(1000);
#endif
    to[i] = from[i];
  }
};

/// Fills `input` with 0xFF until a slow kernel restores it. The result keeps that kernel's source alive.
template <class Exec, class View>
Array<Exec, char> rewrite_slowly(const Exec& exec, const View& input) {
  const auto bytes = bytes_of(input);
  auto source = allocate<Exec, char>(bytes.size());
  Kokkos::deep_copy(bytes_of(source), bytes);
  Kokkos::deep_copy(bytes, static_cast<char>(0xFF));
  Kokkos::parallel_for(Kokkos::RangePolicy<Exec>(exec, 0, bytes.size()), SlowCopy{source.data(), bytes.data()});
  return source;
}

}  // namespace winnow::test
