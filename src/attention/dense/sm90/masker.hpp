// Applies the mask to a consumer warp's scores.
#pragma once

#include "attention/dense/sm90/shared.hpp"
#include "attention/dense/warp_rows.hpp"
#include "gemm/warp_tile.hpp"

namespace winnow::detail::sm90::masked {

template <class Scratch>
class Masker {
 public:
  using Scores = MmaWarpTile<Scratch::tile_keys>;

  WINNOW_DEVICE Masker(const Params& params, Scratch& shared, int warp, int lane)
      : params_(params), shared_(shared), warp_(warp), lane_(lane) {}

  WINNOW_DEVICE WarpRows<Scores> get_rows(const WorkItem& item) const {
    return {{params_.attention, params_.blocking, item.block}, 16 * warp_, lane_};
  }

  WINNOW_DEVICE void apply(Scores& scores, const WorkItem& item, int flags) {
    if ((flags & (WorkItem::masks_start | WorkItem::masks_end)) != 0) return apply_window(scores, item.bounds, flags);
    if (WorkItem::has(flags, MaskStrategy::computed)) {
      if (Scratch::is_expanded || params_.bias_path == BiasPath::direct) {
        get_rows(item).add_bias(scores, item.column, params_.unit);
      } else if (params_.attention.mask.stored.encoding == MaskEncoding::float16) {
        add_staged_bias<float16>(scores, item);
      } else {
        add_staged_bias<bfloat16>(scores, item);
      }
    }
    if (WorkItem::has(flags, MaskStrategy::bitmask | MaskStrategy::out_of_bounds)) {
      get_rows(item).apply_mask(scores, item.column, static_cast<MaskStrategy>(flags));
    }
  }

 private:
  /// Most tiles contain only one end of their window.
  WINNOW_DEVICE void apply_window(Scores& scores, MaskBounds bounds, int flags) const {
    const int shift = Scores::get_column_offset(lane_);
    int tokens[Scores::thread_rows];
#pragma unroll
    for (int r = 0; r < Scores::thread_rows; ++r)
      tokens[r] = params_.blocking.get_row(16 * warp_ + Scores::row_of(lane_, r)).token;
    if ((flags & WorkItem::masks_start) != 0) {
      scores.for_each([&](int r, int offset, float& score) {
        score = offset >= bounds.first + tokens[r] - shift ? score : -infinity;
      });
    }
    if ((flags & WorkItem::masks_end) != 0) {
      scores.for_each([&](int r, int offset, float& score) {
        score = offset < min(bounds.last + tokens[r], bounds.key_count) - shift ? score : -infinity;
      });
    }
  }

  /// Adjacent lanes load adjacent elements. In the accumulator's layout, each load would touch eight cache lines.
  template <class Bias>
  WINNOW_DEVICE void stage_bias(const WorkItem& item) const {
    constexpr int rows_at_once = 8;
    constexpr int row_loads = Scores::columns / 32;
    const QueryBlock& block = item.block;
    const auto [token, head] = params_.blocking.get_row(16 * warp_ + lane_ % 16);
    const MaskSegment lane_segment = params_.attention.mask.stored.segment(
        {block.sequence, block.first_head + head, block.position + token, item.column});
#pragma unroll 1
    for (int first = 0; first < 16; first += rows_at_once) {
      std::uint16_t loaded[rows_at_once][row_loads];
#pragma unroll
      for (int r = 0; r < rows_at_once; ++r) {
        const std::uintptr_t start = __shfl_sync(~0U, reinterpret_cast<std::uintptr_t>(lane_segment.data), first + r);
        const MaskSegment row{reinterpret_cast<const void*>(start), __shfl_sync(~0U, lane_segment.count, first + r)};
#pragma unroll
        for (int i = 0; i < row_loads; ++i) loaded[r][i] = row.at<Bias>(32 * i + lane_).bits;
      }
#pragma unroll
      for (int i = 0; i < rows_at_once * row_loads; ++i) {
        const int column = i % row_loads * 32 + lane_;
        void* chunk =
            shared_.get_bias(warp_ / 4)[i % row_loads / 2].at(warp_ % 4 * 16 + first + i / row_loads, column % 64 / 8);
        static_cast<std::uint16_t*>(chunk)[column % 8] = loaded[i / row_loads][i % row_loads];
      }
    }
    __syncwarp();
  }

  /// A masking bias becomes -inf, so that no score can cancel it.
  template <class Bias>
  WINNOW_DEVICE void add_staged_bias(Scores& scores, const WorkItem& item) {
    Pipeline<1>& pipeline = shared_.bias_pipelines[warp_ / 4];
    const FragmentRows<group_rows> rows(shared_.get_bias(warp_ / 4), warp_ % 4 * 16, lane_);
    const bool is_copied = params_.bias_path == BiasPath::tma;
    is_copied ? pipeline.consumer_wait(bias_tile_index_++) : stage_bias<Bias>(item);
    // A bfloat16 bias up to `hiding_bias` overflows to -inf. So does its negation to +inf, which requests the retry.
    constexpr float overflow_factor = std::is_same_v<Bias, float16> ? 1 : -0x1p127F / hiding_bias * 2;
    const float bias_factor = params_.unit.per_bias * (1 / overflow_factor);
    typename Scores::Weights bias;
#pragma unroll
    for (int i = 0; i < Scores::columns / 16; ++i) bias.steps[i] = load_fragment(rows.at_k_block(i));
#pragma unroll
    for (int i = 0; i < Scores::size; i += 2) {
      std::uint32_t bits = bias.steps[i / 8].matrix[i / 2 % 4];
      if constexpr (std::is_same_v<Bias, float16>) {
        const auto lowest = bit_cast<__half2>(0x10001U * lowest_float16);
        bits += __heq2_mask(bit_cast<__half2>(bits), lowest) & 0x10001U;  // The next bit pattern is -inf.
      } else {
        bits = bit_cast<std::uint32_t>(__hmul2(bit_cast<__nv_bfloat162>(bits), __float2bfloat162_rn(overflow_factor)));
      }
      const float2 pair = unpack_pair<Bias>(bits);
      scores[i] += bias_factor * pair.x;
      scores[i + 1] += bias_factor * pair.y;
    }
    fence_proxy_async();  // Orders these reads before the next TMA write.
    __syncwarp();
    pipeline.consumer_release_if(0, is_copied && lane_ == 0);
  }

  const Params& params_;
  Scratch& shared_;
  int warp_;
  int lane_;
  unsigned bias_tile_index_ = 0;
};

}  // namespace winnow::detail::sm90::masked
