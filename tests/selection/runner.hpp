// Runs problems through the library. Outputs start poisoned, and a write outside them fails the test.
#pragma once

#include <winnow/selection.hpp>

#include "problems.hpp"
#include "support/guarded_tensor.hpp"

namespace winnow::test {

inline constexpr std::int32_t poison = 12345;
inline constexpr float poison_score = poison;

struct RunOptions {
  Spacing spacing{};
  Path path = Path::automatic;
  std::size_t max_workspace_bytes = default_selection_workspace;
  Real type = Real::bf16;  ///< Of the keys or queries that are to be stored.
  bool pad_rows = true;
};

struct SelectionResult {
  Ints indices;
  Vector values{};
  Ints counts{};
  Ints status{};
  SelectionPlan plan{};
  Ints blocks{};
};

struct ScoreResult {
  Vector scores;
  Ints status;
};

template <class Exec>
class Runner {
 public:
  /// `scores` are values of `type`, in as many rows as there are `lengths`.
  static SelectionResult top_k(const Vector& scores, const Ints& lengths, int k, Real type = Real::f32,
                               Spacing spacing = {}, bool sort_by_value = false);
  static ScoreResult score(const Problem& problem, int columns, const RunOptions& options = {});
  /// The preceding kernel replaces `earlier_lengths` with the problem's, after the scoring kernel may have started.
  static ScoreResult score_with_late_lengths(const Problem& problem, const Ints& earlier_lengths);
  /// Tokens or regions, as the problem has them. A row of regions has k + 1 columns.
  static SelectionResult select(const Problem& problem, int k, const RunOptions& options = {});
  /// Both write into the problem's cache at its batch's positions, and return the status.
  static Ints append(Problem& problem, const Vector& keys, const RunOptions& options);
  static Ints summarize(Problem& problem, const Vector& keys, const Vector& gates, std::vector<float>& tails,
                        const RunOptions& options);
  /// `append` into a bfloat16 cache of zeros, whose values `stored` receives.
  static Ints append_bfloat16(const Problem& problem, const Vector& keys, Vector& stored, const RunOptions& options);
  /// With `weights`, the scales are written over them.
  static oracle::ScaledCodes quantize(const Vector& q, const Vector& weights, int heads, int width,
                                      const RunOptions& options);
};

}  // namespace winnow::test
