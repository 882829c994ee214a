#pragma once

#include "attention/mla/expanded/plan.hpp"

namespace winnow::detail {

/// Returns whether the kernels support the layer's weights and scale, and the layouts of q and the output.
bool supports_expansion(const Decode& decode, const ExpansionPlan& plan, const ExpansionBuffers& buffers);

/// Follows the kernel that writes the new rows. Afterwards `flags` says whether the absorbed route must run.
template <class Exec>
void run_expanded_route(const Call<Exec>& call, const Decode& decode, const ExpansionPlan& plan,
                        const ExpansionBuffers& buffers, RouteFlags* flags);

}  // namespace winnow::detail
