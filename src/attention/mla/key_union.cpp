// The union of the keys of each group of tokens (token_groups.hpp), in the order of their first occurrence.
// Thread mapping: a team takes a group, and inserts one token's keys at a time into a hash table in scratch, with
// double hashing. An entry holds a mask above an index, and is 0 if empty. A compare-and-swap in shared memory takes
// two cycles per lane, so look-ups and insertions are separate phases, and a new key claims its entry in a bitmap.
#include <bit>

#include "attention/mla/attention.hpp"
#include "launch/launch.hpp"
#include "primitives/async_copy.hpp"
#include "primitives/atomics.hpp"
#include "primitives/collectives.hpp"

namespace winnow::detail {

struct KeyUnionKernel {
  static constexpr int threads = 256;
  static constexpr int teams_per_sm = 4;
  static constexpr int thread_slots = 8;
  static constexpr std::uint32_t fibonacci_multiplier = 0x9E3779B1;
  static constexpr std::uint32_t index_mask = (1U << union_index_bits) - 1;

  Attention attention;
  TokenGroups groups;
  int table_bits;

  /// With those of the bitmap, which follow the entries.
  [[nodiscard]] WINNOW_INLINE int get_table_words() const { return (1 << table_bits) + (1 << table_bits) / 32; }

  struct Scratch {
    std::byte* collectives;
    std::uint32_t* prefix_sums;
    std::uint32_t* table;
    std::uint32_t* is_claimed;  // A bit per entry.
    std::uint16_t* entries;     // Of the table, by slot of the union.

    WINNOW_INLINE Scratch(Arena& arena, const KeyUnionKernel& kernel)
        : collectives(arena.allocate<std::byte>(collective_scratch_bytes)),
          prefix_sums(arena.allocate<std::uint32_t>(threads)),
          table(arena.allocate<std::uint32_t>(kernel.get_table_words())),
          is_claimed(table == nullptr ? nullptr : table + (1 << kernel.table_bits)),
          entries(arena.allocate<std::uint16_t>(kernel.groups.capacity)) {}
  };

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    if (attention.predicate.is_disabled(team)) return;
    const int group = team.league_rank();
    Arena arena(team.scratch());
    const Scratch scratch(arena, *this);
    Collectives collectives(team, scratch.collectives);
    Union found;
    const int size = may_overlap(collectives, scratch) && collect_union(collectives, scratch, found) ? found.size : 0;
    team.barrier();
    const PageTable& pages = attention.keys.cache.table;
    bool is_unmapped = false;
    WINNOW_UNROLL_BY(4)
    for (int slot = team.rank(); slot < round_up(size, slot_granule); slot += Team::size) {
      const std::uint32_t word = scratch.table[scratch.entries[min(slot, size - 1)]];
      auto index = static_cast<int>(word & index_mask);
      if (attention.keys.batch) {
        const int page = pages.get_entry(found.sequence, index);
        is_unmapped |= !pages.is_mapped(page);
        index = pages.is_mapped(page) ? page * pages.page_size.value() + pages.get_slot(index) : -1;
      }
      groups.indices[group * groups.capacity + slot] = index;
      groups.get_masks(group)[TokenGroups::get_mask_offset(slot)] = slot < size ? word >> union_index_bits : 0;
    }
    const int length = team.any(is_unmapped) ? 0 : size;
    for_each_strided(team, group == 0 ? groups.block_heads : 0,
                     [&](int head) { groups.sinks[head] = attention.output.get_sink(head % attention.heads); });
    if (team.rank() > 0) return;
    groups.lengths[group] = length;
    groups.set_pending(group, length == 0);
  }

 private:
  struct Union {
    int size = 0;
    int key_count = 0;  // Of all its tokens.
    int sequence = -1;
  };

  template <class Team>
  WINNOW_INLINE void clear_table(const Team& team, const Scratch& scratch) const {
    for_each_strided(team, get_table_words() / 4,
                     [&](int i) { store_pack<true>(scratch.table + 4 * i, Pack<float, 4>{}); });
    team.barrier();
  }

