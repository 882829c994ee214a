// The host-side planning that the attention ops share: the split-KV heuristic, and the layout of the workspace.
#pragma once

#include <algorithm>

#include "primitives/aligned_copies.hpp"

namespace winnow::detail {

struct SplitProblem {
  std::int64_t work_count;      // Teams without splits.
  std::int64_t resident_teams;  // That run at once.
  int max_splits;
  /// Where key counts may differ, more teams than one wave keep the longest from ending long after the others. This is
  /// their number, or 0.
  std::int64_t balancing_teams = 0;
  int max_balancing_splits = max_splits;
};

/// Returns the number of splits that fills one wave, or if it is larger, the number for load balancing.
inline int plan_splits(const SplitProblem& problem) {
  const auto work_count = std::max<std::int64_t>(problem.work_count, 1);
  const auto filling = std::min<std::int64_t>(problem.resident_teams / work_count, problem.max_splits);
  const auto balancing =
      std::min<std::int64_t>({problem.balancing_teams / work_count, problem.max_balancing_splits, 16});
  return static_cast<int>(std::max<std::int64_t>({filling, balancing, 1}));
}

/// The sequence of an attention call: replace unaligned arguments by copies, plan for those, and size the workspace.
/// `Layout` has the types `Problem` and `Plan`, the constructor `(arena, problem, plan)`, which allocates the op's
/// buffers, and the static `make_plan(call, device, problem, path, split)` and `align_rows(arena, problem, device,
/// path)`, which modifies `problem`.
template <class Layout, class Exec>
class WorkspacePlan {
  using Problem = typename Layout::Problem;

 public:
  template <class Split>
  WorkspacePlan(const Call<Exec>& call, const Problem& problem, Path path, const Split& split)
      : call_(call), problem_(problem), path_(path) {
    Arena counter;
    Problem aligned = problem;
    Layout::align_rows(counter, aligned, call.device(), path);
    plan = Layout::make_plan(call, call.device(), aligned, path, split);
    bytes_ = counter.bytes() + get_layout_bytes<Layout>(aligned, plan);
  }

  /// Includes the converted inputs.
  [[nodiscard]] std::size_t get_bytes() const { return call_.input_bytes() + bytes_; }

  /// Starts the call, and calls `launch_kernels(problem, layout, faults)` between the copies of the inputs and the
  /// output.
  template <class Launch>
  void run(const Status<Exec>& status, std::int64_t status_rows, const Launch& launch_kernels) const {
    Arena arena = call_.workspace(bytes_);
    Problem aligned = problem_;
    const AlignedCopies copies = Layout::align_rows(arena, aligned, call_.device(), path_);
    const Layout layout(arena, aligned, plan);
    const FaultSink faults = call_.start(status, status_rows);
    copies.copy_inputs(call_);
    launch_kernels(aligned, layout, faults);
    copies.copy_output(call_);
  }

  typename Layout::Plan plan;

 private:
  const Call<Exec>& call_;
  Problem problem_;
  Path path_;
  std::size_t bytes_;
};

}  // namespace winnow::detail
