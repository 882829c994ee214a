// Copies a block's queries and weights to a consumer warpgroup's shared memory, by `cp.async`.
#pragma once

#include "primitives/async_copy.hpp"
#include "primitives/pin.hpp"
#include "selection/sm90/shared.hpp"

namespace winnow::detail::sm90::scoring {

/// The constructor computes the addresses and reads no input, so it may precede the wait for the primary kernel.
template <class Shape>
class QueryLoader {
 public:
  /// `thread` is the rank among the consumers.
  WINNOW_DEVICE QueryLoader(const Scoring& scoring, Shared<Shape>& shared, const ScoreBlock& block, unsigned thread)
      : scoring_(scoring) {
    const int warpgroup = thread / 128 % 2;
    thread %= 128;
    const int chunk = thread % 8;
    const int column = thread / 8;
    const int quad_lane = column % 8 / 2;
    const int token = Shape::get_token(warpgroup, quad_lane);
    const int head = quad_lane % Shape::token_lanes * Shape::lane_heads + column / 8 * 2 + column % 2;
    codes_target_ = shared.queries[warpgroup].at(column, chunk);
    codes_ = pin_in_register(scoring.q.at(block.row + token, 0, head) + 16 * chunk);
    head_count_ = token < block.tokens && 16 * chunk < scoring.keys.width ? scoring.heads - head : 0;
    query_token_count_ = block.tokens - token;

    const int weight_token = Shape::get_token(warpgroup, 0) + thread / Shape::heads;
    weights_target_ = shared.weights[warpgroup] + thread;
    weights_ = pin_in_register(scoring.weights.at(block.row + weight_token, 0) + thread % Shape::heads);
    token_count_ = static_cast<int>(thread % Shape::heads) < scoring.heads ? block.tokens - weight_token : 0;
  }

  /// Heads and tokens past the end become zero.
  WINNOW_DEVICE void start_copies() const {
#pragma unroll 4
    for (int i = 0; i < Shape::columns / 16; ++i) {
      const int token = 4 * i / Shape::heads;
      const int head = 4 * i % Shape::heads;
      const bool exists = head < head_count_ && (token == 0 || token < query_token_count_);
      const std::uint8_t* source =
          exists ? codes_ + token * scoring_.q.stride[0] + head * scoring_.q.stride[2] : scoring_.q.data;
      copy_async_16(static_cast<std::uint8_t*>(codes_target_) + i * 16 * key_width, source, exists);
    }
#pragma unroll
    for (int i = 0; i < Shape::columns; i += 128) {
      const bool exists = i / Shape::heads < token_count_;
      const float* source = exists ? weights_ + i / Shape::heads * scoring_.weights.stride[0] : scoring_.weights.data;
      copy_async_float(weights_target_ + i, source, exists);
    }
  }

 private:
  const Scoring& scoring_;
  void* codes_target_;
  const std::uint8_t* codes_;
  int head_count_;         // From this thread's first head on.
  int query_token_count_;  // From its first token on.
  float* weights_target_;
  const float* weights_;
  int token_count_;  // From that of this thread's first weight on.
};

}  // namespace winnow::detail::sm90::scoring
