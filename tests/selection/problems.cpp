#include "problems.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

namespace winnow::test {
namespace {

constexpr std::uint8_t nan_code = 0x7F;

/// Of either sign, and with magnitudes from 4 to 240.
std::uint8_t generate_code(std::mt19937& random) {
  const auto word = random();
  return (word & 0x80) | (0x48 + (word >> 8) % 0x30);
}

}  // namespace

Vector make_normals(std::size_t count, unsigned seed, double deviation) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal(0, static_cast<float>(deviation));
  Vector values(count);
  for (double& value : values) value = normal(random);
  return values;
}

Problem::Problem(const Sizes& sizes) : Sizes(sizes), rows(batch.offsets.back() + padding_rows) {
  Ints keys;
  for (int b = 0; b < batch.sequences(); ++b) {
    keys.push_back(get_key_count(batch.cache_lengths[b] + batch.offsets[b + 1] - batch.offsets[b]));
  }
  max_pages = (std::ranges::max(keys) + get_candidate_keys() - 1) / page_keys + 1;
  pages = max_pages * batch.sequences();
  std::mt19937 random(rows);
  page_table.resize(pages);
  std::iota(page_table.begin(), page_table.end(), 0);
  std::shuffle(page_table.begin(), page_table.end(), random);

  scales.assign(std::size_t{1} * pages * page_keys, NAN);
  codes.assign(scales.size() * width, nan_code);
  for (int b = 0; b < batch.sequences(); ++b) {
    for (int key = 0; key < keys[b]; ++key) {
      scales[slot(b, key)] =
          (groups > 0 && has_summary_cache) || has_bfloat16_keys ? 1 : std::ldexp(1 + random() % 4 / 4.0, -7);
      std::generate_n(codes.begin() + slot(b, key) * width, width, [&] { return generate_code(random); });
    }
  }
  weights = make_normals(std::size_t{1} * rows * lists() * heads, 1);
  if (!has_weights) std::ranges::fill(weights, 1);
  q.resize(weights.size() * width);
  std::generate(q.begin(), q.end(), [&] { return generate_code(random); });
}

int Problem::slot(int sequence, int key) const {
  if (key >= max_pages * page_keys) return -1;
  const int page = page_table.at(sequence * max_pages + key / page_keys);
  return page >= 0 && page < pages ? page * page_keys + key % page_keys : -1;
}

int Problem::candidates(int row) const {
  const auto place = batch.place(row);
  return place ? (groups > 0 ? rule.get_own_region(place->position) : (place->position + 1) / ratio) : 0;
}

Vector Problem::scores(int row, int group) const {
  const auto place = batch.place(row);
  if (!place) return {};
  oracle::ScaledCodes keys;
  for (int key = 0; key < std::min(candidates(row), get_capacity()) * get_candidate_keys(); ++key) {
    const int key_slot = slot(place->sequence, key);
    const auto first = codes.begin() + std::max(key_slot, 0) * width;
    keys.codes.insert(keys.codes.end(), first, first + width);
    keys.factors.push_back(key_slot < 0 ? NAN : scales[key_slot]);
  }
  const int head = (row * lists() + group) * heads;
  const Vector key_scores = oracle::index_scores({{q.begin() + head * width, q.begin() + (head + heads) * width},
                                                  {weights.begin() + head, weights.begin() + head + heads}},
                                                 keys, applies_relu);
  return oracle::compute_region_maxima(key_scores, get_candidate_keys());
}

}  // namespace winnow::test
