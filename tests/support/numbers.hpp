// Between the library's element types and the oracle's doubles. Also used by perf/ and examples/.
#pragma once

#include <winnow/cache.hpp>

#include <algorithm>
#include <cmath>
#include <type_traits>
#include <vector>

#include "oracle/cache_rows.hpp"
#include "oracle/formats.hpp"

namespace winnow::test {

template <class T>
inline constexpr oracle::FloatFormat format_of =
    std::is_same_v<T, bfloat16> ? oracle::bf16 : (std::is_same_v<T, float16> ? oracle::f16 : oracle::e4m3);

/// Rounds with the oracle's encoders, so that no test depends on the library's.
template <class T>
std::vector<T> downcast(oracle::Span values) {
  std::vector<T> elements;
  elements.reserve(values.size());
  for (const double value : values) {
    if constexpr (std::is_same_v<T, float>) {
      elements.push_back(static_cast<float>(value));
    } else {
      elements.push_back(T::from_bits(format_of<T>.encode(value)));
    }
  }
  return elements;
}

template <class T>
oracle::Vector upcast(const std::vector<T>& elements) {
  oracle::Vector values;
  values.reserve(elements.size());
  for (const T element : elements) {
    if constexpr (std::is_same_v<T, float>) {
      values.push_back(element);
    } else {
      values.push_back(format_of<T>.decode(element.bits));
    }
  }
  return values;
}

enum class Real { f32, bf16, f16 };

inline double rounded(double value, Real type) {
  if (type == Real::f32) return static_cast<float>(value);
  return (type == Real::bf16 ? oracle::bf16 : oracle::f16).round(value);
}

inline oracle::Vector rounded(oracle::Vector values, Real type) {
  for (double& value : values) value = rounded(value, type);
  return values;
}

/// Equality in which NaN equals NaN. It also keeps a failure from printing both ranges.
inline bool same_values(oracle::Span a, oracle::Span b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                    [](double x, double y) { return x == y || (std::isnan(x) && std::isnan(y)); });
}

inline CacheFormat library_format(oracle::RowFormat format) {
  if (format == oracle::RowFormat::fp8) return CacheFormat::fp8;
  return format == oracle::RowFormat::bf16 ? CacheFormat::bf16 : CacheFormat::fp8_scaled;
}

inline constexpr oracle::RowFormat row_formats[] = {oracle::RowFormat::fp8, oracle::RowFormat::fp8_scaled,
                                                    oracle::RowFormat::bf16};

}  // namespace winnow::test
