// A ragged batch on shuffled pages, for the ops that write a cache.
#pragma once

#include <winnow/batch.hpp>

#include <stdexcept>

#include "bench.hpp"
#include "oracle/paging.hpp"
#include "support/generate.hpp"

namespace winnow::perf {

/// Every sequence has `cached` tokens before its new ones, and only the pages that it needs.
struct Sequences {
  /// One short of a region, so that a single new token completes one.
  static constexpr int cached = 7;

  int count;
  Lengths new_tokens;
  int tokens = new_tokens.get_start(count);
  oracle::Cache layout;
  RaggedBatch<> batch{};
  test::Array<Exec, std::int32_t, 2> page_table;

  Sequences(Variant& variant, int count, int tokens_each)
      : count(count), new_tokens(variant.lengths(tokens_each)), layout{.page_size = variant.page_size()} {
    if (tokens == 0) throw std::invalid_argument("sizes must be positive");
    const auto get_page_count = [&](int new_count) { return (cached + new_count - 1) / layout.page_size + 1; };
    const Lengths pages{get_page_count(new_tokens.first), get_page_count(new_tokens.others)};
    layout.pages = pages.get_start(count);
    layout.max_pages = pages.first;
    layout.page_table.assign(std::size_t{1} * count * pages.first, -1);
    for (int page = 0; page < layout.pages; ++page) {
      const int sequence = pages.find_sequence(page);
      layout.page_table[sequence * pages.first + page - pages.get_start(sequence)] =
          test::shuffled(0, page, layout.pages);
    }
    page_table = test::to_view<Exec>(layout.page_table, count, pages.first);
    batch = {test::to_view<Exec>(new_tokens.offsets(count)), test::filled<Exec>(cached, count)};
  }

  /// The physical index of a new token.
  [[nodiscard]] int slot(int token) const {
    const int sequence = new_tokens.find_sequence(token);
    return layout.slot(sequence, cached + token - new_tokens.get_start(sequence));
  }
};

}  // namespace winnow::perf
