#include "options.hpp"

#include <CLI/CLI.hpp>
#include <cstdlib>

namespace winnow::perf {

Options parse_options(int argc, char** argv) {
  Options options;
  CLI::App app("Times Winnow's ops on the default execution space, and checks their results.");
  app.option_defaults()->always_capture_default();
  app.add_option("cases", options.cases, "Prefixes of listed cases (mla/), or whole names (mla/fp8/b7_s1_h24_k512)");
  app.add_flag("--list", options.list, "Print the selected cases and stop");
  app.add_option("-o,--output", options.output, "CSV file to update (default: perf/results/h100.csv or host.csv)");
  app.add_option("--path", options.path, "Kernel to run")->check(CLI::IsMember({"automatic", "portable", "hopper"}));
  app.add_option("--partitions", options.num_partitions, "Splits per token in attention; 0 lets the library choose");
  app.add_flag("!--no-pdl", options.enable_pdl, "Turn dependent launch off");
  app.add_option("--replays", options.replays, "Timings to take the median of")->check(CLI::PositiveNumber);
  app.add_flag("--flush", options.flush, "Make few sets of inputs, and flush the caches before each timing");
  app.add_flag("--eager", options.eager, "On a GPU, also time the calls outside a graph");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    std::exit(app.exit(error));
  }
  return options;
}

}  // namespace winnow::perf
