#include "oracle/regions.hpp"

#include <algorithm>

namespace winnow::oracle {

Ints region_positions(std::span<const std::int64_t> regions, int position, const RegionRule& rule) {
  if (position < 0) return {};
  Ints positions;
  const int own = rule.get_own_region(position);
  const auto live = regions.last(std::min<std::size_t>(own + 1, regions.size()));
  for (const std::int64_t& region : live) {
    const int count = &region == &live.back() ? position + 1 - own * rule.size : rule.size;
    const bool bad = region < 0 || rule.size * static_cast<double>(region) + count - 1 > position;
    for (int i = 0; i < count; ++i) positions.push_back(bad ? -1 : static_cast<int>(rule.size * region + i));
  }
  return positions;
}

Codes KvCodec::encode(Span key, Span value) const {
  Codes row;
  for (const double element : key) row.push_back(stored.encode(static_cast<float>(element) / k_scale));
  for (const double element : value) row.push_back(stored.encode(static_cast<float>(element) / v_scale));
  return row;
}

Codes KvCodec::gathered(const Codes& row, const FloatFormat& output) const {
  if (!is_fp8()) return row;
  Codes result(row.size());
  for (std::size_t i = 0; i < row.size(); ++i) {
    result[i] = output.encode(static_cast<float>(stored.decode(row[i])) * (2 * i < row.size() ? k_scale : v_scale));
  }
  return result;
}

AttentionState KvCodec::attend(Span queries, int width, const std::vector<Codes>& rows, double scale) const {
  // As a latent row, the value comes first, and is multiplied by zeros in the query.
  Rows latent_rows;
  for (const Codes& row : rows) {
    Vector& latent = latent_rows.emplace_back();
    for (int i = 0; i < width; ++i) latent.push_back(stored.decode(row[width + i]) * v_scale);
    for (int i = 0; i < width; ++i) latent.push_back(stored.decode(row[i]) * k_scale);
  }
  AttentionState state;
  for (std::size_t head = 0; head < queries.size() / width; ++head) {
    state.append(oracle::attend(join(Vector(width), piece(queries, head, width)), latent_rows, width, scale));
  }
  return state;
}

std::int64_t KvCache::offset(int sequence, int group, int position) const {
  if (sequence < 0 || sequence >= std::ssize(block_table) / max_pages) return -1;
  if (position < 0 || position / page_size >= max_pages) return -1;
  const std::int64_t page = block_table[sequence * max_pages + position / page_size];
  if (page < 0 || page >= pages) return -1;
  return ((page * groups + group) * page_size + position % page_size) * 2 * width;
}

Codes KvCache::row(int sequence, int group, int position) const {
  const std::int64_t start = offset(sequence, group, position);
  if (start < 0) return {};
  return {codes.begin() + start, codes.begin() + start + 2 * width};
}

}  // namespace winnow::oracle
