#pragma once

#include "options.hpp"

namespace demo {

struct Sizes {
  int batch = 3;
  int tokens = 32;
  int context = 8192;
  int topk = 128;
  int layers = 3;
};

inline Sizes parse_sizes(int argc, char** argv) {
  Sizes sizes;
  const Preset large{"--step5", "Start from sizes meant for a GPU",
                     [&] { sizes = {.batch = 4, .tokens = 1024, .context = 65536, .topk = 512, .layers = 4}; }};
  parse_options(argc, argv,
                "Prefills ragged sequences through Step5-shaped attention layers, with and without the gather.", large,
                1 << 20,
                {
                    {"--batch", &sizes.batch, "Sequences"},
                    {"--tokens", &sizes.tokens, "New tokens of the first sequence; the others have fewer"},
                    {"--context", &sizes.context, "Cached tokens of the last sequence; the first has none"},
                    {"--topk", &sizes.topk, "Earlier regions that each query attends to"},
                    {"--layers", &sizes.layers, "Layers that share the plan"},
                });
  return sizes;
}

}  // namespace demo
