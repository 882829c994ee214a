// The inputs of each op as plain host data, with the oracle's results.
#pragma once

#include <winnow/mla_decode.hpp>

#include <optional>
#include <random>

#include "oracle/attention.hpp"
#include "oracle/decode.hpp"
#include "oracle/paging.hpp"
#include "support/guarded_tensor.hpp"
#include "support/numbers.hpp"

namespace winnow::test {

using oracle::Ints;
using oracle::RowCodec;
using oracle::RowFormat;
using oracle::Vector;

class Random {
 public:
  explicit Random(std::uint64_t seed = 2025) : engine_(seed) {}

  /// Clamped to +-limit and rounded to bfloat16.
  Vector normal(std::size_t count, double deviation = 1, double limit = 1e30);
  /// `count` distinct numbers below `bound`, in no order, and -1 once they run out.
  Ints sample(int count, int bound);

 private:
  std::mt19937 engine_;
};

/// What the problems of all ops share.
struct Problem {
  int tokens = 0;
  oracle::Cache cache;
  std::optional<oracle::Batch> batch;
  std::int64_t max_context_length = 0;
  Spacing spacing;
  std::vector<Fault> faults;  ///< Expected, by token. Empty if there are none.

  std::optional<oracle::Place> place(int token) const { return batch ? batch->place(token) : std::nullopt; }
  int position(int token) const { return place(token).value_or(oracle::Place{0, -1, 0}).position; }
  /// The slot at a token's own position, or -1.
  int own_slot(int token) const { return cache.slot(place(token).value_or(oracle::Place{}).sequence, position(token)); }
  std::int32_t& page_entry(int sequence, int page) { return cache.page_table[sequence * cache.max_pages + page]; }
};

struct AttentionProblem : Problem {
  int heads = 0;
  Vector q;
  oracle::Keys keys;
  float scale = 0.072F;
  Vector sink;
  Split split;
  bool float_output = false;
  bool fp8_products = false;
  std::uint8_t workspace_byte = 0xFF;  ///< What the workspace holds before the call.
  oracle::Bound bound = oracle::find_bound_violation;

  std::int32_t& index(int token, int slot) { return keys.indices[token * keys.slots + slot]; }
  double get_sink(int head) const { return sink.empty() ? oracle::minus_infinity : sink[head]; }
  oracle::AttentionState expected(int token) const;
};

/// For `append`, and then `read`. Both take bfloat16, or both float.
struct CacheProblem : Problem {
  Vector rows;
  bool float_rows = false;
};

/// One matrix per head. The values are E4M3 if there are scales, and bfloat16 otherwise.
struct Weights {
  int out = 0;
  int in = 0;
  int block_rows = 128;
  int block_columns = 128;
  Vector codes{};
  Vector scales{};

  int row_blocks() const { return (out + block_rows - 1) / block_rows; }
  int column_blocks() const { return (in + block_columns - 1) / block_columns; }
  oracle::Projection of_head(int head, bool quantize_activations) const;
};

struct DecodeProblem : AttentionProblem {
  Vector kv;
  int positions = 0;
  Vector freqs_cis;
  bool freqs_are_bf16 = false;
  bool half_split = false;
  oracle::RmsNorm norm;
  Weights w_uk;
  Weights w_uv;
  bool quantize_activations = false;
  bool omit_scale = false;

  /// The slot that a token is written to; -1 for padding and for a position that is a fault.
  int written_slot(int token) const;
  Vector expected_row(int token) const;
  /// Returns each token's output, given the cache as the op left it.
  std::vector<Vector> compute_expected_outputs(const oracle::Cache& written) const;

 private:
  oracle::Rotation rotation(int token) const;
};

struct Sequence {
  int cached;
  int new_tokens = 1;
};

struct Sizes {
  RowCodec codec{};
  int heads = 16;
  int slots = 133;
  int page_size = 64;
  std::vector<Sequence> sequences{{150}, {200, 2}};
  int padding_rows = 0;
  double row_deviation = 0.1;
  std::uint64_t seed = 2025;
};

struct LayerSizes {
  int non_rotary = 128;
  int value = 128;
  bool fp8_weights = true;
  int block_rows = 128;
  int block_columns = 128;
};

/// Sequences on shuffled pages in the middle one of three layers, with every slot of that layer filled.
Problem paged_problem(const Sizes& sizes, Random& random);
/// Each token has distinct positions of its own sequence, followed by -1 where the sequence is too short.
AttentionProblem logical_problem(const Sizes& sizes);
/// The same keys by their physical indices, with no batch.
AttentionProblem physical_problem(const Sizes& sizes);
/// Rows whose groups of 128 differ in size, from far below the smallest scale to far above 448.
CacheProblem cache_problem(const Sizes& sizes);
DecodeProblem decode_problem(const Sizes& sizes, const LayerSizes& layer = {});

}  // namespace winnow::test
