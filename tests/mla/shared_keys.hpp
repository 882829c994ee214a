// Problems that reach key sharing between adjacent tokens.
#pragma once

#include <iterator>

#include "checks.hpp"
#include "support/two_sm_scope.hpp"

namespace winnow::test {

/// The sm90 kernel shares keys from this many slots and, with two SMs, tokens on.
inline constexpr int min_sharing_slots = 512;
inline constexpr int min_sharing_tokens = 32;

/// Gives each token up to `key_count` distinct keys in random slots, of which `replaced_count` are not its
/// predecessor's.
inline void correlate_indices(AttentionProblem& problem, int key_count, int replaced_count, Random& random) {
  const Ints pool = random.sample(problem.cache.slots(), problem.cache.slots());
  std::fill(problem.keys.indices.begin(), problem.keys.indices.end(), -1);
  for (int token = 0; token < problem.tokens; ++token) {
    const auto location = problem.place(token);
    const int limit = location ? location->sequence_length : problem.cache.slots();
    Ints candidates;
    std::copy_if(pool.begin(), pool.end(), std::back_inserter(candidates), [&](int index) { return index < limit; });
    const Ints slots = random.sample(std::min(key_count, limit), problem.keys.slots);
    for (int i = 0; i < std::ssize(slots); ++i)
      problem.index(token, slots[i]) = candidates[(token * replaced_count + i) % limit];
  }
}

}  // namespace winnow::test
