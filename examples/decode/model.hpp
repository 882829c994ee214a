// The parts of a decode step that are the model's and not Winnow's: the dense layers.
#pragma once

#include <winnow/types.hpp>

#include <cstdint>
#include <variant>
#include <vector>

#include "sizes.hpp"
#include "synthetic/indexer.hpp"

namespace demo {

namespace synthetic = winnow::synthetic;
using synthetic::Array;
using synthetic::Exec;
using winnow::bfloat16;
using Ints = std::vector<std::int32_t>;

/// One output of the dense layers: a contiguous View `[B, ...]`, for each sequence's latest token.
struct Projection {
  template <class View>
  Projection(const View& view)  // NOLINT(google-explicit-constructor)
      : data(view.data()), width(view.size() / view.extent(0)) {}

  std::variant<bfloat16*, float*> data;
  std::size_t width;
};

/// The indexer's queries before and after their quantization, and its choices.
struct IndexerBuffers {
  explicit IndexerBuffers(const Sizes& sizes);

  Array<bfloat16, 3> q;
  Array<winnow::float8_e4m3, 3> codes;
  Array<float, 2> weights;
  Array<std::int32_t, 2> indices;
};

class Model {
 public:
  Model(const Sizes& sizes, std::vector<Projection> projections, int value_width);

  /// Embeds `tokens [B]`, and writes the projections.
  void project_in(const Array<std::int32_t>& tokens) const;
  /// Adds the attention's output to the residual stream, and gives `logits [B, vocab]`.
  void project_out(const Array<bfloat16, 3>& attended, const Array<float, 2>& logits) const;

 private:
  std::vector<Projection> projections_;
  Array<float, 2> hidden_, projected_, attended_;
  Array<float, 2> w_in_, w_out_, w_vocab_;
};

}  // namespace demo
