#include "oracle/linear.hpp"

#include <cmath>
#include <functional>
#include <numeric>
#include <stdexcept>

namespace winnow::oracle {
namespace {

template <class Term>
double sum_over_pairs(Span a, Span b, Term term) {
  if (a.size() != b.size()) throw std::invalid_argument("oracle: vectors of different lengths");
  return std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0, std::plus{}, term);
}

double squared_distance_over(Span a, Span b, double divisor) {
  const double squared = sum_over_pairs(a, b, [](double x, double y) { return (x - y) * (x - y); });
  return squared == 0 ? 0 : squared / divisor;
}

}  // namespace

double dot(Span a, Span b) { return sum_over_pairs(a, b, std::multiplies{}); }

Vector join(Span a, Span b) {
  Vector both(a.begin(), a.end());
  both.insert(both.end(), b.begin(), b.end());
  return both;
}

double relative_l2(Span actual, Span reference) {
  return std::sqrt(squared_distance_over(actual, reference, dot(reference, reference)));
}

double cosine_distance(Span actual, Span reference) {
  return squared_distance_over(actual, reference, dot(actual, actual) + dot(reference, reference));
}

}  // namespace winnow::oracle
