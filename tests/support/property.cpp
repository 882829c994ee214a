#include "support/property.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <set>

#include "support/options.hpp"

namespace winnow::test {
namespace {

std::set<std::string> targets_of_case;

double uniform(std::uint64_t word) { return static_cast<double>(word >> 11) * 0x1p-53; }

}  // namespace

int CaseGenerator::between(int low, int high) {
  return static_cast<int>(low + static_cast<std::int64_t>(word() % (std::int64_t{high} - low + 1)));
}

bool CaseGenerator::sample_bool(double probability) { return uniform(word()) < probability; }

int CaseGenerator::size(int max_size) {
  int value = static_cast<int>(std::pow(max_size + 1.0, uniform(word())));
  if (const int tile = one_of({8, 16, 32, 64, 128, 1024}); value >= tile && sample_bool(0.6)) {
    value = value / tile * tile + between(-1, 1);
  }
  return std::clamp(value, 1, max_size);
}

int CaseGenerator::index_outside(int count) {
  using Limits = std::numeric_limits<int>;
  return one_of({-1, -2, Limits::min(), count, count + 1, 1 << 30, Limits::max()});
}

Spacing CaseGenerator::spacing() {
  const bool uses_int64 = sample_bool(0.3);
  if (sample_bool(0.3)) return {.uses_int64 = uses_int64};
  if (sample_bool(0.55)) return {16 * between(0, 3), 16 * between(0, 2), between(1, 3), uses_int64};
  return {between(0, 9), between(0, 9), between(1, 3), uses_int64};
}

void note_target(const std::string& name) { targets_of_case.insert(name); }

void check_property(const char* name, const std::function<void(CaseGenerator&)>& one_case) {
  const Options& options = command_line();
  std::map<std::string, int> counts;
  for (int i = 0; i < options.cases; ++i) {
    INFO("to repeat this case: --cases 1 --first-seed " << options.first_seed + i);
    CaseGenerator generator(options.first_seed + i);
    targets_of_case.clear();
    one_case(generator);
    for (const std::string& target : targets_of_case) ++counts[target];
  }
  std::string line = fmt::format("{} cases from seed {}: {}", options.cases, options.first_seed, name);
  for (const auto& [target, count] : counts) line += fmt::format(" [{}: {}]", target, count);
  fmt::print("{}\n", line);
}

}  // namespace winnow::test
