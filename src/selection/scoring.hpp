// The parameters and launchers of the two scoring kernels.
#pragma once

#include "cache/index_keys.hpp"
#include "core/call.hpp"
#include "selection/candidates.hpp"

namespace winnow::detail {

/// One pass over the rows [`first_row`, `end_row`) of a batch.
struct Scoring {
  Strided<const std::uint8_t, 4> q;  // [row, group, head, column], in bytes.
  Strided<const float, 3> weights;   // Optional.
  int groups;
  int heads;
  IndexKeys keys;
  Candidates candidates;
  IndexFormat query_format = IndexFormat::e4m3;
  Strided<const std::uint8_t, 4> query_scales{};  // Like `q`, for MXFP4.
  bool applies_relu = true;
  int first_row = 0;
  int end_row = 0;
  Strided<float, 3> scores{};  // [row - first_row, group, candidate]
  int padded_columns = 0;      // Up to these, NaN follows a row's scores.
  bool precedes_top_k = false;
  bool ranks_nan_lowest = false;
  FaultSink faults{};
};

struct ScoringPlan {
  Grid grid;
  int block_tokens;
};

ScoringPlan plan_portable_scoring(const Device& device, const Scoring& scoring, bool is_simt);

template <class Exec>
void launch_portable_scoring(const Call<Exec>& call, const Scoring& scoring);

/// Returns whether the sm90 kernel supports the kind of keys and queries, whatever their sizes and strides.
inline bool has_sm90_operands(const Scoring& scoring) {
  return scoring.keys.scales && scoring.weights && scoring.query_format == IndexFormat::e4m3 && scoring.groups == 1 &&
         scoring.candidates.key_shift == 0;
}

/// Returns the first requirement of the sm90 kernel that `scoring` violates, or nullptr if there is none.
const char* get_sm90_scoring_unsupported_reason(const Scoring& scoring);

template <class Exec>
void launch_sm90_scoring(const Call<Exec>& call, const Scoring& scoring);

}  // namespace winnow::detail
