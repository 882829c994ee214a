// The layout of the `WorkspacePlan` of sparse MLA and compressed attention.
#pragma once

#include "attention/common/planning.hpp"
#include "attention/mla/attention.hpp"

namespace winnow::detail {

struct MlaWorkspace : PartialResults {
  using Problem = Attention;
  using Plan = AttentionPlan;
  using PartialResults::PartialResults;

  static AttentionPlan make_plan(const Checks& checks, const Device& device, const Attention& attention, Path path,
                                 const Split& split) {
    AttentionPlan plan = plan_attention(checks, device, attention, path, split);
    plan_row_conversion(device, attention, split, plan);
    return plan;
  }

  static AlignedCopies align_rows(Arena& workspace, Attention& attention, const Device& device, Path path) {
    const double rows = 1.0 * attention.tokens * attention.heads;
    const int row_width = attention.get_row_width();
    AlignedCopies copies;
    const bool has_aligned_kernel =
        attention.has_specialized_widths() || (device.runs_sm90 && !find_sm90_cache_reason(attention));
    if (device.is_gpu && path == Path::automatic && has_aligned_kernel && !attention.keys.biases &&
        rows_aligned(attention.keys.cache.storage, 16) &&
        AlignedCopies::can_hold(rows * row_width, rows * specialized_latent)) {
      copies.replace_input(workspace, attention.q, {1, attention.tokens, attention.heads, row_width});
      copies.replace_output(workspace, attention.output.values,
                            {1, attention.tokens, attention.heads, specialized_latent});
    }
    return copies;
  }
};

}  // namespace winnow::detail
