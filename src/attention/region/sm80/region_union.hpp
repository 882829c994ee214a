// The union of the regions of a group of adjacent rows, from a bitmap for each row. Warp w reads row w.
#pragma once

#include "attention/region/sm80/shared.hpp"
#include "primitives/atomics.hpp"
#include "primitives/collectives.hpp"

namespace winnow::detail::region_sm80 {

static_assert(group_rows == warps);

/// An element of a union is a region above a mask of the rows that selected it.
inline constexpr int max_union_regions = 2048;

/// Enough for 196608 regions: 1.5 million tokens with regions of 8.
using RegionBitmaps = std::uint32_t[group_rows][6144];

/// A team collective. Fills `elements` with the rows' regions other than their own, and returns the count. Returns 0 if
/// the union is not profitable, if the rows are of several sequences, or if an entry is a fault or is repeated.
template <class Team>
WINNOW_DEVICE int find_region_union(const Team& team, const RegionSource& source, const QueryRow& query,
                                    RegionBitmaps& bitmaps, std::uint32_t* elements, std::uint32_t* warp_counts) {
  const int first_row = query.row - team.warp();
  const int row = first_row + team.lane() % group_rows;
  const int word_count = (team.warp_reduce(source.positions(row), Max{}) >> source.region_shift) / 32 + 1;
  constexpr int max_words = std::extent_v<RegionBitmaps, 1>;
  if (team.any(query.fault != Fault::none || source.owners(row) != query.sequence || word_count > max_words)) return 0;

  std::uint32_t* bitmap = bitmaps[team.warp()];
  for (int word = team.lane(); word < word_count; word += Team::warp_size) bitmap[word] = 0;
  team.warp_barrier();
  bool has_failed = false;
  for_each_loaded<8, Team::warp_size>(
      1 + team.lane(), static_cast<int>(query.key_count >> source.region_shift),
      [&](int entry) { return source.load_region(query.row, query.group, entry << source.region_shift); },
      [&](int /*entry*/, std::int64_t region) {
        has_failed |= !source.can_select(query, region, source.layout.region_size) ||
                      team_test_and_set(bitmap, static_cast<std::uint32_t>(region));
      });
  if (team.any(has_failed)) return 0;

  const int thread_words = ceil_div(word_count, Team::size);
  const int first_word = team.rank() * thread_words;
  const int end_word = min(first_word + thread_words, word_count);
  const auto get_selected = [&](int word) {
    return bitmaps[0][word] | bitmaps[1][word] | bitmaps[2][word] | bitmaps[3][word];
  };
  std::uint32_t thread_count = 0;
  for (int word = first_word; word < end_word; ++word) thread_count += count_bits(get_selected(word));
  const auto [before, total] = scan_team(team, thread_count, warp_counts);
  const auto size = static_cast<int>(total);
  std::uint32_t index = before + thread_count;
  // A union's stages are less evenly divided among the rows, which a small overlap does not repay.
  if (size > max_union_regions || size > 3 * source.columns) return 0;

  for (int word = first_word; word < end_word; ++word) {
    for (std::uint32_t bits = get_selected(word); bits != 0;) {
      const int bit = find_highest_bit(bits);
      bits ^= 1U << bit;
      std::uint32_t element = (32 * word + bit) << group_rows;
      WINNOW_UNROLL
      for (int i = 0; i < group_rows; ++i) element |= (bitmaps[i][word] >> bit & 1) << i;
      elements[--index] = element;
    }
  }
  return size;
}

}  // namespace winnow::detail::region_sm80
