// The checked arguments of mla_decode, which both of its routes take.
#pragma once

#include "attention/mla/attention.hpp"
#include "attention/mla/new_tokens.hpp"
#include "attention/mla/projection/projection.hpp"

namespace winnow::detail {

inline constexpr std::size_t max_decode_workspace_bytes = std::size_t{192} << 20;

/// All members are for the whole call. A route sets their pointers to its own buffers.
struct Decode {
  Attention attention;
  NewTokens new_tokens;
  Projection absorb;   // By w_uk. Its input is q.
  Projection project;  // By w_uv. Its output is the call's.
};

}  // namespace winnow::detail
