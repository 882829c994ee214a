#include "sampling/logit_rows.hpp"
#include "sampling/plan.hpp"

namespace winnow::detail {
WINNOW_INSTANTIATE_SAMPLER(LogitRows<bfloat16>)
}
