// The attention layer of DeepSeek-V3.2: an indexer selects tokens, and the fused MLA op attends to them.
#pragma once

#include <winnow/winnow.hpp>

#include "model.hpp"
#include "synthetic/layer.hpp"

namespace demo {

class DeepSeekV32Layer {
 public:
  static constexpr int value_width = synthetic::value_width;

  /// The caches start with a random row at every position.
  DeepSeekV32Layer(winnow::Context<>& ctx, const Sizes& sizes, const winnow::PageAllocator<>& pages,
                   const Ints& /*prompt_lengths*/)
      : ctx_(ctx),
        rows_(make_rows(sizes, pages)),
        cache_{rows_.view(0, sizes.batch).storage, pages.table()},
        keys_(rows_.page_table()),
        weights_(sizes.heads, synthetic::rotary_table(sizes.get_max_length()), 0),
        indexer_(sizes),
        q_("q", sizes.batch, sizes.heads, synthetic::query_width),
        kv_("kv", sizes.batch, synthetic::row_width),
        index_key_("index_key", sizes.batch, synthetic::index_width) {}

  [[nodiscard]] std::vector<Projection> list_projections() const {
    return {q_, kv_, indexer_.q, index_key_, indexer_.weights};
  }

  /// `run(name, op)` runs one part of the step.
  template <class Run>
  void attend(const winnow::RaggedBatch<>& batch, const Array<bfloat16, 3>& output, const Run& run) const {
    const winnow::IndexCache<> index_cache = keys_.view(0, q_.extent_int(0));
    const auto& [index_q, codes, weights, indices] = indexer_;
    run("append_index_keys", [&] { append_index_keys(ctx_, index_key_, batch, index_cache); });
    run("quantize_index_queries", [&] { quantize_index_queries(ctx_, index_q, codes, weights, {.weights = weights}); });
    run("select_tokens", [&] { select_tokens(ctx_, {codes, weights}, index_cache, batch, indices); });
    run("mla_decode", [&] { mla_decode(ctx_, q_, kv_, weights_.view(), batch, cache_, {indices}, output); });
  }

  /// Returns the relative L2 error of a sequence's latest output, against double precision.
  [[nodiscard]] double compute_error(const Array<bfloat16, 3>& output, int sequence, int position) const {
    return weights_.error(synthetic::read_slice(output, sequence), synthetic::read_slice(q_, sequence), position,
                          rows_.rows(sequence, synthetic::read_slice(indexer_.indices, sequence)));
  }

 private:
  static synthetic::Cache make_rows(const Sizes& sizes, const winnow::PageAllocator<>& pages) {
    synthetic::Cache rows(winnow::oracle::RowFormat::fp8_scaled, sizes.batch, sizes.get_max_length(), 1);
    rows.set_page_table(winnow::test::to_vector(pages.table()));
    return rows;
  }

  winnow::Context<>& ctx_;
  synthetic::Cache rows_;
  winnow::PagedCache<> cache_;
  synthetic::IndexKeys keys_;
  synthetic::Layer weights_;
  IndexerBuffers indexer_;
  Array<bfloat16, 3> q_;
  Array<bfloat16, 2> kv_;
  Array<bfloat16, 2> index_key_;
};

}  // namespace demo
