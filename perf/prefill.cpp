// gather/TYPE/SHAPE and region/TYPE/SHAPE, where SHAPE is [seqB][rowsR][_gG][_hH][_dD][_nN][_unsorted],
// block/MODEL/bB_sS and prefill_plan/rowsR. The rows are the last ones of B sequences, and sample their regions
// independently unless the case is +correlated.
#include <winnow/prefill.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <utility>

#include "bench.hpp"
#include "oracle/regions.hpp"
#include "support/generate.hpp"
#include "support/numbers.hpp"
#include "synthetic/cache.hpp"

namespace winnow::perf {

using synthetic::Array;
using synthetic::read_slice;
using test::generated;
using test::Normal;

namespace {

constexpr int context = 65536;

struct Shape {
  int sequences;
  int rows;
  int groups;
  int heads;
  int width;
  int columns;
  bool sorted = true;  // As selection leaves them.
  RegionLayout layout{};
  int selection_groups = groups;  // Or 1.
  bool is_correlated = false;
  Lengths lengths{};
  int page_size = 0;

  Shape apply_variant(Variant& variant) {
    if (std::min({sequences, rows, groups, heads, width, columns}) <= 0 ||
        rows + layout.region_size * columns > context) {
      throw std::invalid_argument(fmt::format("sizes must be positive, and rows + R N at most {}", context));
    }
    is_correlated = variant.is_correlated();
    lengths = variant.lengths(context, rows);
    page_size = variant.page_size();
    return *this;
  }
};

Shape parse_shape(Variant& variant, const Fields& fields) {
  return Shape{.sequences = fields.get_number(2, 1),
               .rows = fields.get_number(3, 32),
               .groups = fields.get_number(4, 1),
               .heads = fields.get_number(5, 16),
               .width = fields.get_number(6, 192),
               .columns = fields.get_number(7, 513),
               .sorted = fields.groups[8].empty()}
      .apply_variant(variant);
}

Shape parse_model_shape(Variant& variant, const Fields& fields) {
  const int sequences = fields.get_number(2);
  const int rows = sequences * fields.get_number(3);
  Shape minimax{sequences, rows, 4, 16, 128, 16, true, {128}};
  Shape qwen4{sequences, rows, 2, 8, 256, 513, true, {4, RegionBoundary::complete_regions}, 1};
  return (fields.groups[1] == "minimax" ? minimax : qwen4).apply_variant(variant);
}

/// One call's inputs. Its cache is its own, so that it finds L2 cold.
template <class Stored>
struct Inputs {
  static constexpr bool is_fp8 = sizeof(Stored) == 1;

  Shape shape;
  int page_size = shape.page_size;
  int sequence_pages = (context - 1) / page_size + 1;
  oracle::KvCodec codec;
  oracle::Ints owners;
  oracle::Ints positions;
  oracle::Ints regions;
  oracle::Ints block_table;
  double tokens = 0;           // Of one group.
  double distinct_tokens = 0;  // Of all groups.
  Array<Stored, 4> storage;
  KvCache<> cache;
  QueryRows<> rows;
  Array<std::int32_t, 3> device_regions;

  Inputs(const Shape& shape, std::uint64_t seed) : shape(shape) {
    if (is_fp8) codec = {oracle::e4m3, 0.003F, 0.002F};
    if (std::is_same_v<Stored, float16>) codec = {oracle::f16};
    const int pages = shape.sequences * sequence_pages;
    for (int page = 0; page < pages; ++page) block_table.push_back(test::shuffled(seed, page, pages));
    choose_regions(seed);
    storage =
        generated<Exec, Stored>(Normal{seed, is_fp8 ? 40 : 0.1F}, pages, shape.groups, page_size, 2 * shape.width);
    cache = {storage, test::to_view<Exec>(block_table, shape.sequences, sequence_pages)};
    if (is_fp8) cache = {cache.storage, cache.block_table, codec.k_scale, codec.v_scale};
    rows = {test::to_view<Exec>(owners), test::to_view<Exec>(positions)};
    device_regions = test::to_view<Exec>(regions, shape.rows, shape.selection_groups, shape.columns);
  }

