#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <optional>
#include <regex>
#include <stdexcept>

#include "bench.hpp"

namespace winnow::perf {
namespace {

struct Case {
  std::string name;
  Family::Run run;
  Fields fields;
  std::string suffixes;
};

std::optional<Case> parse_case(const std::string& name) {
  const std::string stem = name.substr(0, name.find('+'));
  const std::string suffixes = name.substr(stem.size());
  if (!std::regex_match(suffixes, std::regex(Variant::pattern))) return std::nullopt;
  for (const Family* family : Family::all()) {
    std::smatch match;
    if (std::regex_match(stem, match, std::regex(family->pattern))) {
      return Case{name, family->run, {{match.begin(), match.end()}}, suffixes};
    }
  }
  return std::nullopt;
}

/// The case of that whole name, or else the listed cases that start with it.
std::vector<Case> find_cases(const std::string& request) {
  if (const auto whole = parse_case(request)) return {*whole};
  std::vector<Case> cases;
  for (const Family* family : Family::all()) {
    for (const std::string& name : family->listed) {
      const auto listed = name.starts_with(request) ? parse_case(name) : std::nullopt;
      if (listed) cases.push_back(*listed);
    }
  }
  if (cases.empty()) throw std::invalid_argument(fmt::format("no case is or starts with '{}'; try --list", request));
  return cases;
}

/// "NVIDIA H100 80GB HBM3" gives h100.csv.
std::string get_results_file(const std::string& device) {
  std::smatch model;
  std::string stem = "host";
  if (on_gpu) stem = std::regex_search(device, model, std::regex(R"([A-Z]*\d+\w*)")) ? model.str() : "gpu";
  std::transform(stem.begin(), stem.end(), stem.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return fmt::format("perf/results/{}.csv", stem);
}

int run(const Options& options) {
  std::vector<Case> cases;
  for (const std::string& request : options.cases.empty() ? std::vector<std::string>{""} : options.cases) {
    for (const Case& matching : find_cases(request)) cases.push_back(matching);
  }
  if (options.list) {
    for (const Case& selected : cases) fmt::print("{}\n", selected.name);
    return 0;
  }

  const Kokkos::ScopeGuard kokkos;
  const std::string device = get_device_name();
  const std::string file = options.output.empty() ? get_results_file(device) : options.output;
  fmt::print("{} cases on {}, into {}\n", cases.size(), device, file);
  int status = 0;
  for (std::size_t done = 0; const Case& selected : cases) {
    fmt::print(stderr, "[{:>3}/{}] ", ++done, cases.size());
    try {
      Bench bench{options, Variant(selected.suffixes)};
      Measurement measured = selected.run(bench, selected.fields);
      bench.variant.check_used();
      measured.workspace_bytes = bench.ctx.workspace_bytes();
      measured.eager = bench.eager;
      print(selected.name, measured);
      record(file, selected.name, device, measured);
    } catch (const std::exception& error) {
      fmt::print(stderr, "{} FAILED: {}\n", selected.name, error.what());
      status = 1;
    }
  }
  return status;
}

}  // namespace
}  // namespace winnow::perf

int main(int argc, char** argv) try {
  return winnow::perf::run(winnow::perf::parse_options(argc, argv));
} catch (const std::exception& error) {
  fmt::print(stderr, "winnow_perf: {}\n", error.what());
  return 2;
}
