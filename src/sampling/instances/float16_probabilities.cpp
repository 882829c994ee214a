#include "sampling/instances/instantiate.hpp"

WINNOW_INSTANTIATE_SAMPLER(ProbabilityRows<winnow::float16>)
