// The projections of many tokens on sm90.
#pragma once

#include "attention/common/launch_predicate.hpp"
#include "attention/mla/new_tokens.hpp"
#include "attention/mla/projection/projection.hpp"

namespace winnow::detail {

/// The work of one launch: projections with equal numbers of tokens and heads, and an optional rotation of queries.
struct ProjectionLaunch {
  static constexpr int max_projections = 2;

  Projection projections[max_projections];
  int projection_count = 1;
  /// `rotation.rotated` tokens. It needs `can_rotate_in_projection`, and writes no cache row.
  NewTokens rotation{};
  LaunchPredicate predicate{};
  /// Optional, with a predicate: only so many of the projections' tokens are required.
  const std::uint32_t* token_count = nullptr;
};

/// Returns whether the sm90 kernel supports the weights, the input and the output of `projection`.
bool supports_sm90_projection(const Projection& projection);

bool can_rotate_in_projection(const NewTokens& rotation);

template <class Exec>
void launch_sm90_projections(const Call<Exec>& call, const char* label, const ProjectionLaunch& work);

}  // namespace winnow::detail
