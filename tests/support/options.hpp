// What every test program takes on its command line, besides Catch2's own options.
#pragma once

#include <cstdint>

namespace winnow::test {

struct Options {
  int cases = 100;
  std::uint64_t first_seed = 1;
  int steps = 300;
  bool device_only = false;
  int max_scratch_bytes =
      0;  ///< If positive, a GPU is described with this much shared memory, and as older than Hopper.
};

const Options& command_line();

}  // namespace winnow::test
