#include "synthetic/cache.hpp"

#include <algorithm>

#include "support/generate.hpp"
#include "support/numbers.hpp"

namespace winnow::synthetic {

/// Rows are copied in these units, which divide every format's row.
struct alignas(16) Chunk {
  std::uint8_t bytes[16];
};

/// Fills row r of `to` from row `pick(r)` of `from`.
template <class Pick>
struct CopyRows {
  const Chunk* from;
  Chunk* to;
  std::int64_t chunks;
  Pick pick;

  KOKKOS_FUNCTION void operator()(std::int64_t i) const { to[i] = from[pick(i / chunks) * chunks + i % chunks]; }
};

struct PickAtRandom {
  std::uint32_t count;
  KOKKOS_FUNCTION std::int64_t operator()(std::int64_t row) const {
    return static_cast<std::uint32_t>(test::random_word(0, row)) % count;
  }
};

struct PickListed {
  const std::int32_t* rows;
  KOKKOS_FUNCTION std::int64_t operator()(std::int64_t row) const { return rows[row]; }
};

struct ShuffledPages {
  std::uint32_t pages;
  KOKKOS_FUNCTION std::int32_t operator()(std::int64_t i) const { return test::shuffled(0, i, pages); }
};

namespace {

/// Encoding gigabytes would take longer than the benchmarks do, so the cache is drawn from this many rows.
constexpr int distinct_rows = 2003;

template <class From, class To, class Pick>
void copy_rows(const From& from, const To& to, std::size_t row_bytes, Pick pick) {
  Kokkos::parallel_for("copy_rows",
                       Kokkos::RangePolicy<Exec, Kokkos::IndexType<std::int64_t>>(0, to.size() / sizeof(Chunk)),
                       CopyRows<Pick>{reinterpret_cast<const Chunk*>(from.data()), reinterpret_cast<Chunk*>(to.data()),
                                      static_cast<std::int64_t>(row_bytes / sizeof(Chunk)), pick});
  Kokkos::fence();
}

oracle::Bytes random_rows(const oracle::RowCodec& codec, float deviation) {
  const test::Normal normal{1, deviation, 10 * deviation};
  oracle::Bytes bytes;
  oracle::Vector values(row_width);
  for (int row = 0; row < distinct_rows; ++row) {
    for (int i = 0; i < row_width; ++i) values[i] = normal(row * row_width + i);
    const oracle::Bytes encoded = codec.encode(values);
    bytes.insert(bytes.end(), encoded.begin(), encoded.end());
  }
  return bytes;
}

}  // namespace

oracle::RowFormat format_named(const std::string& text) {
  return *std::ranges::find(test::row_formats, text,
                            [](oracle::RowFormat format) { return name(test::library_format(format)); });
}

Cache::Cache(oracle::RowFormat format, int sequences, int context, float deviation, int page_tokens)
    : layout_{.codec = {format}, .page_size = page_tokens, .max_pages = (context + page_tokens - 1) / page_tokens} {
  layout_.pages = sequences * layout_.max_pages;
  page_table_ = test::generated<Exec, std::int32_t>(ShuffledPages{static_cast<std::uint32_t>(layout_.pages)}, sequences,
                                                    layout_.max_pages);
  layout_.page_table = test::to_vector(page_table_);
  const std::size_t row_bytes = layout_.codec.row_bytes();
  storage_ = test::allocate<Exec, std::uint8_t>(layout_.pages, 1, page_tokens, row_bytes);
  copy_rows(test::to_view<Exec>(random_rows(layout_.codec, deviation)), storage_, row_bytes,
            PickAtRandom{distinct_rows});
}

PagedCache<> Cache::view(int first, int count) const {
  return {storage_, Kokkos::subview(page_table_, std::pair(first, first + count), Kokkos::ALL),
          test::library_format(layout_.codec.format)};
}

void Cache::set_page_table(const oracle::Ints& entries) {
  layout_.page_table = entries;
  test::assign(page_table_, entries);
}

oracle::Rows Cache::rows(const oracle::Ints& slots) const {
  const std::size_t row_bytes = layout_.codec.row_bytes();
  const auto listed = test::to_view<Exec>(slots);
  const auto gathered = test::allocate<Exec, std::uint8_t>(slots.size() * row_bytes);
  copy_rows(storage_, gathered, row_bytes, PickListed{listed.data()});
  const oracle::Bytes bytes = test::to_vector(gathered);
  oracle::Rows decoded;
  for (std::size_t at = 0; at < bytes.size(); at += row_bytes) decoded.push_back(layout_.codec.decode(&bytes[at]));
  return decoded;
}

oracle::Rows Cache::rows(int sequence, const oracle::Ints& positions) const {
  oracle::Ints slots;
  for (const int position : positions) {
    if (position >= 0) slots.push_back(layout_.slot(sequence, position));
  }
  return rows(slots);
}

}  // namespace winnow::synthetic
