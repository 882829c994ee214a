#include "oracle/paging.hpp"

#include <algorithm>
#include <numeric>

namespace winnow::oracle {

Ints indices_in_use(const Keys& keys, int token, const std::optional<Place>& place) {
  if (keys.slots == 0) {
    Ints all(place ? place->sequence_length : 0);
    std::iota(all.begin(), all.end(), 0);
    return all;
  }
  const auto get_sequence = [&](std::size_t sequence_count) {
    return place ? place->sequence : static_cast<int>(token / (keys.indices.size() / keys.slots / sequence_count));
  };
  int length = keys.slots;
  if (!keys.token_lengths.empty()) length = keys.token_lengths[token];
  if (!keys.sequence_lengths.empty()) length = keys.sequence_lengths[get_sequence(keys.sequence_lengths.size())];
  const auto first =
      keys.sequence_indices.empty()
          ? keys.indices.begin() + token * keys.slots
          : keys.sequence_indices.begin() + get_sequence(keys.sequence_indices.size() / keys.slots) * keys.slots;
  return {first, first + std::clamp(length, 0, keys.slots)};
}

bool Batch::is_ordered() const { return offsets[0] == 0 && std::ranges::is_sorted(offsets) && offsets.back() <= rows; }

std::optional<Place> Batch::place(int token) const {
  if (!is_ordered()) return std::nullopt;
  for (int b = 0; b < sequences(); ++b) {
    const int cached = cache_lengths[b];
    const int fresh = offsets[b + 1] - offsets[b];
    if (cached < 0 || cached > std::numeric_limits<int>::max() - fresh) continue;
    if (token >= offsets[b] && token < offsets[b + 1]) return Place{b, cached + (token - offsets[b]), cached + fresh};
  }
  return std::nullopt;
}

int Cache::slot(int sequence, int position) const {
  if (position < 0 || position / page_size >= max_pages) return -1;
  const int page = page_table[sequence * max_pages + position / page_size];
  return page < 0 || page >= pages ? -1 : page * page_size + position % page_size;
}

std::size_t Cache::byte_offset(int slot) const {
  return ((slot / page_size * layers + layer) * page_size + slot % page_size) * codec.row_bytes();
}

void Cache::store(int slot, const Bytes& row) { std::ranges::copy(row, &bytes.at(byte_offset(slot))); }

Ints valid_slots(const Cache& cache, const std::optional<Batch>& batch, const Keys& keys, int token) {
  const std::optional<Place> place = batch ? batch->place(token) : std::nullopt;
  Ints live;
  if (batch && !place) return live;
  for (const int index : indices_in_use(keys, token, place)) {
    if (place && (index >= place->sequence_length || (keys.causal && index > place->position))) continue;
    const int slot = place ? cache.slot(place->sequence, index) : index;
    if (slot >= 0 && slot < cache.slots()) live.push_back(slot);
  }
  return live;
}

Rows valid_rows(const Cache& cache, const std::optional<Batch>& batch, const Keys& keys, int token) {
  Rows rows;
  for (const int slot : valid_slots(cache, batch, keys, token)) rows.push_back(cache.row(slot));
  return rows;
}

}  // namespace winnow::oracle
