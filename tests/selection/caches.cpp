#include <cmath>

#include "runner.hpp"
#include "support/batches.hpp"
#include "support/errors.hpp"
#include "support/numbers.hpp"
#include "support/spaces.hpp"

namespace winnow::test {
namespace {

/// Returns bfloat16 rows whose magnitudes span many scales. The first row is zero.
Vector make_scaled_rows(int rows, int width, unsigned seed = 3) {
  Vector values = make_normals(std::size_t{1} * rows * width, seed);
  for (int i = 0; i < rows * width; ++i) {
    values[i] = i < width ? 0 : oracle::bf16.round(std::ldexp(values[i], i / width % 7 * 5 - 15));
  }
  return values;
}

template <class Exec>
Ints check_append(Problem problem, const Vector& keys, const RunOptions& options) {
  Problem expected = problem;
  Vector expected_bfloat16(problem.codes.size());
  std::vector<Fault> faults;
  for (int row = 0; row < problem.rows; ++row) {
    const auto place = problem.batch.place(row);
    const int slot = place ? problem.slot(place->sequence, place->position) : -1;
    faults.push_back(write_fault(problem.batch, row, slot >= 0));
    if (slot < 0) continue;
    const oracle::ScaledCodes key = oracle::quantize(oracle::piece(keys, row, problem.width));
    std::copy(key.codes.begin(), key.codes.end(), expected.codes.begin() + slot * problem.width);
    expected.scales[slot] = key.factors[0];
    std::ranges::copy(oracle::piece(keys, row, problem.width), expected_bfloat16.begin() + slot * problem.width);
  }
  const Ints status = Runner<Exec>::append(problem, keys, options);
  CHECK((problem.codes == expected.codes));
  CHECK(same_values(problem.scales, expected.scales));
  CHECK(status == statuses(faults));
  Vector stored;
  CHECK(Runner<Exec>::append_bfloat16(problem, keys, stored, options) == status);
  CHECK((stored == expected_bfloat16));
  return status;
}

/// Two sequences' tokens, of which each call of `append_tokens` summarizes the next few.
struct Stream {
  int length = 45;
  int width = 200;
  int page_keys = 2;
  RunOptions options{{1, 3}};

  Problem cache{
      {.batch = {{0, length, 2 * length}, {0, 0}}, .groups = 1, .heads = 1, .width = width, .page_keys = page_keys}};
  Vector keys = rounded(make_normals(2 * length * width, 1), Real::bf16);
  Vector gates = make_normals(keys.size(), 2, 3);
  std::vector<float> tails = std::vector<float>(2 * 8 * 2 * width, NAN);
  Ints appended{0, 0};

  template <class Exec>
  Ints append_tokens(const Ints& counts) {
    Vector new_keys;
    Vector new_gates;
    cache.batch = {{0}, appended};
    for (int b = 0; b < 2; ++b) {
      for (const int end = std::min(appended[b] + counts[b], length); appended[b] < end; ++appended[b]) {
        new_keys = oracle::join(new_keys, oracle::piece(keys, b * length + appended[b], width));
        new_gates = oracle::join(new_gates, oracle::piece(gates, b * length + appended[b], width));
      }
      cache.batch.offsets.push_back(static_cast<int>(new_keys.size()) / width);
    }
    cache.rows = cache.batch.offsets.back();
    return Runner<Exec>::summarize(cache, new_keys, new_gates, tails, options);
  }

  /// Of the last call of `append_tokens`.
  std::vector<Fault> faults() const {
    std::vector<Fault> all;
    for (int row = 0; row < cache.rows; ++row) {
      const oracle::Place place = cache.batch.place(row).value_or(oracle::Place{});
      const bool starts_region = place.position % 8 == 0 || row == cache.batch.offsets[place.sequence];
      const bool stores = starts_region && place.position / 8 < place.sequence_length / 8;
      all.push_back(stores && cache.slot(place.sequence, place.position / 8) < 0 ? Fault::unmapped_page : Fault::none);
    }
    return all;
  }