  double row_bytes() const { return 2.0 * shape.width * sizeof(Stored); }

  /// Copies back the cache rows of one query.
  std::vector<oracle::Codes> cache_rows(int row, int group) const {
    const auto first =
        regions.begin() + (std::int64_t{row} * shape.selection_groups + group % shape.selection_groups) * shape.columns;
    const std::vector<std::int64_t> selected(first, first + shape.columns);
    std::vector<oracle::Codes> result;
    std::vector<Stored> page;
    int entry = -1;
    const oracle::RegionRule rule{shape.layout.region_size, shape.layout.boundary == RegionBoundary::complete_regions};
    for (const int position : oracle::region_positions(selected, positions[row], rule)) {
      if (std::exchange(entry, position / page_size) != position / page_size) {
        page = read_slice(storage, block_table[owners[row] * sequence_pages + entry]);
      }
      const Stored* stored = &page[(group * page_size + position % page_size) * 2 * shape.width];
      result.emplace_back(2 * shape.width);
      for (std::uint16_t& code : result.back()) code = stored++->bits;
    }
    return result;
  }

 private:
  /// Each slot has its own range of regions, and a row changes a quarter of its predecessor's slots.
  int get_correlated_region(std::uint64_t seed, int row, int group, int slot, int last_region) const {
    const auto get_word = [&] { return test::random_word(seed << 40 | (row * shape.groups + group), slot); };
    const int range = std::max(last_region / (shape.columns - 1), 1);
    while (row > 0 && owners[row - 1] == owners[row] && get_word() % 4 != 0) --row;
    return slot * range + static_cast<int>(get_word() / 4 % range);
  }

