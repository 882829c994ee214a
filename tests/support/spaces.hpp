// Runs a test on every enabled execution space.
#pragma once

#include <Kokkos_Core.hpp>
#include <tuple>
#include <type_traits>
#include <utility>

#include "support/options.hpp"
#include "support/property.hpp"

namespace winnow::test {

using ExecutionSpaces = decltype(std::tuple_cat(
#ifdef KOKKOS_ENABLE_SERIAL
    std::declval<std::tuple<Kokkos::Serial>>(),
#endif
#ifdef KOKKOS_ENABLE_OPENMP
    std::declval<std::tuple<Kokkos::OpenMP>>(),
#endif
#ifdef KOKKOS_ENABLE_CUDA
    std::declval<std::tuple<Kokkos::Cuda>>(),
#endif
    std::tuple<>{}));

template <class Exec>
bool is_tested() {
  return std::is_same_v<Exec, Kokkos::DefaultExecutionSpace> || !command_line().device_only;
}

template <class Exec, class Visit>
void visit_if_tested(const Visit& visit) {
  if (!is_tested<Exec>()) return;
  INFO("on " << Exec::name());
  note_target(Exec::name());
  visit(Exec{});
}

template <class Visit, class... Spaces>
void visit_spaces(const Visit& visit, const std::tuple<Spaces...>* /*list*/) {
  (visit_if_tested<Spaces>(visit), ...);
}

/// Calls `visit` with an instance of each space under test.
template <class Visit>
void on_each_space(const Visit& visit) {
  visit_spaces(visit, static_cast<ExecutionSpaces*>(nullptr));
}

}  // namespace winnow::test

// NOLINTBEGIN(bugprone-macro-parentheses): `body` names a template.
#define WINNOW_TEST_ON_EACH_SPACE(name, tags, body)      \
  template <class TestType>                              \
  static void body();                                    \
  TEMPLATE_LIST_TEST_CASE(name, tags, ExecutionSpaces) { \
    if (is_tested<TestType>()) body<TestType>();         \
  }                                                      \
  template <class TestType>                              \
  static void body()
// NOLINTEND(bugprone-macro-parentheses)

/// A test case in which TestType is each execution space in turn. Use it inside namespace winnow::test.
#define TEST_ON_EACH_SPACE(name, tags) WINNOW_TEST_ON_EACH_SPACE(name, tags, WINNOW_JOIN(on_space_, __COUNTER__))
