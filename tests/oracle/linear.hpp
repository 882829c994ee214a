// The vectors that the oracle works on, and the measures by which results are compared with it.
#pragma once

#include <span>
#include <vector>

namespace winnow::oracle {

using Vector = std::vector<double>;
using Rows = std::vector<Vector>;
using Span = std::span<const double>;

double dot(Span a, Span b);
Vector join(Span a, Span b);
/// Piece number `index` of `all`, cut into pieces of `size`.
inline Span piece(Span all, std::size_t index, std::size_t size) { return all.subspan(index * size, size); }

/// Both measures are 0 for equal vectors, zero ones included, and NaN if an element is.
double relative_l2(Span actual, Span reference);
/// 1 - 2<a,r> / (|a|^2 + |r|^2)
double cosine_distance(Span actual, Span reference);

}  // namespace winnow::oracle
