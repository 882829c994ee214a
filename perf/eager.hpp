// Calls on a GPU outside a graph.
#pragma once

#include <functional>

#include "bench.hpp"

namespace winnow::perf {

/// `enqueue` makes `calls` calls, which can be captured. `reset` runs untimed before it.
EagerTimes time_eager_calls(const Bench& bench, int calls, const std::function<void()>& enqueue,
                            const std::function<void()>& reset);

}  // namespace winnow::perf
