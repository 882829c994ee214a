// The Philox stream, and the state that a call advances.
#pragma once

#include <winnow/random.hpp>

#include "core/call.hpp"
#include "primitives/atomics.hpp"

namespace winnow::detail {

/// Returns word `offset` of a subsequence of Philox4x32-10 (Salmon et al., 2011).
WINNOW_INLINE std::uint32_t get_philox_word(std::uint64_t seed, std::uint64_t subsequence, std::uint64_t offset) {
  const auto low = [](std::uint64_t value) { return static_cast<std::uint32_t>(value); };
  const auto high = [](std::uint64_t value) { return static_cast<std::uint32_t>(value >> 32); };
  std::uint32_t words[4] = {low(offset / 4), high(offset / 4), low(subsequence), high(subsequence)};
  WINNOW_UNROLL
  for (std::uint32_t round = 0; round < 10; ++round) {
    const std::uint64_t first = std::uint64_t{0xD2511F53} * words[0];
    const std::uint64_t second = std::uint64_t{0xCD9E8D57} * words[2];
    words[0] = high(second) ^ words[1] ^ (low(seed) + round * 0x9E3779B9);
    words[1] = low(second);
    words[2] = high(first) ^ words[3] ^ (high(seed) + round * 0xBB67AE85);
    words[3] = low(first);
  }
  const bool odd = offset % 2 != 0;
  return offset % 4 < 2 ? (odd ? words[1] : words[0]) : (odd ? words[3] : words[2]);
}

/// The kernels' view of a `RandomSource`.
struct RandomStream {
  static constexpr std::uint64_t offsets_per_row = 32;

  Philox state;
  Strided<std::uint64_t, 1> generator;  // Seed, then offset.
  std::uint32_t* rows_done = nullptr;
  Strided<const std::uint64_t, 1> row_seeds;
  Strided<std::uint64_t, 1> row_offsets;

  [[nodiscard]] WINNOW_INLINE std::uint32_t get_word(int row, int batch) const {
    Philox from = state;
    if (generator) from = {generator(0), generator(1) + offsets_per_row * batch};
    if (row_seeds) from = {row_seeds(row), row_offsets(row)};
    return get_philox_word(from.seed, row_seeds ? 0 : row, from.offset);
  }

  /// Advances the state. One thread calls it for each row, after the last `get_word`.
  WINNOW_INLINE void finish_row(int row, int batch, bool has_token) const {
    if (row_seeds && has_token) Kokkos::atomic_add(&row_offsets(row), std::uint64_t{1});
    // Every row reads the generator, so only the last to finish may advance it.
    if (generator && is_last_arrival(rows_done, batch)) Kokkos::atomic_add(&generator(1), offsets_per_row * batch);
  }
};

template <class Exec>
RandomStream validate_random(const Call<Exec>& call, const RandomSource<Exec>& random, std::int64_t batch) {
  using Kind = typename RandomSource<Exec>::Kind;
  RandomStream stream;
  stream.rows_done = call.resources().state()->counters;
  if (random.kind == Kind::context) stream.generator = {call.resources().state()->generator, {1}};
  if (random.kind == Kind::place) stream.state = random.place;
  if (random.kind == Kind::generator) {
    call.shape("the generator's state", random.state, {2});
    stream.generator = strided<std::uint64_t>(random.state);
  } else if (random.kind == Kind::rows) {
    call.shape("random.seeds", random.seeds, {batch});
    call.shape("random.offsets", random.state, {batch});
    stream.row_seeds = strided<const std::uint64_t>(random.seeds);
    stream.row_offsets = strided<std::uint64_t>(random.state);
  }
  return stream;
}

}  // namespace winnow::detail
