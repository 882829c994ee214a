#pragma once

#include "attention/dense/blocks.hpp"

namespace winnow::detail {

inline constexpr int sm90_block_rows = 128;

/// Returns the first requirement of the sm90 kernel that `attention` violates, or nullptr if the kernel supports it.
const char* get_sm90_unsupported_reason(const MaskedAttention& attention);

template <class Exec>
void launch_sm90_masked_attention(const Call<Exec>& call, const MaskedAttention& attention, const Blocking& blocking);

}  // namespace winnow::detail
