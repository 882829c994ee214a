#include "oracle/frequency.hpp"

#include <iterator>

namespace winnow::oracle {

bool count_token(std::span<std::int32_t> segment, std::int32_t token) {
  for (const std::int32_t sought : {token, -1}) {
    for (std::size_t i = 0; i < segment.size(); i += 2) {
      if (segment[i] != sought) continue;
      segment[i + 1] = sought == token ? segment[i + 1] + 1 : 1;
      segment[i] = token;
      return true;
    }
  }
  return false;
}

void penalize(std::span<float> logits, Segment repeated, Segment counted, const Penalty& penalty) {
  const auto change = [&](Segment segment, const auto& rule) {
    for (std::size_t i = 0; i < segment.size(); i += 2) {
      const std::int32_t token = segment[i];
      const std::int32_t count = segment[i + 1];
      if (count > 0 && token >= 0 && token < std::ssize(logits)) logits[token] = rule(logits[token], count);
    }
  };
  change(repeated, [&](float x, int /*count*/) { return x > 0 ? x / penalty.repetition : x * penalty.repetition; });
  change(counted,
         [&](float x, int count) { return x - (penalty.frequency * static_cast<float>(count) + penalty.presence); });
}

}  // namespace winnow::oracle
