// Loads the 16 queries of a head block into shared memory, as the A operand of Q K^T.
#pragma once

#include "attention/region/sm80/shared.hpp"

namespace winnow::detail::region_sm80 {

/// The threads that share a head where a team reads the queries and writes the output.
inline constexpr int head_threads = warps * 32 / region_block_heads;

template <class Shared, class Team>
class QueryStager {
 public:
  WINNOW_DEVICE QueryStager(const Team& team, const RegionAttention& attention, const RegionWork& work)
      : team_(team),
        is_half_(attention.q.is_float16),
        row_(reinterpret_cast<const bfloat16*>(
            attention.q.bytes.at(work.row, work.group, work.first_head + get_head()))),
        width_(work.first_head + get_head() < attention.heads ? attention.source.cache.width : 0) {}

  WINNOW_DEVICE void load() {
    WINNOW_UNROLL
    for (int i = 0; i < vector_count; ++i)
      vectors_[i] = load_pack<bfloat16, 8, true>(row_ + get_column(i), width_ - get_column(i));
  }

  /// The queries are ready after a barrier.
  WINNOW_DEVICE void store(Shared& shared) const {
    if constexpr (Shared::is_fp8) {
      store_as_halves(shared);
    } else {
      WINNOW_UNROLL
      for (int i = 0; i < vector_count; ++i)
        *reinterpret_cast<Vector*>(&shared.q[get_head()][get_column(i)]) = vectors_[i];
      if (get_column(0) == 0) shared.q_factors[get_head()] = 1;
    }
  }

 private:
  using Vector = Pack<bfloat16, 8>;  // Or the bits of float16.
  static constexpr int vector_count = Shared::width / 8 / head_threads;

  [[nodiscard]] WINNOW_DEVICE int get_head() const { return team_.rank() / head_threads; }
  [[nodiscard]] WINNOW_DEVICE int get_column(int vector) const {
    return (vector * head_threads + team_.rank() % head_threads) * 8;
  }

  /// A power of two scales each head's maximum to the top of float16's range, which keeps bfloat16 values exact.
  WINNOW_DEVICE void store_as_halves(Shared& shared) const {
    Floats<8> values[vector_count];
    float thread_max = 0;
    WINNOW_UNROLL
    for (int i = 0; i < vector_count; ++i) {
      values[i] = is_half_ ? to_floats(bit_cast<Pack<float16, 8>>(vectors_[i])) : to_floats(vectors_[i]);
      WINNOW_UNROLL
      for (const float value : values[i].values) thread_max = fmaxf(thread_max, fabsf(value));
    }
    const int shift = min(15 - get_exponent(team_.template warp_reduce<head_threads>(thread_max, Max{})), 126);
    if (get_column(0) == 0) shared.q_factors[get_head()] = power_of_two(-shift);

    // A lane's four FP8 values of a key are adjacent, and the MMA takes them as pairs 0 and 4, or 1 and 5, ...
    WINNOW_UNROLL
    for (int i = 0; i < vector_count; ++i) {
      auto* pairs =
          reinterpret_cast<std::uint32_t*>(&shared.q[get_head()][get_column(i) / 16 * 16]) + get_column(i) % 16 / 4;
      WINNOW_UNROLL
      for (int pair = 0; pair < 4; ++pair) {
        pairs[pair / 2 + pair % 2 * 4] = pack_pair<float16>(values[i][2 * pair] * power_of_two(shift),
                                                            values[i][2 * pair + 1] * power_of_two(shift));
      }
    }
  }

  const Team& team_;
  bool is_half_;
  const bfloat16* row_;
  int width_;
  Vector vectors_[vector_count];
};

/// Passes the queries of the blocks from `first_block` on through shared memory, one at a time, to their warps.
template <class Team, class Shared, class Warp, class GetWork>
WINNOW_DEVICE void distribute_queries(const Team& team, const RegionAttention& attention, Shared& shared, Warp& warp,
                                      float scale, int first_block, const GetWork& get_block_work) {
  WINNOW_UNROLL_BY(1)
  for (int block = first_block; block < attention.team_blocks; ++block) {
    QueryStager<Shared, Team> queries(team, attention, get_block_work(block));
    queries.load();
    team.barrier();
    queries.store(shared);
    team.barrier();
    if (team.ballot(attention.get_warp_block(team.warp()) == block) != 0) warp.load_queries(shared, scale);
  }
}

}  // namespace winnow::detail::region_sm80
