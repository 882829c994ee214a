// TMA copies of tiles between a strided tensor and swizzled shared memory.
#pragma once

#include <cuda.h>

#include <array>

#include "arch/sm90/barriers.hpp"
#include "core/strided.hpp"

namespace winnow::detail::sm90 {

struct TileOrigin {
  int batch_index;
  int token;
  int head;
  int column;
};

/// A TMA descriptor of 16-bit values [batch, token, head, column], with boxes of 64 columns, `box_heads` heads and
/// `box_tokens` tokens. Elements outside the tensor load as zeros. It must be a member of a kernel.
class TensorMap {
 public:
  using Rows = Strided<const std::uint16_t, 4>;
  using Shape = std::array<int, 4>;

  /// Rows need 16-byte alignment and positive strides. The batch and head axes may also broadcast, with stride 0.
  static bool can_describe(const Rows& rows, const Shape& shape);

  TensorMap() = default;
  TensorMap(const Rows& rows, const Shape& shape, int box_tokens, int box_heads = 1);

  WINNOW_DEVICE void prefetch_descriptor() const { asm volatile("prefetch.tensormap [%0];" ::"l"(&map_) : "memory"); }

  /// Starts a copy that counts towards the barrier's current phase.
  template <CachePolicy Policy = CachePolicy::normal>
  WINNOW_DEVICE void copy(void* target, TileOrigin origin, Mbarrier& barrier) const {
    origin = broadcast(origin);
    if constexpr (Policy == CachePolicy::normal) {
      const std::int32_t coordinates[] = {origin.column, origin.head, origin.token, origin.batch_index};
      cuda::ptx::cp_async_bulk_tensor(cuda::ptx::space_cluster, cuda::ptx::space_global, target, &map_, coordinates,
                                      barrier.state());
    } else {
      asm volatile(
          "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
          " [%0], [%1, {%2, %3, %4, %5}], [%6], %7;" ::"r"(get_shared_address(target)),
          "l"(&map_), "r"(origin.column), "r"(origin.head), "r"(origin.token), "r"(origin.batch_index),
          "r"(get_shared_address(&barrier)), "l"(evict_first())
          : "memory");
    }
  }

  /// A multicast `copy` into both teams of a cluster of two, which signals each one's barrier.
  WINNOW_DEVICE void copy_multicast(void* target, TileOrigin origin, Mbarrier& barrier) const {
    origin = broadcast(origin);
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
        " [%0], [%1, {%2, %3, %4, %5}], [%6], %7;" ::"r"(get_shared_address(target)),
        "l"(&map_), "r"(origin.column), "r"(origin.head), "r"(origin.token), "r"(origin.batch_index),
        "r"(get_shared_address(&barrier)), "h"(std::uint16_t{0b11})
        : "memory");
  }

  /// Starts a store to the tensor, which `commit_stores` must follow. Elements outside the tensor are dropped.
  WINNOW_DEVICE void store(const void* source, TileOrigin origin) const {
    asm volatile(
        "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group.L2::cache_hint [%0, {%1, %2, %3, %4}], [%5], %6;" ::"l"(
            &map_),
        "r"(origin.column), "r"(origin.head), "r"(origin.token), "r"(origin.batch_index),
        "r"(get_shared_address(source)), "l"(evict_first())
        : "memory");
  }

  /// Prefetches a box into L2.
  WINNOW_DEVICE void prefetch(TileOrigin origin) const {
    origin = broadcast(origin);
    asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(&map_), "r"(origin.column),
                 "r"(origin.head), "r"(origin.token), "r"(origin.batch_index)
                 : "memory");
  }

 private:
  WINNOW_DEVICE TileOrigin broadcast(TileOrigin origin) const {
    return {min(origin.batch_index, last_batch_), origin.token, min(origin.head, last_head_), origin.column};
  }

  CUtensorMap map_{};
  int last_batch_ = 0;
  int last_head_ = 0;
};

WINNOW_DEVICE void commit_stores() { cuda::ptx::cp_async_bulk_commit_group(); }
/// Waits until this thread's stores have read their shared memory.
WINNOW_DEVICE void wait_for_store_reads() { cuda::ptx::cp_async_bulk_wait_group_read(cuda::ptx::n32_t<0>{}); }

}  // namespace winnow::detail::sm90
