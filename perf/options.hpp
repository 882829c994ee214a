#pragma once

#include <string>
#include <vector>

namespace winnow::perf {

struct Options {
  std::vector<std::string> cases;  ///< Prefixes of listed cases, or whole names. Empty means all.
  std::string output;              ///< Empty means the device's file in perf/results.
  bool list = false;
  std::string path = "automatic";
  int num_partitions = 0;
  bool enable_pdl = true;
  int replays = 15;
  bool flush = false;
  bool eager = false;
};

/// Exits with a message after --help or an invalid option.
Options parse_options(int argc, char** argv);

}  // namespace winnow::perf