  void choose_regions(std::uint64_t seed) {
    const int region_size = shape.layout.region_size;
    std::vector<bool> seen(std::size_t{1} * (context / region_size + 1) * shape.sequences * shape.groups);
    for (int row = 0; row < shape.rows; ++row) {
      const int sequence_rows = (shape.rows + shape.sequences - 1) / shape.sequences;
      owners.push_back(row / sequence_rows);
      positions.push_back(shape.lengths.get_length(owners[row]) - sequence_rows + row % sequence_rows);
      tokens += static_cast<double>(selected_tokens(positions[row], shape.columns, shape.layout));
      const int last_region = static_cast<int>(shape.layout.get_own_region_start(positions[row])) / region_size;
      const int valid_count = std::min(last_region + 1, shape.columns);
      for (int group = 0; group < shape.selection_groups; ++group) {
        const std::uint64_t group_seed = seed << 40 | (row * shape.groups + group);
        regions.resize(regions.size() + shape.columns - valid_count, -1);
        for (int i = 1; i < valid_count; ++i) {
          regions.push_back(shape.is_correlated ? get_correlated_region(seed, row, group, i - 1, last_region)
                                                : test::shuffled(group_seed, i - 1, last_region));
        }
        if (shape.sorted) std::sort(regions.end() - (valid_count - 1), regions.end());
        regions.push_back(last_region);
        std::for_each(regions.end() - valid_count, regions.end(), [&](std::size_t region) {
          seen[(region * shape.sequences + owners[row]) * shape.groups + group] = true;
        });
      }
    }
    distinct_tokens = region_size * (shape.groups / shape.selection_groups) *
                      static_cast<double>(std::count(seen.begin(), seen.end(), true));
  }
};

template <class Stored>
std::vector<Inputs<Stored>> make_input_sets(Bench& bench, const Shape& shape, double written_bytes) {
  std::vector<Inputs<Stored>> sets{{shape, 1}};
  const int required = bench.get_input_set_count(sets[0].distinct_tokens * sets[0].row_bytes() + written_bytes,
                                                 static_cast<double>(sets[0].storage.size() * sizeof(Stored)));
  while (std::ssize(sets) < required) sets.emplace_back(shape, sets.size() + 1);
  return sets;
}

template <class Stored>
Measurement time_gather(Bench& bench, const Shape& shape) {
  using Output = std::conditional_t<std::is_same_v<Stored, float16>, float16, bfloat16>;
  const auto sets =
      make_input_sets<Stored>(bench, shape, 4.0 * shape.rows * shape.columns * region_tokens * shape.width);
  const auto chunk = make_prefill_chunks(bench.ctx, sets[0].positions, shape.columns - 1, {shape.rows}).front();
  const auto outputs =
      bench.variant.apply_alignment(test::allocate<Exec, Output>(sets.size(), 2, chunk.total_tokens, shape.width));
  const auto output = [&](int set, int half) { return Kokkos::subview(outputs, set, half, Kokkos::ALL, Kokkos::ALL); };
  const double us = bench.time(static_cast<int>(sets.size()), [&](int set) {
    const Inputs<Stored>& inputs = sets[set];
    gather_prefill_kv(bench.ctx, inputs.cache, inputs.rows,
                      Kokkos::subview(inputs.device_regions, Kokkos::ALL, 0, Kokkos::ALL), chunk, output(set, 0),
                      output(set, 1), {.enable_pdl = bench.options.enable_pdl});
  });

  for (const int set : {0, static_cast<int>(sets.size()) - 1}) {
    const int row = set == 0 ? shape.rows / 2 : shape.rows - 1;
    const auto expected = sets[set].cache_rows(row, 0);
    const auto written = [&](int half) {
      return test::to_vector(Array<Output>(&output(set, half).data()[std::int64_t{chunk.cu_k(row)} * shape.width],
                                           expected.size() * shape.width));
    };
    const std::vector<Output> halves[] = {written(0), written(1)};
    for (std::size_t token = 0; token < expected.size(); ++token) {
      const oracle::Codes codes = sets[set].codec.gathered(expected[token], oracle::bf16);
      for (int i = 0; i < 2 * shape.width; ++i) {
        if (halves[i / shape.width][token * shape.width + i % shape.width].bits == codes[i]) continue;
        throw std::runtime_error(fmt::format("row {}, token {} is not the oracle's", row, token));
      }
    }
  }
  return {us, sets[0].distinct_tokens / shape.groups * sets[0].row_bytes() + 4.0 * shape.width * chunk.total_tokens};
}

template <class Stored>
Measurement time_attention(Bench& bench, const Shape& shape) {
  using Real = std::conditional_t<std::is_same_v<Stored, float16>, float16, bfloat16>;
  const double query_bytes = 2.0 * shape.rows * shape.groups * shape.heads * shape.width;
  const auto sets = make_input_sets<Stored>(bench, shape, 2 * query_bytes);
  const float scale = 1 / std::sqrt(static_cast<float>(shape.width));
  std::vector<Array<Real, 4>> q;
  std::vector<Array<Real, 4>> output;
  std::vector<Array<float, 3>> lse;
  for (std::uint64_t set = 0; set < sets.size(); ++set) {
    q.push_back(bench.variant.apply_alignment(
        generated<Exec, Real>(Normal{~set, 1, 1}, shape.rows, shape.groups, shape.heads, shape.width)));
    output.push_back(
        bench.variant.apply_alignment(test::allocate<Exec, Real>(shape.rows, shape.groups, shape.heads, shape.width)));
    lse.push_back(test::allocate<Exec, float>(shape.rows, shape.groups, shape.heads));
  }
  RegionOptions<> options{
      .num_partitions = bench.options.num_partitions, .enable_pdl = bench.options.enable_pdl, .layout = shape.layout};
  const RegionPlan plan =
      plan_region_attention(bench.ctx, q[0], sets[0].cache, sets[0].rows, sets[0].device_regions, options);
  const double us = bench.time(static_cast<int>(sets.size()), [&](int set) {
    const Inputs<Stored>& inputs = sets[set];
    options.lse = lse[set];
    region_attention(bench.ctx, q[set], inputs.cache, inputs.rows, inputs.device_regions, scale, output[set], options);
  });

  for (const std::size_t set : {std::size_t{0}, sets.size() - 1}) {
    const int row = set == 0 ? shape.rows / 2 : shape.rows - 1;
    const int group = set == 0 ? 0 : shape.groups - 1;
    const auto read_group = [&](const auto& view) {
      const oracle::Vector all = test::upcast(read_slice(view, row));
      const oracle::Span slice = oracle::piece(all, group, all.size() / shape.groups);
      return oracle::Vector(slice.begin(), slice.end());
    };
    const std::string violation = find_bound_violation(
        {read_group(output[set]), read_group(lse[set])},
        sets[set].codec.attend(read_group(q[set]), shape.width, sets[set].cache_rows(row, group), scale));
    if (!violation.empty()) throw std::runtime_error(fmt::format("row {}: {}", row, violation));
  }
  return {us, sets[0].distinct_tokens * sets[0].row_bytes() + 2 * query_bytes,
          4 * sets[0].tokens * shape.groups * shape.heads * shape.width,
          fmt::format("{} x{}", plan.on_tensor_cores ? "tensor cores" : "plain", plan.num_partitions)};
}

/// Wall time on the host. Freeing the plan, which waits for its copy, is left out.
Measurement time_planning(Bench& bench, const Fields& fields) {
  const int rows = fields.get_number(1);
  const int topk = std::min(512, (1 << 28) / std::max(rows, 1) - 2);  // So that the total fits int32.
  std::vector<std::int32_t> positions(rows);
  for (int row = 0; row < rows; ++row) positions[row] = row % (1 << 20);
  const std::vector<std::int64_t> regions(topk + 1);
  const auto plan = [&] { return make_prefill_chunks(bench.ctx, positions, topk); };
  const double us = bench.time_allocating_call(plan);
  const auto chunks = plan();
  const auto prefix = chunks.back().cu_k;
  const int last_length = prefix(prefix.size() - 1) - prefix(prefix.size() - 2);
  expect(last_length == std::ssize(oracle::region_positions(regions, positions.back())), "the last row's length");
  return {us, 12.0 * rows};
}

template <class Time>
Measurement with_stored_type(const Fields& fields, const Time& time) {
  if (fields.groups[1] == "bf16") return time(bfloat16{});
  return fields.groups[1] == "f16" ? time(float16{}) : time(float8_e4m3{});
}

const std::string type_and_shape =
    R"(/(bf16|f16|fp8)/(?=.)(?:seq(\d+))?(?:_?rows(\d+))?(?:_g(\d+))?(?:_h(\d+))?(?:_d(\d+))?(?:_n(\d+))?(_unsorted)?)";

const Family gather("gather" + type_and_shape,
                    on_gpu ? Names{"gather/bf16/seq1", "gather/bf16/seq32", "gather/fp8/seq1", "gather/fp8/seq32"}
                           : Names{"gather/bf16/seq1", "gather/fp8/seq1"},
                    [](Bench& bench, const Fields& fields) {
                      return with_stored_type(fields, [&](auto stored) {
                        return time_gather<decltype(stored)>(bench, parse_shape(bench.variant, fields));
                      });
                    });

const Family attention("region" + type_and_shape,
                       on_gpu ? Names{"region/bf16/seq1", "region/bf16/seq32", "region/fp8/seq1", "region/fp8/seq32",
                                      "region/fp8/rows2048_g4", "region/fp8/rows2048_g4+correlated"}
                              : Names{"region/bf16/seq1", "region/fp8/seq1"},
                       [](Bench& bench, const Fields& fields) {
                         return with_stored_type(fields, [&](auto stored) {
                           return time_attention<decltype(stored)>(bench, parse_shape(bench.variant, fields));
                         });
                       });

const Family block(R"(block/(minimax|qwen4)/b(\d+)_s(\d+))",
                   on_gpu ? Names{"block/minimax/b32_s1", "block/minimax/b1_s2048+correlated", "block/qwen4/b32_s1",
                                  "block/qwen4/b1_s2048+correlated"}
                          : Names{"block/minimax/b1_s8", "block/qwen4/b1_s8"},
                   [](Bench& bench, const Fields& fields) {
                     return time_attention<bfloat16>(bench, parse_model_shape(bench.variant, fields));
                   });

const Family planning(R"(prefill_plan/rows(\d+))", {"prefill_plan/rows131072", "prefill_plan/rows1310720"},
                      time_planning);

}  // namespace
}  // namespace winnow::perf
