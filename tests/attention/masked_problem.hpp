// A call of masked attention as plain data, which runs on every back end and path against the oracle.
#pragma once

#include <winnow/error.hpp>

#include <optional>
#include <vector>

#include "oracle/masked.hpp"
#include "support/guarded_tensor.hpp"

namespace winnow::test {

using Ints = std::vector<int>;
using oracle::Vector;

enum class Element { float32, bfloat16, float16, boolean };
enum class Custom { none, documents, stripes, slopes };

/// ((window or the first keys) and chunk and padding) and a tensor or a custom mask.
struct MaskChoice {
  static constexpr int causal = std::numeric_limits<int>::max();

  int window = 0;
  int first_keys = 0;
  int chunk = 0;
  Ints padding{};
  std::optional<oracle::MaskTensor> tensor{};  ///< Its values are exact in `element`.
  Element element = Element::bfloat16;
  bool rank_3 = false;
  bool mapped = false;  ///< The tensor goes through `make_tile_map` first.
  Custom custom = Custom::none;

  oracle::Bias bias() const;
};

/// Fills a tensor with whole tiles that are masked or zero, a diagonal, and areas of single masked entries and of
/// `bias` * N(0, 1).
oracle::MaskTensor make_mixed_tile_mask(oracle::MaskTensor t, Element element, double bias = 1);

struct MaskedProblem {
  Ints queries;  ///< By sequence. All equal, unless `ragged`.
  Ints keys;
  int heads = 2;
  int key_heads = 2;
  int width = 64;
  MaskChoice mask{};
  bool ragged = false;
  int extra_keys = 0;     ///< NaN, past every sequence of dense input and past the last of ragged input.
  int extra_queries = 0;  ///< Past the last sequence of ragged input.
  bool is_float16 = false;
  bool float_output = false;
  std::optional<float> scale{};
  Vector sink{};
  int partitions = 0;
  Spacing spacing{};
  bool poisons_masked_keys = false;  ///< Keys and values that no query of their sequence sees are NaN, Inf or huge.
  int bad_length = 0;  ///< If set, the op is told that the last sequence, which has no keys, has this many.
  std::uint64_t seed = 2025;
  int value_width = 0;  ///< 0 means `width`.

  int sequences() const { return static_cast<int>(queries.size()); }
  int get_value_width() const { return value_width > 0 ? value_width : width; }
  int slabs() const { return ragged ? 1 : sequences(); }
  int batch_queries() const;
  int batch_keys() const;
  /// Counted over all batch indices.
  int first_query(int sequence) const;
  int first_key(int sequence) const;
  int get_first_position(int sequence) const;
  /// `mask`, with the rows of its tensor mapped to these queries.
  oracle::Bias get_bias() const;
};

struct MaskedInputs {
  Vector q;
  Vector k;
  Vector v;
};

/// The result of one back end and path.
struct MaskedOutcome {
  std::string where;
  oracle::AttentionState state;
};

std::vector<MaskedOutcome> run_everywhere(const MaskedProblem& problem, const MaskedInputs& inputs);

void check(const MaskedProblem& problem);

}  // namespace winnow::test
