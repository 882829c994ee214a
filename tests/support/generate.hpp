// Random data made where it is used, from a hash of each element's index. For perf/ and examples/.
#pragma once

#include <Kokkos_Core.hpp>
#include <cmath>
#include <cstdint>

#include "support/views.hpp"

namespace winnow::test {

/// The `index`-th output of the SplitMix64 generator.
KOKKOS_INLINE_FUNCTION std::uint64_t random_word(std::uint64_t seed, std::uint64_t index) {
  std::uint64_t word = seed * 0xD1342543DE82EF95U + (index + 1) * 0x9E3779B97F4A7C15U;
  word = (word ^ (word >> 30)) * 0xBF58476D1CE4E5B9U;
  word = (word ^ (word >> 27)) * 0x94D049BB133111EBU;
  return word ^ (word >> 31);
}

struct Normal {
  std::uint64_t seed;
  float deviation = 1;
  float limit = 1e30F;  ///< Values are clamped to within this of the mean.
  float mean = 0;

  KOKKOS_INLINE_FUNCTION float operator()(std::uint64_t index) const {
    const std::uint64_t word = random_word(seed, index);
    const float radius = sqrtf(-2 * logf(static_cast<float>((word >> 40) + 1) * 0x1p-24F));
    const float angle = static_cast<float>(word & 0xFFFFFF) * 0x1p-24F * 6.2831853F;
    return mean + fminf(fmaxf(deviation * radius * cosf(angle), -limit), limit);
  }
};

/// Element `index` of a random order of 0..count-1, so that the first few are a sample without repeats.
KOKKOS_INLINE_FUNCTION std::int32_t shuffled(std::uint64_t seed, std::uint32_t index, std::uint32_t count) {
  int bits = 1;
  while ((std::uint64_t{1} << bits) < count) ++bits;
  // Each round permutes the numbers of `bits` bits; those past `count` go round again.
  do {
    for (int round = 0; round < 4; ++round) {
      const std::uint64_t key = random_word(seed, round);
      index = static_cast<std::uint32_t>((index * (key | 1) + (key >> 32)) & ((std::uint64_t{1} << bits) - 1));
      index ^= index >> ((bits + 1) / 2);
    }
  } while (index >= count);
  return static_cast<std::int32_t>(index);
}

template <class T, class Source>
struct Generate {
  T* data;
  Source source;
  KOKKOS_FUNCTION void operator()(std::int64_t i) const { data[i] = T(source(i)); }
};

/// A View whose element number i, in memory order, is `T(source(i))`.
template <class Space, class T, class Source, class... Extents>
auto generated(const Source& source, Extents... extents) {
  auto view = allocate<Space, T>(extents...);
  Kokkos::parallel_for("generate", Kokkos::RangePolicy<Space, Kokkos::IndexType<std::int64_t>>(0, view.size()),
                       Generate<T, Source>{view.data(), source});
  return view;
}

}  // namespace winnow::test
