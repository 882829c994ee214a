#include "options.hpp"

#include <CLI/CLI.hpp>
#include <cstdlib>

namespace demo {

void parse_options(int argc, char** argv, const char* description, const Preset& preset, int max_size,
                   const std::vector<SizeOption>& sizes, const std::vector<ChoiceOption>& choices) {
  CLI::App app(description);
  app.add_flag_callback(preset.name, preset.apply, preset.meaning);
  for (const SizeOption& size : sizes) {
    app.add_option(size.name, *size.value, size.meaning)->capture_default_str()->check(CLI::Range(1, max_size));
  }
  for (const ChoiceOption& option : choices) {
    app.add_option(option.name, *option.value, option.meaning)
        ->capture_default_str()
        ->check(CLI::IsMember(option.choices));
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    std::exit(app.exit(error));
  }
}

}  // namespace demo
