// An attention layer of DeepSeek-V4 with r = 4: a window of recent tokens, and the compressed rows that an indexer
// selects. One page table serves all three caches, since a page of 64 tokens has 16 compressed rows.
#pragma once

#include <winnow/winnow.hpp>

#include <numeric>

#include "model.hpp"
#include "oracle/block_rows.hpp"
#include "oracle/compressed.hpp"
#include "support/generate.hpp"
#include "support/numbers.hpp"
#include "synthetic/layer.hpp"

namespace demo {

class DeepSeekV4Layer {
 public:
  static constexpr int value_width = 512;

  /// Writes the caches of random prompts.
  DeepSeekV4Layer(winnow::Context<>& ctx, const Sizes& sizes, const winnow::PageAllocator<>& pages,
                  const Ints& prompt_lengths)
      : ctx_(ctx),
        pages_(pages),
        freqs_cis_(synthetic::rotary_table(sizes.get_max_length())),
        layer_{freqs_cis_, winnow::test::filled<Exec>(1.0F, value_width)},
        window_(sizes, pages, synthetic::page_size),
        rows_(sizes, pages, page_rows),
        index_cache_{Array<winnow::float8_e4m3, 3>("codes", sizes.get_page_count(), page_rows, synthetic::index_width),
                     Array<float, 2>("scales", sizes.get_page_count(), page_rows), pages.table()},
        row_compressor_(sizes, value_width, freqs_cis_),
        key_compressor_(sizes, synthetic::index_width, freqs_cis_),
        indexer_(sizes),
        q_("q", sizes.batch, sizes.heads, value_width),
        kv_("kv", sizes.batch, value_width) {
    Ints offsets{0};
    std::inclusive_scan(prompt_lengths.begin(), prompt_lengths.end(), std::back_inserter(offsets));
    const winnow::RaggedBatch<> prompts{winnow::test::to_view<Exec>(offsets),
                                        Array<std::int32_t>("lengths", sizes.batch)};
    const auto random =
        winnow::test::generated<Exec, bfloat16>(winnow::test::Normal{1}, offsets.back(), 2 * value_width);
    const auto get_columns = [&](int count) { return Kokkos::subview(random, Kokkos::ALL, std::pair(0, count)); };
    const auto keys = get_columns(2 * synthetic::index_width);
    append_window_rows(ctx, get_columns(value_width), layer_, prompts, window_.view);
    compress_tokens(ctx, random, random, row_compressor_.settings, prompts, row_compressor_.state, rows_.view);
    compress_tokens(ctx, keys, keys, key_compressor_.settings, prompts, key_compressor_.state, index_cache_);
    ctx.check();
  }

  [[nodiscard]] std::vector<Projection> list_projections() const {
    return {q_,
            kv_,
            row_compressor_.values,
            row_compressor_.gates,
            key_compressor_.values,
            key_compressor_.gates,
            indexer_.q,
            indexer_.weights};
  }

  /// `run(name, op)` runs one part of the step.
  template <class Run>
  void attend(const winnow::RaggedBatch<>& batch, const Array<bfloat16, 3>& output, const Run& run) const {
    const auto compress = [&](const CompressorBuffers& buffers, const auto& cache) {
      compress_tokens(ctx_, buffers.values, buffers.gates, buffers.settings, batch, buffers.state, cache);
    };
    const auto& [index_q, codes, weights, indices] = indexer_;
    run("append_window_rows", [&] { append_window_rows(ctx_, kv_, layer_, batch, window_.view); });
    run("compress_tokens, rows", [&] { compress(row_compressor_, rows_.view); });
    run("compress_tokens, keys", [&] { compress(key_compressor_, index_cache_); });
    run("quantize_index_queries", [&] { quantize_index_queries(ctx_, index_q, codes, weights, {.weights = weights}); });
    run("select_compressed_rows", [&] {
      select_compressed_rows(ctx_, {codes, weights}, index_cache_, batch, indices, {.compression_ratio = ratio});
    });
    run("compressed attention", [&] {
      compute_compressed_attention(ctx_, q_, layer_, batch, window_.view,
                                   winnow::CompressedRows<>{rows_.view, ratio, indices}, output);
    });
  }

