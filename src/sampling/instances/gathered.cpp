#include "sampling/instances/instantiate.hpp"

WINNOW_INSTANTIATE_SAMPLER(GatheredRows)
