#include "cases.hpp"

#include <cmath>
#include <limits>
#include <unordered_set>

namespace winnow::test {

bool TableCase::has_bad_offsets(int row) const {
  return !offsets.empty() && (offsets[row + 1] < offsets[row] || offsets[row + 1] > std::ssize(data) / 2);
}

oracle::Segment TableCase::get_segment(int row) const {
  if (offsets.empty() || has_bad_offsets(row)) return {};
  return std::span(data).subspan(2 * offsets[row], 2 * (offsets[row + 1] - offsets[row]));
}

Fault TableCase::get_fault(int row, int vocab) const {
  const oracle::Segment entries = get_segment(row);
  for (std::size_t i = 0; i < entries.size(); i += 2) {
    if (entries[i + 1] > 0 && entries[i] >= vocab) return Fault::token_out_of_range;
  }
  return has_bad_offsets(row) ? Fault::bad_offsets : Fault::none;
}

Fault TableCase::count_token(int row, std::int64_t token) {
  if (offsets.empty() || (token < 0 && token >= std::numeric_limits<std::int32_t>::min())) return Fault::none;
  if (has_bad_offsets(row)) return Fault::bad_offsets;
  if (token < 0 || token > std::numeric_limits<std::int32_t>::max()) return Fault::token_out_of_range;
  const auto entries = std::span(data).subspan(2 * offsets[row], get_segment(row).size());
  return oracle::count_token(entries, static_cast<std::int32_t>(token)) ? Fault::none : Fault::frequency_row_full;
}

TableCase generate_table(CaseGenerator& draw, int batch, int vocab, bool may_be_corrupt,
                         const std::vector<Ints>& preferred_tokens) {
  TableCase table{{}, {0}};
  for (int row = 0; row < batch; ++row) {
    const int size = row > 0 && draw.sample_bool(0.1) ? 0 : draw.size(std::min(vocab + 3, 1 + 6000 / batch));
    const double padding = draw.one_of({0.0, 0.05, 0.5});
    const int invalid_entry = may_be_corrupt && draw.sample_bool(0.1) ? draw.between(0, size) : -1;
    std::unordered_set<int> seen{-1};
    for (int i = 0; i < size; ++i) {
      const bool is_preferred = i % 2 == 0 && !preferred_tokens.empty() && !preferred_tokens[row].empty();
      int token = is_preferred ? draw.any(preferred_tokens[row]) : draw.between(0, vocab - 1);
      if (i == invalid_entry) token = draw.index_outside(vocab);
      const bool is_used = !draw.sample_bool(padding) && seen.insert(token).second;
      table.data.insert(table.data.end(), {is_used ? token : -1, is_used ? draw.between(0, 9) : 0});
    }
    table.offsets.push_back(table.offsets.back() + size);
  }
  // Only the last, so that no two rows come to share an entry.
  if (may_be_corrupt && draw.sample_bool(0.1)) table.offsets.back() = draw.index_outside(table.offsets.back() + 1);
  return table;
}

TableCase make_skewed_table(int batch, int max_size) {
  TableCase table{{}, {0}};
  for (int row = 0; row < batch; ++row) {
    const int size = row == 1 ? max_size : (row == batch - 1 ? max_size / 2 : row % 9);
    for (int i = 0; i < size; ++i) {
      const bool is_padding = i == size / 3 || i == size - 2;
      table.data.insert(table.data.end(), {is_padding ? -1 : i, is_padding ? 0 : 1 + i % 3});
    }
    table.offsets.push_back(table.offsets.back() + size);
  }
  return table;
}

bool PenaltiesCase::are_valid(int row) const {
  return repetition[row] > 0 && std::isfinite(repetition[row] + frequency[row] + presence[row]);
}

void PenaltiesCase::apply(int row, std::span<float> logits, Real type) const {
  const auto penalize = [&](oracle::Segment for_repetition, oracle::Segment for_count) {
    oracle::penalize(logits, for_repetition, for_count, {repetition[row], frequency[row], presence[row]});
    for (float& logit : logits) logit = static_cast<float>(rounded(logit, type));
  };
  if (repeated.offsets.empty()) {
    penalize(counted.get_segment(row), counted.get_segment(row));
  } else {
    penalize(repeated.get_segment(row), {});
    penalize({}, counted.get_segment(row));
  }
}

PenaltiesCase generate_penalties(CaseGenerator& draw, int batch, int vocab, bool may_be_corrupt,
                                 const std::vector<Ints>& preferred_tokens) {
  PenaltiesCase penalties;
  const int tables = draw.between(1, 3);
  if (tables != 1) penalties.repeated = generate_table(draw, batch, vocab, may_be_corrupt, preferred_tokens);
  penalties.repetition = generate_setting<float>(draw, batch, {1, 1.3F, 0.7F}, {0, -1, NAN, INFINITY});
  if (tables == 2) return penalties;
  penalties.counted = generate_table(draw, batch, vocab, may_be_corrupt, preferred_tokens);
  penalties.frequency = generate_setting<float>(draw, batch, {0, 0.35F, -0.5F}, {NAN, INFINITY});
  penalties.presence = generate_setting<float>(draw, batch, {0, 2, -0.25F}, {NAN, -INFINITY});
  return penalties;
}

}  // namespace winnow::test
