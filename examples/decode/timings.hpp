#pragma once

#include <fmt/core.h>

#include <Kokkos_Core.hpp>
#include <algorithm>
#include <map>
#include <string>
#include <vector>

namespace demo {

/// Wall time by op. It waits for each op, which an engine would not, so a GPU's times include the launch.
class Timings {
 public:
  template <class Op>
  void time(const std::string& name, const Op& op) {
    Kokkos::fence();
    const Kokkos::Timer timer;
    op();
    Kokkos::fence();
    const double seconds = timer.seconds();
    if (!seconds_.contains(name)) order_.push_back(name);
    seconds_[name].push_back(seconds);
  }

  void print_medians() {
    for (const std::string& name : order_) {
      std::vector<double>& times = seconds_[name];
      std::sort(times.begin(), times.end());
      fmt::print("  {:<42}{:>12.1f} us\n", name, 1e6 * times[times.size() / 2]);
    }
  }

 private:
  std::vector<std::string> order_;
  std::map<std::string, std::vector<double>> seconds_;
};

}  // namespace demo
