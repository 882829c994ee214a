// Where a sampler's random numbers come from. The stream is Philox4x32-10, laid out as cuRAND's.
#pragma once

#include <winnow/context.hpp>
#include <winnow/tensor.hpp>

#include <Kokkos_Core.hpp>

#include <cstdint>

namespace winnow {

/// A state of the stream, by value: equal calls draw equal numbers, and so does each replay of a captured graph.
struct Philox {
  std::uint64_t seed = 0;
  std::uint64_t offset = 0;
};

/// A seed and an offset on the device. Each call, and each replay, first advances the offset by 32 * batch.
/// Copies share their state, which only one context at a time may use.
template <class Exec = Kokkos::DefaultExecutionSpace>
class Generator {
 public:
  using State = Kokkos::View<std::uint64_t*, typename Exec::memory_space>;

  /// The state is on the context's device, or without a context on Kokkos's default one.
  explicit Generator(std::uint64_t seed, std::uint64_t offset = 0) : Generator(Exec{}, Philox{seed, offset}) {}
  Generator(const Context<Exec>& ctx, std::uint64_t seed, std::uint64_t offset = 0)
      : Generator(ctx.exec(), Philox{seed, offset}) {}

  /// Both wait for all queued work.
  [[nodiscard]] Philox get() const;
  void set(Philox state);

  /// The seed, then the offset.
  [[nodiscard]] const State& state() const { return state_; }

 private:
  Generator(const Exec& exec, Philox initial);

  State state_;
};

/// A stream for each row, so that a request's tokens do not depend on its index in the batch.
template <class Exec = Kokkos::DefaultExecutionSpace>
struct RowStreams {
  Tensor<Exec, 1, const std::uint64_t, const std::int64_t> seeds;  ///< [B]
  Tensor<Exec, 1, std::uint64_t, std::int64_t> offsets;            ///< [B]. A row that draws advances by 1.
};

/// Any of the three sources, or by default the context's own generator.
template <class MemorySpace>
struct BasicRandomSource {
  /// A generator's state in the caller's memory: the seed, then the offset.
  using State = BasicTensor<MemorySpace, 1, std::uint64_t, std::int64_t>;
  enum class Kind { context, place, generator, rows };

  BasicRandomSource() = default;
  explicit BasicRandomSource(const State& generator) : kind(Kind::generator), state(generator) {}
  // NOLINTBEGIN(google-explicit-constructor): callers name the source itself.
  BasicRandomSource(Philox philox) : kind(Kind::place), place(philox) {}
  template <class Exec>
  BasicRandomSource(const Generator<Exec>& generator) : kind(Kind::generator), state(generator.state()) {}
  template <class Exec>
  BasicRandomSource(const RowStreams<Exec>& streams) : kind(Kind::rows), state(streams.offsets), seeds(streams.seeds) {}
  // NOLINTEND(google-explicit-constructor)

  Kind kind = Kind::context;
  Philox place;
  State state;  ///< Or each row's offset.
  BasicTensor<MemorySpace, 1, const std::uint64_t, const std::int64_t> seeds;
};

template <class Exec>
using RandomSource = BasicRandomSource<typename Exec::memory_space>;

}  // namespace winnow
