// Frequency tables and penalties, one sequence at a time.
#pragma once

#include <cstdint>
#include <span>

namespace winnow::oracle {

/// A segment is token, count, token, count, ...
using Segment = std::span<const std::int32_t>;

/// Returns false, and changes nothing, if the segment is full.
bool count_token(std::span<std::int32_t> segment, std::int32_t token);

struct Penalty {
  float repetition = 1;
  float frequency = 0;
  float presence = 0;
};

/// Each operation rounds to float. Tokens outside the row are skipped.
void penalize(std::span<float> logits, Segment repeated, Segment counted, const Penalty& penalty);

}  // namespace winnow::oracle
