// The kernels that choose the expanded route, and prepare what all its heads share. Whatever that route cannot compute
// selects the absorbed one, which also reports the faults.
#pragma once

#include "attention/mla/expanded/plan.hpp"
#include "primitives/atomics.hpp"
#include "primitives/collectives.hpp"

namespace winnow::detail {

struct ExpansionParams {
  KeySource keys;
  ExpansionPlan plan;
  ExpansionBuffers buffers;
  RouteFlags* flags;

  /// Returns 0 if the planning kernel has declined. Unlike the flags, it does not change afterwards.
  [[nodiscard]] WINNOW_INLINE int get_key_count() const {
    return static_cast<int>(buffers.key_offsets[keys.batch.sequences]);
  }
};

/// One warp evaluates the cost model, and concatenates the keys of the sequences that have new tokens.
struct RouteKernel : ExpansionParams {
  static constexpr int threads = 32;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    const Batch& batch = keys.batch;
    const int max_length = min(plan.max_length, keys.position_limit);
    bool is_supported = true;
    int key_count = 0;
    int longest = 0;
    float saving = 0;
    for (int start = 0; start < batch.sequences && is_supported; start += Team::warp_size) {
      const int sequence = start + team.lane();
      int length = 0;
      if (sequence < batch.sequences) {
        const int first = batch.offsets(sequence);
        const int last = batch.offsets(sequence + 1);
        const int cached = batch.lengths(sequence);
        is_supported = !batch.is_disordered(sequence, first, last);
        if (is_supported && last > first) {
          is_supported = cached >= 0 && cached <= max_length - (last - first);
          length = is_supported ? cached + last - first : 0;
          saving += plan.costs.estimate_saving(cached, last - first);
        }
      }
      const int end = key_count + warp_inclusive_sum(team, length);
      if (sequence < batch.sequences) buffers.key_offsets[sequence + 1] = end;
      key_count = team.shuffle(end, Team::warp_size - 1);
      longest = max(longest, length);
      is_supported = team.ballot(!is_supported) == 0 && key_count <= plan.key_capacity;
    }
    saving = team.warp_reduce(saving, Sum{}) - plan.costs.estimate_overhead(team.warp_reduce(longest, Max{}));
    const bool is_expanded = is_supported && saving > 0;
    team.barrier();
    for_each_strided(team, batch.sequences + 1, [&](int i) {
      buffers.query_offsets[i] = is_expanded ? batch.offsets(i) : 0;
      if (i == 0 || !is_expanded) buffers.key_offsets[i] = 0;
    });
    if (team.rank() == 0) *flags = {is_expanded ? 1U : 0U, {is_expanded ? 0U : 1U, 0}};
  }
};

/// Converts the sequences' cache rows to bfloat16, in logical order. A warp takes one row at a time.
struct RowGatherKernel : ExpansionParams {
  static constexpr int threads = 256;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    constexpr int group_count = ceil_div(specialized_latent + specialized_rotary, scale_group_width);
    constexpr int n = lane_vector_size<Team>;
    const RowLayout layout{keys.cache.layout.format, specialized_latent, specialized_rotary, 1};
    const int key_count = get_key_count();
    for (int key = team.league_rank() * Team::warps + team.warp(); key < key_count;
         key += team.league_size() * Team::warps) {
      const int sequence = find_partition_point(
          keys.batch.sequences, [&](int i) { return static_cast<int>(buffers.key_offsets[i + 1]) > key; });
      const std::uint8_t* row = keys.cache.find_row(sequence, key - static_cast<int>(buffers.key_offsets[sequence]));
      if (row == nullptr) return flags->select_absorbed();
      WINNOW_UNROLL
      for (int i = 0; i < group_count; ++i) {
        const QuantizationGroup group = layout.get_group(i);
        store_pack<true>(buffers.rows.at(key, group.column + team.lane() * n),
                         to_pack<bfloat16>(decode_group(team, layout, group, row)), group.width - team.lane() * n);
      }
    }
  }
};

/// Sets the bits of each token's valid keys. A warp collects one token's in scratch.
struct KeyBitsKernel : ExpansionParams {
  static constexpr int threads = 256;
  static constexpr int vector_size = 4;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    if (get_key_count() == 0) return;
    auto* words = reinterpret_cast<std::uint32_t*>(team.scratch()) + team.warp() * buffers.key_bits.row_words;
    for (int token = team.league_rank() * Team::warps + team.warp(); token < keys.batch.rows;
         token += team.league_size() * Team::warps) {
      const SlotRange range = keys.select_slots(team, token, [](int count) { return Interval{0, count}; });
      const int word_count = KeyBits::count_words(range.sequence_length);
      for (int i = team.lane(); i < word_count; i += Team::warp_size) words[i] = 0;
      team.warp_barrier();
      std::uint32_t lost_keys = set_bits(team, range, words);
      team.warp_barrier();
      for (int i = team.lane(); i < word_count; i += Team::warp_size) {
        buffers.key_bits.words[token * buffers.key_bits.row_words + i] = words[i];
        lost_keys -= count_bits(words[i]);
      }
      // A repeated index or one past the sequence has no bit of its own.
      if (warp_all_reduce(team, lost_keys, Sum{}) != 0) return flags->select_absorbed();
    }
  }

 private:
  /// Returns the number of this lane's indices that are valid or are faults.
  template <class Team>
  WINNOW_INLINE std::uint32_t set_bits(const Team& team, const SlotRange& range, std::uint32_t* words) const {
    std::uint32_t count = 0;
    const auto get_slot_count = [&](int vector) { return range.count - vector * vector_size; };
    for_each_loaded<4, Team::warp_size>(
        team.lane(), ceil_div(range.count, vector_size),
        [&](int vector) {
          return load_pack<std::int32_t, vector_size>(keys.indices.at(keys.get_list(range), vector * vector_size),
                                                      get_slot_count(vector));
        },
        [&](int vector, const Pack<std::int32_t, vector_size>& indices) {
          WINNOW_UNROLL
          for (int i = 0; i < vector_size; ++i) {
            const int index = i < get_slot_count(vector) ? static_cast<int>(indices.words[i]) : -1;
            const bool is_valid = index >= 0 && index < range.unmasked_end;
            if (is_valid) team_test_and_set(words, KeyBits::get_bit_index(index));
            count += is_valid || index >= range.sequence_length ? 1 : 0;
          }
        });
    return count;
  }
};

}  // namespace winnow::detail
