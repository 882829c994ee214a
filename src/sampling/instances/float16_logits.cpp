#include "sampling/instances/instantiate.hpp"

WINNOW_INSTANTIATE_SAMPLER(LogitRows<winnow::float16>)
