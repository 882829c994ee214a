// Property tests: one body, run on many random cases.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <random>
#include <string>

#include "support/catch.hpp"
#include "support/spacing.hpp"

namespace winnow::test {

/// The random choices of one case.
class CaseGenerator {
 public:
  explicit CaseGenerator(std::uint64_t seed) : engine_(seed) {}

  std::uint64_t word() { return engine_(); }
  /// Both ends included.
  int between(int low, int high);
  bool sample_bool(double probability);
  /// From 1 to `max_size`. Each doubling is as likely as the next, and sizes on or beside a tile's edge are common.
  int size(int max_size);
  /// Outside 0 to `count` - 1.
  int index_outside(int count);
  /// Most results keep the 16-byte alignment that the specialized kernels need.
  Spacing spacing();

  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[word() % choices.size()];
  }
  /// An element of a vector that is not empty.
  template <class Vector>
  auto& any(Vector& values) {
    return values[word() % values.size()];
  }

 private:
  std::mt19937_64 engine_;
};

/// Runs the cases that the command line asks for, and prints how many reached each target.
void check_property(const char* name, const std::function<void(CaseGenerator&)>& one_case);

/// Notes that the current case, if there is one, has run on this back end or path.
void note_target(const std::string& name);

}  // namespace winnow::test

#define WINNOW_PROPERTY(name, one_case)                             \
  static void one_case(CaseGenerator& draw);                        \
  TEST_CASE(name, "[property]") { check_property(name, one_case); } \
  static void one_case(CaseGenerator& draw)

#define WINNOW_JOIN_TOKENS(a, b) a##b
#define WINNOW_JOIN(a, b) WINNOW_JOIN_TOKENS(a, b)

/// A test whose body is one case, made from `generator`. Use it inside namespace winnow::test.
#define PROPERTY(name) WINNOW_PROPERTY(name, WINNOW_JOIN(one_case_, __COUNTER__))
