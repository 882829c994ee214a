// compressed/bB_sS_hH_kK, compressed/prefill_tT_hH_kK and compress/bB_sS: DeepSeek-V4's attention and its compressor,
// at r = 4 on fp8_ue8m0 rows.
#include <winnow/compressed.hpp>

#include <fmt/core.h>

#include "oracle/block_rows.hpp"
#include "oracle/compressed.hpp"
#include "random_indices.hpp"
#include "sequences.hpp"
#include "support/numbers.hpp"

namespace winnow::perf {
namespace {

constexpr int v4_width = 512;
constexpr int v4_ratio = 4;
constexpr int v4_window = 128;
constexpr int v4_row_bytes = 584;
constexpr int v4_data_bytes = 576;
/// A page has the data of 64 rows, then their scales, and then padding to a multiple of a row's data.
constexpr int v4_scales_offset = 64 * v4_data_bytes;
constexpr std::int64_t v4_page_bytes = 65 * v4_data_bytes;

/// Finite E4M3 codes and bfloat16 values below 0.5, and scales of 2^-11 or 2^-10.
struct BlockRowBytes {
  KOKKOS_FUNCTION std::uint8_t operator()(std::int64_t i) const {
    const auto offset = static_cast<int>(i % v4_page_bytes);
    const auto byte = static_cast<std::uint8_t>(test::random_word(0, i));
    if (offset >= v4_scales_offset) return 116 + byte % 2;
    return offset % v4_data_bytes >= 448 && offset % 2 == 1 ? (byte & 0x80) | 0x3E : byte & 0xF7;
  }
};

struct BlockPages {
  test::Array<Exec, std::uint8_t, 2> bytes;

  explicit BlockPages(std::int64_t pages)
      : bytes(test::generated<Exec, std::uint8_t>(BlockRowBytes{}, pages, v4_page_bytes)) {}

  [[nodiscard]] PagedCache<> get_view(const OffsetTensor<Exec, 2>& table) const {
    const int pages = bytes.extent_int(0);
    return {.storage = {bytes.data(), {pages, 1, 64, v4_data_bytes}, {v4_page_bytes, 0, v4_data_bytes, 1}},
            .page_table = table,
            .format = CacheFormat::fp8_ue8m0,
            .latent_width = 448,
            .scales = {bytes.data() + v4_scales_offset, {pages, 1, 64, 8}, {v4_page_bytes, 0, 8, 1}}};
  }

