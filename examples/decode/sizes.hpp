#pragma once

#include "options.hpp"
#include "synthetic/cache.hpp"

namespace demo {

struct Sizes {
  int batch = 4;
  int heads = 16;
  int keys = 512;
  int context = 4096;
  int vocab = 32000;
  int hidden = 256;
  int steps = 8;
  std::string model = "deepseek-v3.2";

  [[nodiscard]] int get_max_length() const { return context + steps; }
  [[nodiscard]] int get_page_count() const {
    return batch * ((get_max_length() - 1) / winnow::synthetic::page_size + 1);
  }
};

inline Sizes parse_sizes(int argc, char** argv) {
  Sizes sizes;
  const Preset large{
      "--deepseek", "Start from the sizes of DeepSeek-V3.2 (6 GB of weights; meant for a GPU)",
      [&] { sizes = {.batch = 32, .heads = 128, .keys = 2048, .context = 32768, .vocab = 129280, .hidden = 7168}; }};
  parse_options(argc, argv, "Decodes ragged sequences through one DeepSeek-shaped layer with generated weights.", large,
                1 << 24,
                {
                    {"--batch", &sizes.batch, "Sequences"},
                    {"--heads", &sizes.heads, "Attention heads"},
                    {"--keys", &sizes.keys, "Keys that each token attends to (K)"},
                    {"--context", &sizes.context, "Length of the longest sequence before the first step"},
                    {"--vocab", &sizes.vocab, "Vocabulary size"},
                    {"--hidden", &sizes.hidden, "Width of the residual stream"},
                    {"--steps", &sizes.steps, "Tokens to generate for each sequence"},
                },
                {{"--model", &sizes.model, "The attention layer", {"deepseek-v3.2", "deepseek-v4"}}});
  return sizes;
}

}  // namespace demo
