// Must not compile: the kernels are precompiled, so a custom mask must go through make_tile_map.
#include "custom_masks.hpp"

const winnow::Mask<> mask = winnow::test::Documents{};