  [[nodiscard]] oracle::Vector read_row(std::int64_t slot) const {
    const auto page = read_flat_row(bytes, slot / 64);
    return oracle::BlockRowCodec{}.decode(&page[slot % 64 * v4_data_bytes], &page[v4_scales_offset + slot % 64 * 8]);
  }
};

struct ConsecutivePages {
  KOKKOS_FUNCTION std::int32_t operator()(std::int64_t i) const { return static_cast<std::int32_t>(i); }
};

Measurement time_compressed_attention(Bench& bench, const Fields& fields) {
  const int sequences = fields.get_number(1, 1);
  const int new_tokens = fields.get_number(2, fields.get_number(3));
  const int heads = fields.get_number(4);
  const int k = fields.get_number(5);
  const int context = on_gpu ? 131072 : 16384;
  const int row_count = (context - new_tokens) / v4_ratio;
  if (std::min({sequences, new_tokens, heads, k}) < 1 || k > row_count || new_tokens > context - v4_window) {
    throw std::invalid_argument("sizes must be positive, and fit the context");
  }
  const int tokens = sequences * new_tokens;
  const int row_pages = context / v4_ratio / 64;
  const int ring_pages = (v4_window + new_tokens) / 64 + 1;
  const double distinct_rows = std::min<double>(1.0 * new_tokens * k, row_count) + v4_window + new_tokens - 1;
  const double bytes = sequences * distinct_rows * v4_row_bytes + 4.0 * tokens * heads * v4_width;
  const int sets = bench.get_input_set_count(bytes, 1.0 * sequences * row_pages * v4_page_bytes);
  const BlockPages rows(std::int64_t{sets} * sequences * row_pages);
  const BlockPages window(std::int64_t{sets} * sequences * ring_pages);
  const auto row_table = test::generated<Exec, std::int32_t>(ConsecutivePages{}, sets, sequences, row_pages);
  oracle::Ints ring(std::size_t{1} * sets * sequences * context / 64);
  for (int i = 0; i < std::ssize(ring); ++i)
    ring[i] = i / (context / 64) * ring_pages + i % (context / 64) % ring_pages;
  const auto window_table = test::to_view<Exec>(ring, sets, sequences, context / 64);
  const RandomIndices random_indices{.seed = 0,
                                     .slots = k,
                                     .context = row_count,
                                     .tokens_per_sequence = new_tokens,
                                     .is_correlated = bench.variant.is_correlated()};
  const auto indices = test::generated<Exec, std::int32_t>(random_indices, sets, tokens, k);
  const auto q = test::generated<Exec, bfloat16>(test::Normal{1}, sets, tokens, heads, v4_width);
  const auto output = test::allocate<Exec, bfloat16>(sets, tokens, heads, v4_width);
  const auto frequencies = test::generated<Exec, float>(test::Normal{2, 0.7F, 1}, context, 64);
  const RaggedBatch<> batch{test::to_view<Exec>(Lengths{new_tokens, new_tokens}.offsets(sequences)),
                            test::filled<Exec>(context - new_tokens, sequences)};
  const auto get_rows = [&](int set) {
    return CompressedRows<>{rows.get_view(slice(row_table, set)), v4_ratio, slice(indices, set)};
  };
  const CompressedLayer<> layer{frequencies, {}};
  const CompressedAttentionOptions<> options{
      .split = {bench.options.num_partitions}, .path = bench.path(), .enable_pdl = bench.options.enable_pdl};
  const MlaPlan plan = plan_compressed_attention(bench.ctx, slice(q, 0), layer, batch,
                                                 window.get_view(slice(window_table, 0)), get_rows(0), options);
  const auto call = [&](int set) {
    compute_compressed_attention(bench.ctx, slice(q, set), layer, batch, window.get_view(slice(window_table, set)),
                                 get_rows(set), slice(output, set), options);
  };
  const double us = bench.time(sets, call);

  const int position = context - new_tokens;
  oracle::Rows attended;
  for (int i = position - v4_window + 1; i <= position; ++i)
    attended.push_back(window.read_row(ring[i / 64] * 64 + i % 64));
  for (const int index : read_flat_row(indices, 0)) attended.push_back(rows.read_row(index));
  const oracle::AttentionState expected = oracle::attend_rotated(
      oracle::normalize(test::upcast(read_flat_row(q, heads - 1)), 1e-6),
      test::upcast(read_flat_row(frequencies, position)), attended, 1 / std::sqrt(v4_width), oracle::minus_infinity);
  expect(oracle::relative_l2(test::upcast(read_flat_row(output, heads - 1)), expected.out) < 5e-3, "a head's output");
  return {us, bytes, 4.0 * tokens * heads * (k + v4_window) * v4_width,
          fmt::format("{} x{}", name(plan.path), plan.num_partitions)};
}

Measurement time_compression(Bench& bench, const Fields& fields) {
  const Sequences sequences(bench.variant, fields.get_number(1), fields.get_number(2));
  if (sequences.layout.page_size != 64) throw std::invalid_argument("the page size must be 64");
  const double bytes = 8.0 * v4_width * sequences.tokens + 16.0 * v4_width * Sequences::cached * sequences.count;
  const int sets = bench.get_input_set_count(bytes);
  const auto values = test::generated<Exec, bfloat16>(test::Normal{1}, sets, sequences.tokens, 2 * v4_width);
  const auto gates = test::generated<Exec, bfloat16>(test::Normal{2}, sets, sequences.tokens, 2 * v4_width);
  const auto state = test::allocate<Exec, float>(sets, sequences.count, 16, 4 * v4_width);
  const auto frequencies = test::generated<Exec, float>(test::Normal{3, 0.7F, 1}, sequences.tokens + 8, 64);
  const Compressor<> compressor{.overlap = true, .gamma = test::filled<Exec>(1.0F, v4_width), .freqs_cis = frequencies};
  const BlockPages rows(sequences.layout.pages);
  const PagedCache<> cache = rows.get_view(sequences.page_table);

  // A call that is longer than the ring starts a sequence, so that it can be repeated. Others follow tokens of zeros.
  const int cached = sequences.new_tokens.first > 8 ? 0 : Sequences::cached;
  const auto zeros = test::filled<Exec>(0.0F, sequences.count * cached, 2 * v4_width);
  const RaggedBatch<> prefix{test::to_view<Exec>(Lengths{cached, cached}.offsets(sequences.count)),
                             test::filled<Exec>(0, sequences.count)};
  for (int set = 0; set < sets && cached > 0; ++set) {
    compress_tokens(bench.ctx, zeros, zeros, compressor, prefix, slice(state, set), cache);
  }
  const RaggedBatch<> batch{sequences.batch.input_row_offsets, test::filled<Exec>(cached, sequences.count)};
  const auto call = [&](int set) {
    compress_tokens(bench.ctx, slice(values, set), slice(gates, set), compressor, batch, slice(state, set), cache,
                    {.enable_pdl = bench.options.enable_pdl});
  };
  const double us = bench.time(sets, call);

  call(0);
  oracle::Rows all_values(cached, oracle::Vector(2 * v4_width));
  oracle::Rows all_gates = all_values;
  for (int token = 0; token < 2 * v4_ratio - cached; ++token) {
    all_values.push_back(test::upcast(read_flat_row(values, token)));
    all_gates.push_back(test::upcast(read_flat_row(gates, token)));
  }
  const oracle::Vector expected = oracle::rotate_tail(
      oracle::normalize(oracle::TokenPooling{v4_ratio, true}.pool_row(all_values, all_gates, 1), 1e-6),
      test::upcast(read_flat_row(frequencies, v4_ratio)));
  expect(oracle::relative_l2(rows.read_row(sequences.layout.slot(0, 1)), expected) < 0.04, "a compressed row");
  return {us, bytes};
}

const Family compressed_attention(R"(compressed/(?:b(\d+)_s(\d+)|prefill_t(\d+))_h(\d+)_k(\d+))",
                                  on_gpu ? Names{"compressed/b1_s1_h64_k512", "compressed/b32_s1_h64_k512",
                                                 "compressed/b128_s1_h128_k1024", "compressed/b64_s1_h16_k512",
                                                 "compressed/prefill_t4096_h64_k512+correlated"}
                                         : Names{"compressed/b1_s1_h64_k512"},
                                  time_compressed_attention);

const Family compression(R"(compress/b(\d+)_s(\d+))", {"compress/b32_s1", "compress/b1_s4096"}, time_compression);

}  // namespace
}  // namespace winnow::perf