  /// Returns the relative L2 error of the first head of a sequence's latest output, against double precision.
  [[nodiscard]] double compute_error(const Array<bfloat16, 3>& output, int sequence, int position) const {
    namespace oracle = winnow::oracle;
    const auto read_values = [](const auto& view, int i) {
      return winnow::test::upcast(synthetic::read_slice(view, i));
    };
    oracle::Rows attended;
    for (int i = std::max(position - layer_.window + 1, 0); i <= position; ++i) {
      attended.push_back(window_.read_row(pages_.pages_of(sequence), i));
    }
    for (const int index : synthetic::read_slice(indexer_.indices, sequence)) {
      if (index >= 0) attended.push_back(rows_.read_row(pages_.pages_of(sequence), index));
    }
    const oracle::Vector q =
        oracle::normalize(oracle::piece(read_values(q_, sequence), 0, value_width), layer_.epsilon);
    const oracle::AttentionState expected = oracle::attend_rotated(q, read_values(freqs_cis_, position), attended,
                                                                   1 / std::sqrt(value_width), oracle::minus_infinity);
    return oracle::relative_l2(oracle::piece(read_values(output, sequence), 0, value_width), expected.out);
  }

 private:
  static constexpr int ratio = 4;
  static constexpr int page_rows = synthetic::page_size / ratio;

  struct RowCache {
    Array<std::uint8_t, 4> data;
    Array<std::uint8_t, 4> scales;
    winnow::PagedCache<> view;

    RowCache(const Sizes& sizes, const winnow::PageAllocator<>& pages, int page_size)
        : data("data", sizes.get_page_count(), 1, page_size, 576),
          scales("scales", sizes.get_page_count(), 1, page_size, 8),
          view{.storage = data,
               .page_table = pages.table(),
               .format = winnow::CacheFormat::fp8_ue8m0,
               .latent_width = 448,
               .scales = scales} {}

    [[nodiscard]] winnow::oracle::Vector read_row(const Ints& pages, int index) const {
      const auto read_bytes = [&](const Array<std::uint8_t, 4>& bytes) {
        const int page_size = bytes.extent_int(2);
        return winnow::test::to_vector(
            Kokkos::subview(bytes, pages[index / page_size], 0, index % page_size, Kokkos::ALL));
      };
      return winnow::oracle::BlockRowCodec{}.decode(read_bytes(data).data(), read_bytes(scales).data());
    }
  };

  struct CompressorBuffers {
    winnow::Compressor<> settings;
    Array<bfloat16, 2> values;
    Array<bfloat16, 2> gates;
    Array<float, 3> state;

    /// The state has room to discard all the steps, since they are decoded again as a graph.
    CompressorBuffers(const Sizes& sizes, int width, const Array<float, 2>& freqs_cis)
        : settings{.ratio = ratio,
                   .overlap = true,
                   .gamma = winnow::test::filled<Exec>(1.0F, width),
                   .freqs_cis = freqs_cis},
          values("values", sizes.batch, 2 * width),
          gates("gates", sizes.batch, 2 * width),
          state("state", sizes.batch, 2 * ratio + sizes.steps, 4 * width) {}
  };

  winnow::Context<>& ctx_;
  const winnow::PageAllocator<>& pages_;
  Array<float, 2> freqs_cis_;
  winnow::CompressedLayer<> layer_;
  RowCache window_;
  RowCache rows_;
  winnow::IndexCache<> index_cache_;
  CompressorBuffers row_compressor_;
  CompressorBuffers key_compressor_;
  IndexerBuffers indexer_;
  Array<bfloat16, 3> q_;
  Array<bfloat16, 2> kv_;
};

}  // namespace demo
