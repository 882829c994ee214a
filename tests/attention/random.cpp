// Random calls of masked attention, and through it of `make_tile_map`.
#include <limits>

#include "masked_problem.hpp"
#include "support/property.hpp"

namespace winnow::test {
namespace {

MaskedProblem sample_shape(CaseGenerator& draw) {
  MaskedProblem p{{}, {}};
  p.seed = draw.word();
  p.ragged = draw.sample_bool(0.4);
  p.width = draw.one_of({64, 128, 8 * draw.size(32), draw.size(256)});
  if (draw.sample_bool(0.3)) p.value_width = draw.one_of({128, 8 * draw.size(32), draw.size(256)});
  if (p.value_width == 128 && draw.sample_bool(0.7)) p.width = 192;
  p.key_heads = draw.size(3);
  // The bound is on the mean error, which needs enough elements.
  p.heads = p.key_heads * std::max(draw.size(8), 64 / p.get_value_width() / p.key_heads + 1);
  const int sequences = draw.size(4);
  const int width = std::max(p.width, p.value_width);
  const int queries = draw.size(std::min(200, 2 + 40000 / (p.heads * width * sequences)));
  const int keys = draw.size(std::clamp(8000000 / (queries * p.heads * (width + 64) * sequences), 8, 600));
  for (int b = 0; b < sequences; ++b) {
    p.queries.push_back(p.ragged && b > 0 ? draw.between(0, queries) : queries);
    p.keys.push_back(b > 0 && draw.sample_bool(0.5) ? draw.between(0, keys) : keys);
  }
  p.extra_keys = draw.sample_bool(0.3) ? draw.size(20) : 0;
  p.extra_queries = p.ragged && draw.sample_bool(0.3) ? draw.size(20) : 0;
  if (sequences > 1 && draw.sample_bool(0.2)) {
    p.keys.back() = 0;
    p.bad_length = draw.one_of({-1, std::numeric_limits<int>::min(), p.batch_keys() + 1, 1 << 30});
  }
  return p;
}

void sample_tensor(CaseGenerator& draw, MaskedProblem& p) {
  MaskChoice& mask = p.mask;
  mask.element = draw.one_of({Element::float32, Element::bfloat16, Element::float16, Element::boolean});
  mask.mapped = draw.sample_bool(0.3);
  oracle::MaskTensor tensor{draw.one_of({1, p.sequences()}), draw.one_of({1, p.heads}), p.queries[0], p.batch_keys()};
  mask.rank_3 = tensor.heads == 1 && draw.sample_bool(0.5);
  if (draw.sample_bool(0.3)) tensor.start_pos.resize(p.sequences());
  if (tensor.start_pos.empty() && draw.sample_bool(0.3)) tensor.rows = 1;
  for (int& start : tensor.start_pos) start = draw.between(-3, tensor.columns);
  tensor = make_mixed_tile_mask(tensor, mask.element);
  for (int left = draw.size(static_cast<int>(tensor.values.size())); left > 0; --left) {
    const double value = draw.one_of({oracle::minus_infinity, 0.0, mask.element == Element::boolean ? 0 : -1.5});
    draw.any(tensor.values) = value;
  }
  mask.tensor = tensor;
}

void sample_mask(CaseGenerator& draw, MaskedProblem& p) {
  MaskChoice& mask = p.mask;
  mask.window = draw.one_of({0, +MaskChoice::causal, draw.size(300)});
  if (mask.window > 0 && draw.sample_bool(0.15)) {
    mask.first_keys = draw.size(20);
    return;
  }
  if (draw.sample_bool(0.2)) mask.chunk = draw.size(300);
  if (draw.sample_bool(0.2)) mask.padding.resize(p.sequences());
  for (int& length : mask.padding) length = draw.between(0, p.batch_keys() + 2);
  if (draw.sample_bool(p.ragged ? 0.3 : 0.5)) sample_tensor(draw, p);
  // A custom mask's map covers the positions from 0.
  const bool from_0 = std::equal(p.queries.begin(), p.queries.end(), p.keys.begin(), std::less_equal{});
  if (p.ragged && !mask.tensor && from_0 && p.keys[0] <= 200 && draw.sample_bool(0.5)) {
    mask.custom = draw.one_of({Custom::documents, Custom::stripes, Custom::slopes});
  }
}

}  // namespace

PROPERTY("masked_attention") {
  MaskedProblem problem = sample_shape(draw);
  sample_mask(draw, problem);
  problem.is_float16 = draw.sample_bool(0.5);
  problem.float_output = draw.sample_bool(0.3);
  if (draw.sample_bool(0.2)) problem.scale = draw.one_of({0.0F, -0.1F, 0.05F, 0.3F});
  if (draw.sample_bool(0.3)) problem.sink.resize(problem.heads);
  for (double& sink : problem.sink) sink = draw.between(-12, 12) / 4.0;
  problem.partitions = draw.sample_bool(0.5) ? 0 : draw.size(7);
  problem.poisons_masked_keys = draw.sample_bool(0.4);
  problem.spacing = draw.spacing();
  check(problem);
}

}  // namespace winnow::test
