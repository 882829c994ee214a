// The command line of an example whose options are sizes and choices.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace demo {

/// A flag that sets several sizes at once. Other options override it.
struct Preset {
  const char* name;
  const char* meaning;
  std::function<void()> apply;
};

struct SizeOption {
  const char* name;
  int* value;
  const char* meaning;
};

struct ChoiceOption {
  const char* name;
  std::string* value;
  const char* meaning;
  std::vector<std::string> choices;
};

/// Exits with a message after --help or an invalid option.
void parse_options(int argc, char** argv, const char* description, const Preset& preset, int max_size,
                   const std::vector<SizeOption>& sizes, const std::vector<ChoiceOption>& choices = {});

}  // namespace demo
