// Attention of one head over a list of cache rows, and the accuracy bounds relative to it.
#pragma once

#include <limits>
#include <string>
#include <vector>

#include "oracle/linear.hpp"

namespace winnow::oracle {

inline constexpr double minus_infinity = -std::numeric_limits<double>::infinity();

/// The result of one head, or the concatenation of several.
struct AttentionState {
  Vector out;
  Vector lse;

  void append(const AttentionState& more);
};

/// The values weighted by the softmax of the scores. One whose score is minus infinity is not read.
AttentionState softmax_average(const Vector& scores, const Rows& values, std::size_t width, double sink);

/// Keys are whole rows; values are their first `latent` elements.
AttentionState attend(Span query, const Rows& rows, int latent, double scale, double sink = minus_infinity);

/// Merges one head's states over disjoint sets of rows.
AttentionState merge(const std::vector<AttentionState>& parts, double sink = minus_infinity);

inline constexpr double max_cosine_distance = 5e-6;

/// Describes the first element that is within neither bound; empty if there is none.
std::string first_outlier(const char* name, Span actual, Span reference, double absolute, double relative);

/// Describes the first documented accuracy bound that `actual` violates; empty if there is none.
std::string find_bound_violation(const AttentionState& actual, const AttentionState& reference);

/// The same without the cosine bound.
std::string broken_element_bound(const AttentionState& actual, const AttentionState& reference);

/// Returns a head's query as `fp8_products` rounds it.
Vector round_query_to_fp8(Span query);

/// The bounds of `fp8_products`, for a reference that was computed with those queries.
std::string find_fp8_bound_violation(const AttentionState& actual, const AttentionState& reference);

using Bound = decltype(&find_bound_violation);

/// The cosine bound is on a mean over a row's elements: one bfloat16 rounding of a single element can reach 7.6e-6.
inline Bound bound_for_width(int width) { return width >= 128 ? find_bound_violation : broken_element_bound; }

}  // namespace winnow::oracle