  Bytes expected() const {
    Bytes codes = cache.codes;
    for (int region = 0; region < 2 * (length / 8); ++region) {
      oracle::Rows region_keys;
      oracle::Rows region_gates;
      for (int i = 0; i < 8; ++i) {
        const int token = region % 2 * length + region / 2 * 8 + i;
        region_keys.push_back(oracle::join(oracle::piece(keys, token, width), {}));
        region_gates.push_back(oracle::join(oracle::piece(gates, token, width), {}));
      }
      const Bytes summary = oracle::summarize(region_keys, region_gates);
      const int slot = cache.slot(region % 2, region / 2);
      if (slot >= 0) std::copy(summary.begin(), summary.end(), codes.begin() + slot * width);
    }
    return codes;
  }
};

}  // namespace

TEST_ON_EACH_SPACE("append_index_keys writes the oracle's codes and scales, and nothing else", "[index_cache]") {
  Problem problem({.batch = {{0, 5, 5, 9}, {14, 3, 29}},
                   .heads = 1,
                   .width = GENERATE(128, 5, 256),
                   .page_keys = 16,
                   .padding_rows = 1});
  problem.page_table[2 * problem.max_pages + 2] = -1;
  const Vector keys = make_scaled_rows(problem.rows, problem.width);
  CHECK(check_append<TestType>(problem, keys, {GENERATE(Spacing{}, Spacing{1, 3})}) ==
        Ints{0, 0, 0, 0, 0, 0, 0, 0, static_cast<int>(Fault::unmapped_page), 0});
}

PROPERTY("append_index_keys") {
  Problem problem({.batch = generate_batch(draw, 40, 40, 9),
                   .heads = 1,
                   .width = draw.sample_bool(0.4) ? 128 : draw.size(max_index_width),
                   .page_keys = draw.size(64),
                   .padding_rows = draw.between(0, 2)});
  if (draw.sample_bool(0.25)) corrupt_page_table(draw, problem.page_table, problem.pages);
  if (draw.sample_bool(0.25)) corrupt_batch(draw, problem.batch, problem.rows);
  const RunOptions options{.spacing = draw.spacing(), .type = draw.one_of({Real::f32, Real::bf16})};
  const Vector keys = make_scaled_rows(problem.rows, problem.width, draw.word());
  on_each_space([&]<class Exec>(const Exec& /*space*/) { check_append<Exec>(problem, keys, options); });
}

PROPERTY("quantize_index_queries") {
  const int heads = draw.size(70);
  const int width = draw.sample_bool(0.4) ? 128 : draw.size(max_index_width);
  const int rows = draw.size(5) * heads;
  const RunOptions options{.spacing = draw.spacing(), .type = draw.one_of({Real::f32, Real::bf16})};
  const Vector q = make_scaled_rows(rows, width, draw.word());
  const Vector weights = draw.sample_bool(0.5) ? make_normals(rows, draw.word()) : Vector{};
  oracle::ScaledCodes expected;
  for (int row = 0; row < rows; ++row) {
    const oracle::ScaledCodes quantized = oracle::quantize(oracle::piece(q, row, width));
    expected.codes.insert(expected.codes.end(), quantized.codes.begin(), quantized.codes.end());
    expected.factors.push_back(quantized.factors[0] * (weights.empty() ? 1 : weights[row]));
  }
  on_each_space([&]<class Exec>(const Exec& /*space*/) {
    const oracle::ScaledCodes actual = Runner<Exec>::quantize(q, weights, heads, width, options);
    CHECK((actual.codes == expected.codes));
    CHECK(actual.factors == expected.factors);
  });
}

TEST_ON_EACH_SPACE("summarize_regions writes the oracle's codes, however the tokens are chunked", "[index_cache]") {
  Stream stream;
  // One gate is so large that the other channels' sums fall to the lower bound of 1e-20.
  stream.gates[9 * stream.width + 4] = 52;
  const Bytes expected = stream.expected();
  const Ints counts = GENERATE(Ints{45, 45}, Ints{1, 8}, Ints{3, 13}, Ints{23, 7});
  while (stream.appended != Ints(2, stream.length)) {
    const Ints status = stream.append_tokens<TestType>(counts);
    CHECK(status == Ints(status.size()));
  }
  CHECK((stream.cache.codes == expected));
}

TEST_ON_EACH_SPACE("summarize_regions skips the regions of an unmapped page", "[index_cache]") {
  Stream stream;
  stream.cache.page_table[1] = -1;
  const Bytes expected = stream.expected();
  Ints faults(2 * stream.length);
  faults[16] = faults[24] = static_cast<int>(Fault::unmapped_page);
  CHECK(stream.append_tokens<TestType>({45, 45}) == faults);
  CHECK((stream.cache.codes == expected));
}

PROPERTY("summarize_regions") {
  Stream start{draw.between(1, 50),
               draw.size(max_index_width),
               draw.size(8),
               {.spacing = draw.spacing(), .type = draw.one_of({Real::f32, Real::bf16})}};
  // Every weight is 0 or 1 and every sum is exact, so that float rounding cannot change an FP8 value.
  for (double& key : start.keys) key = draw.between(-127, 127) / 16.0;
  for (double& gate : start.gates) gate = draw.sample_bool(0.7) ? 3 : -1024;
  if (draw.sample_bool(0.3)) corrupt_page_table(draw, start.cache.page_table, start.cache.pages);
  const Bytes expected = start.expected();
  const Ints counts{draw.between(start.length / 6 + 1, start.length), draw.between(start.length / 6 + 1, start.length)};
  on_each_space([&]<class Exec>(const Exec& /*space*/) {
    Stream stream = start;
    while (stream.appended != Ints(2, stream.length)) {
      const Ints status = stream.append_tokens<Exec>(counts);
      CHECK(status == statuses(stream.faults()));
    }
    CHECK((stream.cache.codes == expected));
  });
}

}  // namespace winnow::test
