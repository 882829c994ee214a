// append/FORMAT/bB_sS, read/FORMAT/bB_sS, append_kv/TYPE/bB_sS[_gG][_dD] and advance/bB: B sequences have S new tokens
// each.
#include <winnow/cache.hpp>
#include <winnow/kv_cache.hpp>

#include "oracle/regions.hpp"
#include "sequences.hpp"
#include "support/numbers.hpp"
#include "synthetic/cache.hpp"

namespace winnow::perf {
namespace {

using synthetic::row_width;
using test::allocate;
using test::generated;
using test::Normal;
using test::upcast;

Measurement time_rows(Bench& bench, const Fields& fields) {
  const Sequences in(bench.variant, fields.get_number(3), fields.get_number(4));
  const oracle::RowCodec codec{synthetic::format_named(fields.groups[2])};
  const double bytes = in.tokens * (2.0 * row_width + static_cast<double>(codec.row_bytes()));
  const int sets = bench.get_input_set_count(bytes);
  const auto rows = bench.variant.apply_alignment(generated<Exec, bfloat16>(Normal{1}, sets, in.tokens, row_width));
  const auto decoded = bench.variant.apply_alignment(allocate<Exec, bfloat16>(sets, in.tokens, row_width));
  const auto storage = allocate<Exec, std::uint8_t>(sets, in.layout.pages, 1, in.layout.page_size, codec.row_bytes());
  const auto cache = [&](int set) {
    return PagedCache<>{slice(storage, set), in.page_table, test::library_format(codec.format)};
  };
  const auto write = [&](int set) { append(bench.ctx, slice(rows, set), in.batch, cache(set)); };
  const auto read_back = [&](int set) { read(bench.ctx, cache(set), in.batch, slice(decoded, set)); };
  const bool reads = fields.groups[1] == "read";
  for (int set = 0; reads && set < sets; ++set) write(set);
  const double us = reads ? bench.time(sets, read_back) : bench.time(sets, write);

  if (!reads) read_back(0);
  const int token = in.tokens - 1;
  const oracle::Bytes encoded = codec.encode(upcast(read_flat_row(slice(rows, 0), token)));
  expect(read_flat_row(slice(storage, 0), in.slot(token)) == encoded, "a stored row");
  expect(
      upcast(read_flat_row(slice(decoded, 0), token)) == upcast(test::downcast<bfloat16>(codec.decode(encoded.data()))),
      "a decoded row");
  return {us, bytes};
}

template <class Stored>
Measurement time_append_kv(Bench& bench, const Fields& fields) {
  constexpr bool is_fp8 = sizeof(Stored) == 1;
  const Sequences in(bench.variant, fields.get_number(2), fields.get_number(3));
  const int groups = fields.get_number(4, 4);
  const int width = fields.get_number(5, 192);
  const int page_size = in.layout.page_size;
  const oracle::KvCodec codec = is_fp8 ? oracle::KvCodec{oracle::e4m3, 0.03F, 0.02F} : oracle::KvCodec{};
  const double bytes = 2.0 * in.tokens * groups * width * (2 + sizeof(Stored));
  const int sets = bench.get_input_set_count(bytes);
  const auto keys = bench.variant.apply_alignment(generated<Exec, bfloat16>(Normal{1}, sets, in.tokens, groups, width));
  const auto values =
      bench.variant.apply_alignment(generated<Exec, bfloat16>(Normal{2}, sets, in.tokens, groups, width));
  const auto storage = allocate<Exec, Stored>(sets, in.layout.pages, groups, page_size, 2 * width);
  KvCache<> cache{{}, in.page_table};
  if (is_fp8) cache = {{}, in.page_table, codec.k_scale, codec.v_scale};
  const double us = bench.time(sets, [&](int set) {
    cache.storage = slice(storage, set);
    append_kv(bench.ctx, slice(keys, set), slice(values, set), in.batch, cache);
  });

  const int slot = in.slot(in.tokens - 1);
  const std::int64_t last = std::int64_t{in.tokens} * groups - 1;
  oracle::Codes stored;
  for (const Stored code :
       read_flat_row(slice(slice(slice(storage, 0), slot / page_size), groups - 1), slot % page_size)) {
    stored.push_back(code.bits);
  }
  expect(stored == codec.encode(upcast(read_flat_row(keys, last)), upcast(read_flat_row(values, last))),
         "a stored row");
  return {us, bytes};
}

Measurement time_advance(Bench& bench, const Fields& fields) {
  const int batch = fields.get_number(1);
  const double bytes = 12.0 * batch;
  const int sets = bench.get_input_set_count(bytes);
  const auto offsets = test::to_view<Exec>(Lengths{1, 1}.offsets(batch));
  const auto lengths = bench.variant.apply_alignment(test::filled<Exec>(0, sets, batch));
  const auto call = [&](int set) { advance(bench.ctx, RaggedBatch<>{offsets, slice(lengths, set)}); };
  const double us = bench.time(sets, call);
  const int before = read_flat_row(lengths, 0).back();
  call(0);
  expect(read_flat_row(lengths, 0) == oracle::Ints(batch, before + 1), "a length");
  return {us, bytes};
}

const Family rows(R"((append|read)/(fp8|fp8_scaled|bf16)/b(\d+)_s(\d+))",
                  {"append/fp8_scaled/b32_s1", "append/fp8_scaled/b4_s4096", "read/fp8_scaled/b4_s4096"}, time_rows);

const Family kv(R"(append_kv/(bf16|fp8)/b(\d+)_s(\d+)(?:_g(\d+))?(?:_d(\d+))?)",
                {"append_kv/fp8/b32_s1", "append_kv/fp8/b4_s4096"}, [](Bench& bench, const Fields& fields) {
                  return (fields.groups[1] == "fp8" ? time_append_kv<float8_e4m3> : time_append_kv<bfloat16>)(bench,
                                                                                                              fields);
                });

const Family lengths(R"(advance/b([1-9]\d*))", {"advance/b128"}, time_advance);

}  // namespace
}  // namespace winnow::perf
