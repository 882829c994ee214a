// Runs a problem on one back end and path. Only runner.cpp is compiled per back end, which keeps the build short.
#pragma once

#include <string>
#include <variant>

#include "problems.hpp"
#include "support/spaces.hpp"

namespace winnow::test {

template <class... Spaces>
std::variant<std::type_identity<Spaces>...> make_variant(const std::tuple<Spaces...>*);

struct Target {
  decltype(make_variant(static_cast<ExecutionSpaces*>(nullptr))) space;
  Path path;
  std::string name;
  // By default a small problem runs only on the sm90 kernel for 16 heads.
  int partitions = 0;  ///< Unless the problem has its own split.
  int heads = 0;       ///< Attention's heads are repeated until there are this many.
};

/// Every back end under test, on the portable path.
std::vector<Target> back_ends();
/// Those, and the Hopper path where there is one. It is forced, unless the widths or the alignment are unusual.
std::vector<Target> targets(const Problem& problem);

struct Outcome {
  Vector output;
  Vector lse;
  oracle::Cache cache;
  std::vector<Fault> status;
  std::optional<Error> error;  ///< From `check`.
};

enum class Report { by_throwing, by_status };

Outcome run(const Target& target, const AttentionProblem& problem, Report report = Report::by_throwing);
Outcome run(const Target& target, const DecodeProblem& problem, Report report = Report::by_throwing);
/// The output is what `read` returns.
Outcome run(const Target& target, const CacheProblem& problem, Report report = Report::by_throwing);

}  // namespace winnow::test
