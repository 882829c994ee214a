// The producer warps: load cache rows into the pipeline's stages without conversion: FP8 rows by bulk copies, and
// bfloat16 rows by cp.async.
#pragma once

#include "attention/mla/sm90/shared.hpp"

namespace winnow::detail::sm90 {

template <class C>
class RowProducer {
 public:
  /// `cluster_rank` is the team's rank in its multicast cluster, or -1 without one.
  WINNOW_DEVICE RowProducer(Shared<C>& shared, CachePolicy cache_policy, int cluster_rank, int warp, int lane)
      : shared_(shared), cache_policy_(cache_policy), cluster_rank_(cluster_rank), warp_(warp), lane_(lane) {}

  WINNOW_DEVICE void load(const WarpKeys& tile) {
    auto* rows = shared_.buffers.rows[get_ring_block<C>(state_, warp_)];
    if constexpr (C::fp8_latent) {
      copy_in_bulk(tile, rows);
    } else {
      const SwizzledCopier copier(tile, 0, lane_);
      Mbarrier& loaded = acquire_block();
      if (lane_ == 0) tile.write_header(shared_.headers[state_.stage], warp_);
      copier.copy<C::width / 64>(rows);
      loaded.arrive_after_copies();
      loaded.arrive();
    }
    ++state_;
  }

 private:
  struct alignas(16) Addresses {
    const std::uint8_t* rows[warp_keys / 2];
  };
  using Row = std::uint8_t[C::row_stride];

  /// Starts copying `Bytes` aligned bytes, or zero-fills them unless `is_valid`.
  template <int Bytes>
  WINNOW_DEVICE static void copy_async(void* target, const void* source, bool is_valid) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(get_shared_address(target)), "l"(source),
                 "n"(Bytes), "r"(is_valid ? Bytes : 0)
                 : "memory");
  }

  WINNOW_DEVICE void copy_in_bulk(const WarpKeys& tile, Row* rows) const {
    // One lane issues all the copies, which takes half the instructions of one copy per lane.
    shared_.row_addresses[warp_][lane_] = tile.row;
    __syncwarp();
    const std::uint32_t fp4_rows = C::has_fp4_rows ? find_fp4_rows(tile) : 0;
    Mbarrier& loaded = acquire_block();
    if constexpr (C::has_block_scales) copy_scales(tile, rows, loaded);
    if (tile.valid == 0) {
      zero_fill(rows);
      if (lane_ == 0) tile.write_header(shared_.headers[state_.stage], warp_);
      loaded.arrive();
    } else if (elect_one()) {
      tile.write_header(shared_.headers[state_.stage], warp_);
      if constexpr (C::has_fp4_rows) *reinterpret_cast<std::uint32_t*>(rows[0] + C::fp4_mask_offset) = fp4_rows;
      loaded.arrive_expect_bytes(warp_keys * C::bytes - count_bits(fp4_rows) * (C::bytes / 2));
      start_copies(loaded, rows, shared_.row_addresses[warp_] + tile.first_lane, fp4_rows);
      loaded.arrive_for(31);  // The other lanes wrote nothing.
    }
  }

  /// Returns a bit for each key whose row is `nvfp4`. An invalid key has the row of the last valid one.
  WINNOW_DEVICE static std::uint32_t find_fp4_rows(const WarpKeys& tile) {
    const std::uint32_t keys = __ballot_sync(~0U, tile.format == CacheFormat::nvfp4) >> tile.first_lane & tile.valid;
    return keys > (tile.valid & ~keys) ? keys | (tile.valid ^ 0xFFFF) : keys;
  }

  /// Those of an invalid key are zeros.
  WINNOW_DEVICE void copy_scales(const WarpKeys& tile, Row* rows, Mbarrier& loaded) const {
    if (tile.valid != 0 && (lane_ & warp_keys) == tile.first_lane) {
      std::uint8_t* target = rows[lane_ % warp_keys] + C::bytes;
      const bool is_valid = tile.scales != nullptr;
      copy_async<min(C::scale_groups, 16)>(target, tile.scales, is_valid);
      if (C::has_fp4_rows) copy_async<16>(target + 16, tile.scales + 16, is_valid && tile.format == CacheFormat::nvfp4);
    }
    loaded.arrive_after_copies();
  }

  /// Waits until this warp's block is free, in both teams of a multicast cluster. Returns the tile's full barrier.
  WINNOW_DEVICE Mbarrier& acquire_block() const {
    Mbarrier& loaded = shared_.row_pipeline.producer_acquire(state_);
    if (C::has_partial_stage && warp_ >= C::ring_blocks % load_warps) {  // The block's last tile is one later.
      auto next = state_;
      ++next;
      shared_.row_pipeline.producer_acquire(next);
    }
    if (Shared<C>::may_multicast && cluster_rank_ >= 0 && state_.phase > 0) {
      if (lane_ < 2) shared_.multicast_ready[state_.stage].arrive_remote(lane_);
      shared_.multicast_ready[state_.stage].wait(state_.phase - 1);
    }
    return loaded;
  }

  WINNOW_DEVICE void start_copies(Mbarrier& loaded, Row* rows, const std::uint8_t* const* sources,
                                  std::uint32_t fp4_rows) const {
    constexpr int half = warp_keys / 2;
#pragma unroll 1
    for (int first = cluster_rank_ > 0 ? half : 0; first < (cluster_rank_ == 0 ? half : warp_keys); first += half) {
      const auto addresses = *reinterpret_cast<const Addresses*>(sources + first);
      const auto get_bytes = [&](int i) { return C::bytes >> (fp4_rows >> (first + i) & 1); };
      if (cluster_rank_ >= 0) {
#pragma unroll
        for (int i = 0; i < half; ++i) loaded.copy_multicast(rows[first + i], addresses.rows[i], get_bytes(i));
      } else if (cache_policy_ == CachePolicy::evict_first) {
#pragma unroll
        for (int i = 0; i < half; ++i)
          loaded.copy<CachePolicy::evict_first>(rows[first + i], addresses.rows[i], get_bytes(i));
      } else {
#pragma unroll
        for (int i = 0; i < half; ++i) loaded.copy(rows[first + i], addresses.rows[i], get_bytes(i));
      }
    }
  }

  /// Stale bytes could hold a NaN.
  WINNOW_DEVICE void zero_fill(Row* rows) const {
#pragma unroll 1
    for (int chunk = lane_; chunk < warp_keys * C::row_stride / 16; chunk += 32) {
      reinterpret_cast<uint4*>(rows)[chunk] = {};
    }
    fence_proxy_async();
  }

  Shared<C>& shared_;
  PipelineState<C::stages> state_;
  CachePolicy cache_policy_;
  int cluster_rank_;
  int warp_;
  int lane_;
};

}  // namespace winnow::detail::sm90