  /// Returns the slots of the group's token `i`.
  template <class Team>
  [[nodiscard]] WINNOW_INLINE SlotRange get_slots(const Team& team, int i) const {
    const int token = min(team.league_rank() * groups.group_tokens + i, attention.tokens - 1);
    return attention.keys.select_slots(team, token, [](int count) { return Interval{0, count}; });
  }

  /// Estimates whether the union is profitable, at a fraction of its cost: the table serves as a Bloom filter of the
  /// first token's keys, in which a sample of the second's is looked up.
  template <class Team>
  WINNOW_INLINE bool may_overlap(Collectives<Team>& collectives, const Scratch& scratch) const {
    constexpr int sample_count = 256;
    const Team& team = collectives.team;
    const auto get_bit = [&](std::uint32_t index) { return index * fibonacci_multiplier >> (27 - table_bits); };
    const SlotRange first = get_slots(team, 0);
    const SlotRange second = get_slots(team, 1);
    const int sample_stride = ceil_div(second.count, sample_count);
    clear_table(team, scratch);
    for_each_loaded<thread_slots, Team::size>(
        team.rank(), min(first.count, groups.capacity), [&](int slot) { return attention.keys.get_index(first, slot); },
        [&](int /*slot*/, int index) {
          if (index >= 0) team_test_and_set(scratch.table, get_bit(index));
        });
    team.barrier();
    std::uint32_t counts = 0;  // Of valid samples in the high half, and of new ones in the low half.
    for_each_strided(team, sample_count, [&](int sample) {
      const int index = attention.keys.get_index(second, static_cast<unsigned>(sample) * sample_stride);
      if (index >= 0) counts += 0x10001 - (scratch.table[get_bit(index) / 32] >> get_bit(index) % 32 & 1);
    });
    counts = collectives.reduce(counts, Sum{});
    const auto valid = static_cast<float>(counts >> 16);
    const float union_size = valid + static_cast<float>((groups.group_tokens - 1) * (counts & 0xFFFF));
    constexpr float margin = 0.1F;
    return union_size <= (groups.max_union_fraction + margin) * static_cast<float>(groups.group_tokens) * valid;
  }

  /// Returns false if the union is not profitable, if the tokens are of several sequences, if an index is a fault, or
  /// if a token repeats a key, which must count twice. The kernel for single tokens deals with all of those.
  template <class Team>
  WINNOW_INLINE bool collect_union(Collectives<Team>& collectives, const Scratch& scratch, Union& found) const {
    const Team& team = collectives.team;
    const KeySource& keys = attention.keys;
    const int first_token = team.league_rank() * groups.group_tokens;
    const int token_count = min(groups.group_tokens, attention.tokens - first_token);
    const int token_bits = attention.heads / heads_per_mask_bit;
    clear_table(team, scratch);
    for (int i = 0; i < token_count; ++i) {
      if (Team::is_simt && i + 1 < token_count && keys.has_token_lists() && 16 * team.rank() < keys.slots) {
        prefetch(keys.indices.at(keys.first_token + first_token + i + 1, 16 * team.rank()));
      }
      const SlotRange range = get_slots(team, i);
      if (range.count > 0 && found.sequence < 0) found.sequence = range.sequence;
      if (range.count > 0 && found.sequence != range.sequence) return false;
      const std::uint32_t mask = ((1U << token_bits) - 1) << (union_index_bits + i * token_bits);
      for (unsigned first = 0; first < static_cast<unsigned>(range.count); first += thread_slots * Team::size) {
        if (!insert_slots(collectives, scratch, range, first, mask, found)) return false;
      }
    }
    return static_cast<float>(found.size) <= groups.max_union_fraction * static_cast<float>(found.key_count);
  }

