// The parameters, planner and launcher of the top-k kernels.
#pragma once

#include "core/call.hpp"
#include "selection/candidates.hpp"

namespace winnow::detail {

/// Returns the same elements, with a new second axis of extent 1.
template <class T, int Rank>
Strided<T, Rank + 1> as_one_group(const Strided<T, Rank>& tensor) {
  Strided<T, Rank + 1> result = with_leading_axis(tensor);
  std::swap(result.stride[0], result.stride[1]);
  return result;
}

template <int Rank>
StridedIndexOutput<Rank + 1> as_one_group(const StridedIndexOutput<Rank>& output) {
  return {as_one_group(output.low_words), output.is_int64};
}

/// The top-k of `rows` x `groups` lists of scores. The outputs' rows count from `first_row`, and the scores' from 0.
struct TopK {
  Strided<const std::uint8_t, 3> scores{};
  int score_bytes = sizeof(float);
  int rows = 0;
  int groups = 1;
  int size = 0;
  int k = 0;
  StridedIndexOutput<3> indices{};  // For regions, k + 1 columns.
  Strided<float, 2> values{};
  StridedIndexOutput<1> counts{};
  Strided<const std::int32_t, 1> lengths{};
  /// If this has a batch, it gives the lengths, and the launch must follow that of a scoring kernel.
  Candidates candidates{};
  int first_row = 0;
};

struct TopKPlan {
  Grid grid;
  int threads = 256;  // Of a team: 32, 256 or 512.
  int stages = 0;     // These two are a `CompactionPlan`.
  int capacity = 0;
  int cluster_lists = 1;  // The lists that divide one cluster's teams, in proportion to their lengths.
};

TopKPlan plan_top_k(const Device& device, const TopK& top_k, bool is_simt);

/// `T` is the type of the scores. Only float is instantiated for other files.
template <class T, class Exec>
void launch_top_k(const Call<Exec>& call, const TopK& top_k);

}  // namespace winnow::detail
