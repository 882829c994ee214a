#include "problems.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

namespace winnow::test {
namespace {

Ints shuffled(int count, std::mt19937& random) {
  Ints order(count);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), random);
  return order;
}

oracle::Vector normal(std::size_t count, double deviation, std::mt19937& random) {
  std::normal_distribution<double> distribution(0, deviation);
  oracle::Vector values(count);
  for (double& value : values) value = std::clamp(distribution(random), -1.0, 1.0);
  return values;
}

oracle::KvCache random_cache(const Sizes& sizes, std::mt19937& random) {
  const int max_pages = *std::max_element(sizes.positions.begin(), sizes.positions.end()) / sizes.page_size + 1;
  const int pages = sizes.sequences * max_pages;
  oracle::KvCache cache{sizes.codec, pages, sizes.groups, sizes.page_size,
                        sizes.width, {},    max_pages,    shuffled(pages, random)};
  // Sampling from a pool is much faster than encoding every element.
  constexpr int pool_size = 4096;
  const Codes pool = sizes.codec.encode(normal(pool_size, 0.1, random), normal(pool_size, 0.1, random));
  cache.codes.resize(std::size_t{2} * pages * sizes.groups * sizes.page_size * sizes.width);
  for (std::size_t i = 0; i < cache.codes.size(); ++i) {
    cache.codes[i] = pool[i / sizes.width % 2 * pool_size + random() % pool_size];
  }
  return cache;
}

}  // namespace

Problem::Problem(const Sizes& sizes)
    : positions(sizes.positions),
      columns(sizes.columns),
      rule(sizes.rule),
      heads(sizes.heads),
      uses_half(sizes.codec.stored.fraction_bits == oracle::f16.fraction_bits),
      scale(1 / std::sqrt(static_cast<float>(sizes.width))) {
  std::mt19937 random(sizes.seed + sizes.width * 1000 + sizes.page_size);
  cache = random_cache(sizes, random);
  for (int row = 0; row < rows(); ++row) {
    owners.push_back(row % sizes.sequences);
    const int own = rule.get_own_region(positions[row]);
    const int earlier = std::min(own, columns - 1);
    for (int group = 0; group < cache.groups; ++group) {
      const Ints order = shuffled(own, random);
      regions.insert(regions.end(), columns - 1 - earlier, -1);
      regions.insert(regions.end(), order.begin(), order.begin() + earlier);
      regions.push_back(own);
    }
  }
  q = normal(positions.size() * cache.groups * heads * cache.width, 1, random);
  for (double& value : q) value = oracle::f16.round(oracle::bf16.round(value));
}

void Problem::correlate_regions(int replaced_count) {
  std::mt19937 random(columns);
  const Ints pool = shuffled(rule.get_own_region(std::ranges::max(positions)), random);
  for (int row = 0; row < rows(); ++row) {
    const int own = rule.get_own_region(positions[row]);
    Ints candidates = pool;
    std::erase_if(candidates, [&](int candidate) { return candidate >= own; });
    for (int group = 0; group < cache.groups; ++group) {
      for (int i = 0; i < std::min(own, columns - 1); ++i) {
        region(row, group, columns - 2 - i) = candidates[(row * replaced_count + group + i) % own];
      }
    }
  }
}

Ints Problem::tokens(int row, int group) const {
  const auto all =
      std::span(regions).subspan((row * cache.groups + (has_shared_selection ? 0 : group)) * columns, columns);
  const int count = region_counts.empty() ? columns : std::clamp(region_counts[row], 1, columns);
  return oracle::region_positions(all.last(count), positions[row], rule);
}

Ints Problem::indptr() const {
  Ints prefix{0};
  for (int row = 0; row < rows(); ++row) prefix.push_back(prefix.back() + static_cast<int>(tokens(row, 0).size()));
  return prefix;
}

Gathered Problem::gathered(int group) const {
  Gathered result{{}, {}, Ints(rows())};
  for (int row = 0; row < rows(); ++row) {
    for (const int token : tokens(row, group)) {
      Codes codes = cache.codec.gathered(cache.row(owners[row], group, token), real_format());
      codes.resize(std::size_t{2} * cache.width);
      result.keys.insert(result.keys.end(), codes.begin(), codes.begin() + cache.width);
      result.values.insert(result.values.end(), codes.begin() + cache.width, codes.end());
    }
  }
  return result;
}

Attended Problem::attended() const {
  Attended result{{}, Ints(rows())};
  for (int row = 0; row < rows(); ++row) {
    for (int group = 0; group < cache.groups; ++group) {
      std::vector<Codes> valid;
      for (const int token : tokens(row, group)) valid.push_back(cache.row(owners[row], group, token));
      std::erase(valid, Codes{});
      const oracle::Span queries = oracle::piece(q, row * cache.groups + group, heads * cache.width);
      result.state.append(cache.codec.attend(queries, cache.width, valid, scale));
    }
  }
  return result;
}

std::string Problem::find_bound_violation(const Attended& actual, oracle::Bound bound) const {
  const Attended expected = attended();
  for (int row = 0; row < rows(); ++row) {
    const auto of_row = [&](const oracle::AttentionState& all) {
      const oracle::Span out = oracle::piece(all.out, row, all.out.size() / rows());
      const oracle::Span lse = oracle::piece(all.lse, row, all.lse.size() / rows());
      return oracle::AttentionState{{out.begin(), out.end()}, {lse.begin(), lse.end()}};
    };
    const std::string broken = bound(of_row(actual.state), of_row(expected.state));
    if (!broken.empty()) return "row " + std::to_string(row) + ": " + broken;
  }
  return {};
}

Codes appended(oracle::KvCache cache, const oracle::Batch& batch, const oracle::Vector& keys,
               const oracle::Vector& values) {
  for (int i = 0; i < std::ssize(keys) / cache.width; ++i) {
    const auto place = batch.place(i / cache.groups);
    const std::int64_t start = place ? cache.offset(place->sequence, i % cache.groups, place->position) : -1;
    const Codes row = cache.codec.encode(oracle::piece(keys, i, cache.width), oracle::piece(values, i, cache.width));
    if (start >= 0) std::copy(row.begin(), row.end(), cache.codes.begin() + start);
  }
  return cache.codes;
}

}  // namespace winnow::test
