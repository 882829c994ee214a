// Typical and edge-case rows to sample from, and frequency tables for them.
#pragma once

#include <winnow/frequency_data.hpp>

#include <limits>
#include <span>
#include <vector>

#include "oracle/frequency.hpp"
#include "oracle/sampling.hpp"

namespace winnow::test {

inline constexpr float inf = std::numeric_limits<float>::infinity();
inline constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

/// Row r of a batch has shape number (first_shape + r) % row_shapes.
inline constexpr int row_shapes = 14;

/// `[batch, vocab]` logits. Shape 0 is 3 N(0, 1); the others are ties, ramps, outliers, infinities and NaNs.
std::vector<float> make_edge_case_logits(int batch, int vocab, std::uint64_t seed, int first_shape = 0);
/// Their exponentials, unnormalized, with some rows scaled down to subnormals and some values negative.
std::vector<float> make_edge_case_probs(int batch, int vocab, std::uint64_t seed, int first_shape = 0);

/// Returns the table of random histories of up to `length` tokens, which include some of each row's top tokens.
HostFrequencyData make_table(const std::vector<float>& logits, int vocab, int length, std::uint64_t seed);

template <class Vector>
auto get_row(Vector& values, std::size_t width, int row) {
  return std::span(values).subspan(row * width, width);
}

template <class Table>
auto get_segment(Table& table, int row) {
  return std::span(table.data).subspan(2 * table.offsets[row], 2 * (table.offsets[row + 1] - table.offsets[row]));
}

}  // namespace winnow::test
