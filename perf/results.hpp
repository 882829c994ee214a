#pragma once

#include <cstddef>
#include <optional>
#include <string>

namespace winnow::perf {

/// Per call, outside a graph.
struct EagerTimes {
  double us;
  double added_host_us;  ///< Beyond the host's time for the same launches without the library.
};

struct Measurement {
  double us = 0;          ///< Per call.
  double bytes = 0;       ///< That one call must read and write.
  double flops = 0;       ///< Of one call's matrix products.
  std::string note = {};  ///< Such as the path taken. No commas.
  std::size_t workspace_bytes = 0;
  std::optional<EagerTimes> eager = {};
};

/// Adds or replaces one case's row in a CSV file, and keeps the other rows.
void record(const std::string& file, const std::string& name, const std::string& device, const Measurement& measured);

void print(const std::string& name, const Measurement& measured);

}  // namespace winnow::perf