  /// Inserts `thread_slots` keys per thread, and appends the new ones to the union. Returns false if that fails.
  template <class Team>
  WINNOW_INLINE bool insert_slots(Collectives<Team>& collectives, const Scratch& scratch, const SlotRange& range,
                                  unsigned first_slot, std::uint32_t mask, Union& found) const {
    const Team& team = collectives.team;
    const KeySource& keys = attention.keys;
    const int cache_rows = keys.cache.table.page_count * keys.cache.table.page_size.value();
    const int index_limit = keys.batch ? min(range.sequence_length, 1 << union_index_bits) : cache_rows;
    const unsigned unmasked_end = keys.batch ? clamp(range.unmasked_end, 0, index_limit) : index_limit;
    int indices[thread_slots];
    WINNOW_UNROLL
    for (int i = 0; i < thread_slots; ++i)
      indices[i] = keys.get_index(range, first_slot + i * Team::size + team.rank());

    int entries[thread_slots];
    std::uint32_t valid_bits = 0;
    std::uint32_t new_bits = 0;
    bool has_failed = false;
    WINNOW_UNROLL
    for (int i = 0; i < thread_slots; ++i) {
      has_failed |= indices[i] >= index_limit;
      if (static_cast<unsigned>(indices[i]) >= unmasked_end) continue;
      const Lookup lookup = find_entry(scratch.table, indices[i]);
      entries[i] = lookup.entry;
      valid_bits |= 1U << i;
      new_bits |= lookup.is_empty ? 1U << i : 0;
    }
    // One scan counts the valid keys in the high half, and the new ones in the low half.
    const std::uint32_t counts = count_bits(valid_bits) << 16 | count_bits(new_bits);
    collectives.template scan<Team::size>(Team::size, scratch.prefix_sums, [&](int /*rank*/) { return counts; });

    std::uint32_t contended_bits = 0;
    WINNOW_UNROLL
    for (int i = 0; i < thread_slots; ++i) {
      if ((new_bits >> i & 1) != 0) {
        for (; team_test_and_set(scratch.is_claimed, entries[i]); entries[i] = get_next_entry(entries[i], indices[i])) {
          contended_bits |= 1U << i;
        }
        scratch.table[entries[i]] = mask | indices[i];
      } else if ((valid_bits >> i & 1) != 0) {
        has_failed |= (team_fetch_or(scratch.table[entries[i]], mask) & mask) != 0;
      }
    }
    team.barrier();
    int slot = found.size + static_cast<int>((scratch.prefix_sums[team.rank()] - counts) & 0xFFFF);
    found.size += static_cast<int>(scratch.prefix_sums[Team::size - 1] & 0xFFFF);
    found.key_count += static_cast<int>(scratch.prefix_sums[Team::size - 1] >> 16);
    if (found.size > groups.capacity) return false;
    WINNOW_UNROLL
    for (int i = 0; i < thread_slots; ++i) {
      if ((new_bits >> i & 1) != 0) scratch.entries[slot++] = static_cast<std::uint16_t>(entries[i]);
      // A repeated new key contends with itself, and takes two entries.
      if ((contended_bits >> i & 1) != 0) has_failed |= find_entry(scratch.table, indices[i]).entry != entries[i];
    }
    return !team.any(has_failed);
  }

  struct Lookup {
    int entry;
    bool is_empty;
  };

  /// Returns the entry of `index`, or the first empty one of its probe sequence.
  [[nodiscard]] WINNOW_INLINE Lookup find_entry(const std::uint32_t* table, std::uint32_t index) const {
    for (auto entry = static_cast<int>(index * fibonacci_multiplier >> (32 - table_bits));;
         entry = get_next_entry(entry, index)) {
      const std::uint32_t word = table[entry];
      if (word == 0 || (word & index_mask) == index) return {entry, word == 0};
    }
  }

  [[nodiscard]] WINNOW_INLINE int get_next_entry(int entry, std::uint32_t index) const {
    return static_cast<int>((entry + (index * fibonacci_multiplier >> 7 | 1)) & ((1U << table_bits) - 1));
  }
};

template <class Exec>
void launch_key_unions(const Call<Exec>& call, const Attention& attention, const TokenGroups& groups) {
  // The table also takes the keys that overflow a union.
  const unsigned max_keys =
      groups.capacity + KeyUnionKernel::thread_slots * (is_simt<Exec> ? KeyUnionKernel::threads : 1);
  const KeyUnionKernel kernel{attention, groups, static_cast<int>(std::bit_width(max_keys + max_keys / 16))};
  launch(call, "winnow::sparse_mla_attention::key_unions",
         {ceil_div(attention.tokens, groups.group_tokens), get_layout_bytes<KeyUnionKernel::Scratch>(kernel)}, kernel);
}

WINNOW_INSTANTIATE(launch_key_unions)

}  // namespace winnow::detail
