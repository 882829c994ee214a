// Sparse MLA on sm80 and later, for widths 512 + 64: split-KV FlashAttention with split-K scores. A team takes 32 heads
// of one split of a token, in tiles of 32 keys. Its 8 warps divide the latent columns, so a row is read and upcast
// once, and never passes through shared memory.
#include "launch/launch.hpp"

#include "attention/mla/sm80/columns.hpp"
#include "attention/mla/sm80/softmax.hpp"

namespace winnow::detail {
namespace mla_sm80 {

__device__ const uint4 zero_row[row_bytes(CacheFormat::bf16) / 16] = {};

template <CacheFormat Format>
struct Kernel {
  static constexpr int threads = team_threads;

  Attention attention;
  Divisor head_blocks;

  template <class Team>
  WINNOW_DEVICE void operator()(const Team& team) const {
    auto& shared = *reinterpret_cast<Shared*>(team.scratch());
    const KeySource& keys = attention.keys;
    // Teams that read the same rows are adjacent, for L2 locality.
    const int first_head = head_blocks.remainder(team.league_rank()) * block_heads;
    const int split = head_blocks.quotient(team.league_rank()) % keys.split_count;
    const int token = head_blocks.quotient(team.league_rank()) / keys.split_count;
    const int heads = attention.heads - first_head;
    const float cache_scale = keys.cache.layout.cache_scale;

    Columns<Format> columns(shared, team.warp(), team.lane());
    TeamSoftmax<Team, Format == CacheFormat::fp8_scaled> softmax(team, shared, cache_scale * attention.scale * log2_e);
    columns.load_queries([&](int head) { return attention.q.at(token, first_head + min(head, heads - 1)); });
    const SlotRange range = keys.get_slots(team, token, split);
    resolve_slots(team, shared, range, 0);
    softmax.clear(shared.weights[1]);
    team.barrier();

    int buffer = 0;
    bool has_remainders = false;
    auto next = columns.load(shared.get_tile(0));
    for (int tile = 1; tile < prefetch_distance; ++tile) prefetch_rows(team, shared.get_tile(tile));
    for (int tile = 0; tile < ceil_div(range.count, tile_keys); ++tile) {
      if (tile % resolved_tiles == 1) {
        team.barrier();
        resolve_slots(team, shared, range, tile / resolved_tiles + 1);
        team.barrier();
      }
      const std::uint32_t valid = shared.get_tile(tile).valid;
      if (first_head == 0) prefetch_rows(team, shared.get_tile(tile + prefetch_distance));
      columns.upcast_tile(next);
      next = columns.load(shared.get_tile(tile + 1));
      if (valid == 0) continue;
      columns.compute_scores();
      team.barrier();
      // The previous tile's P V keeps the tensor cores busy during this tile's softmax.
      const TileWeights& previous = shared.weights[buffer ^= 1];
      if (has_remainders) columns.accumulate(previous.remainders);
      columns.accumulate(previous.rounded);
      columns.transpose();
      const auto result = softmax.compute_weights(valid, shared.weights[buffer ^ 1]);
      has_remainders = result.has_remainders;
      if (team.any(result.needs_rescale)) columns.rescale();
    }
    if (has_remainders) columns.accumulate(shared.weights[buffer ^ 1].remainders);
    columns.accumulate(shared.weights[buffer ^ 1].rounded);

    const AttentionOutput& output = attention.output;
    team.barrier();
    WINNOW_UNROLL
    for (int i = 0; i < 2; ++i) {
      const SoftmaxState state = softmax.get_state(i);
      const int head = softmax.get_head(i);
      if (!softmax.is_leader() || head >= heads) continue;
      shared.head_factors[head] = cache_scale * state.get_inverse_sum(output.get_sink(first_head + head));
      output.store_lse(state, split, token, first_head + head);
    }
    team.barrier();
    columns.rescale();
    columns.for_each_vector([&]<int N>(int head, int column, const Floats<N>& values) {
      output.values.store(values, head < heads ? N : 0, split, token, first_head + head, column);
    });
  }

 private:
  static constexpr int prefetch_distance = 3;

  /// Each warp finds the rows of one tile.
  template <class Team>
  WINNOW_DEVICE void resolve_slots(const Team& team, Shared& shared, const SlotRange& range, unsigned batch) const {
    const KeySource& keys = attention.keys;
    const unsigned slot = batch * team_threads + team.rank();
    const std::uint8_t* row = keys.find_row(range, keys.get_index(range, slot));
    if (!keys.dense && slot + team_threads < static_cast<unsigned>(range.count)) {
      prefetch(keys.indices.at(keys.get_list(range), range.begin + slot + team_threads));
    }
    TileRows& tile = shared.get_tile(slot / tile_keys);
    tile.rows[team.lane() % 8][team.lane() / 8] =
        row != nullptr ? row : reinterpret_cast<const std::uint8_t*>(zero_row);
    tile.valid = team.ballot(row != nullptr);
  }

  /// A warp prefetches every eighth cache line of each row.
  template <class Team>
  WINNOW_DEVICE static void prefetch_rows(const Team& team, const TileRows& tile) {
    constexpr int last_byte = row_bytes(Format) - 1;
    const std::uint8_t* row = tile.rows[team.lane() / n_blocks][team.lane() % n_blocks];
    WINNOW_UNROLL
    for (int first = 0; first <= last_byte; first += 128 * warps) {
      const int offset = first + 128 * team.warp();
      if (tile.valid != 0 && offset < last_byte + 128) prefetch(row + min(offset, last_byte));
    }
  }
};

}  // namespace mla_sm80

template <class Exec>
void launch_sm80_attention(const Call<Exec>& call, const Attention& attention) {
  const int head_blocks = ceil_div(attention.heads, portable_block_heads);
  const Grid grid{std::int64_t{attention.tokens} * attention.keys.split_count * head_blocks, sizeof(mla_sm80::Shared)};
  with_format(attention.keys.cache.layout.format, [&](auto format) {
    launch(call, "winnow::sparse_mla_attention::tensor_cores", grid,
           mla_sm80::Kernel<format()>{attention, Divisor(max(head_blocks, 1))});
  });
}

WINNOW_INSTANTIATE_SIMT(launch_sm80_attention)

}  // namespace winnow::detail
