// Synchronization of specialized warps with each other and with TMA.
#pragma once

#include <cuda/ptx>

#include <cstdint>

#include "arch/sm80/mma.hpp"
#include "arch/sm90/cache_policy.hpp"

namespace winnow::detail::sm90 {

/// Tells the compiler that all lanes hold the same value. Under branches on such values, it keeps wgmma's descriptors
/// in uniform registers.
WINNOW_DEVICE int make_warp_uniform(int value) { return __shfl_sync(~0U, value, 0); }
WINNOW_DEVICE bool make_warp_uniform(bool value) { return __any_sync(~0U, value) != 0; }

/// Makes the compiler keep a value in a register, instead of recomputing it in every iteration of a loop.
WINNOW_DEVICE std::uint32_t keep_in_register(std::uint32_t value) { return __shfl_xor_sync(~0U, value, 0); }

/// Returns true in one lane of the warp. In that branch, bulk copies take their arguments from uniform registers.
WINNOW_DEVICE bool elect_one() {
  int elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.s32 %0, 1, 0, p; }" : "=r"(elected));
  return elected != 0;
}

/// An mbarrier. Its phases are numbered from 0, and a waiter may be at most one phase behind.
class Mbarrier {
 public:
  WINNOW_DEVICE void init(std::uint32_t arrivals) { cuda::ptx::mbarrier_init(&state_, arrivals); }
  WINNOW_DEVICE std::uint64_t* state() { return &state_; }
  WINNOW_DEVICE void arrive() { cuda::ptx::mbarrier_arrive(&state_); }
  WINNOW_DEVICE void arrive_for(std::uint32_t threads) { cuda::ptx::mbarrier_arrive(&state_, threads); }
  /// Arrives at this barrier's address in another team of the cluster. It orders no memory between the teams.
  WINNOW_DEVICE void arrive_remote(int team) {
    asm volatile(
        "{ .reg .b32 a; mapa.shared::cluster.u32 a, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [a]; }" ::"r"(
            get_shared_address(&state_)),
        "r"(team)
        : "memory");
  }
  WINNOW_DEVICE void arrive_if(bool condition) {
    asm volatile("{ .reg .pred p; setp.ne.s32 p, %1, 0; @p mbarrier.arrive.shared::cta.b64 _, [%0]; }" ::"r"(
                     get_shared_address(&state_)),
                 "r"(int{condition})
                 : "memory");
  }
  /// Arrives, and delays the end of the phase until bulk copies have written `bytes` more.
  WINNOW_DEVICE void arrive_expect_bytes(std::uint32_t bytes) {
    namespace ptx = cuda::ptx;
    ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, &state_, bytes);
  }
  WINNOW_DEVICE void wait(int phase) {
    while (!cuda::ptx::mbarrier_try_wait_parity(&state_, phase & 1)) {
    }
  }
  WINNOW_DEVICE bool has_completed(int phase) { return cuda::ptx::mbarrier_test_wait_parity(&state_, phase & 1); }

  /// Starts a copy from global to shared memory that counts towards the current phase. All is 16-byte aligned.
  template <CachePolicy Policy = CachePolicy::normal>
  WINNOW_DEVICE void copy(void* target, const void* source, std::uint32_t bytes) {
    if constexpr (Policy == CachePolicy::normal) {
      cuda::ptx::cp_async_bulk(cuda::ptx::space_cluster, cuda::ptx::space_global, target, source, bytes, &state_);
    } else {
      asm volatile(
          "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], "
          "%4;" ::"r"(get_shared_address(target)),
          "l"(source), "r"(bytes), "r"(get_shared_address(&state_)), "l"(evict_first())
          : "memory");
    }
  }

  /// A multicast `copy` to this address and this barrier in both teams of a cluster of two.
  WINNOW_DEVICE void copy_multicast(void* target, const void* source, std::uint32_t bytes) {
    constexpr std::uint16_t both = 0b11;
    cuda::ptx::cp_async_bulk(cuda::ptx::space_cluster, cuda::ptx::space_global, target, source, bytes, &state_, both);
  }

  /// Arrives once this thread's earlier `cp.async` copies are complete.
  WINNOW_DEVICE void arrive_after_copies() { cuda::ptx::cp_async_mbarrier_arrive_noinc(&state_); }

 private:
  std::uint64_t state_;
};

/// A barrier among `Threads` of a team's threads. Id 0 is the whole team's.
template <int Id, int Threads>
struct NamedBarrier {
  WINNOW_DEVICE static void sync() { asm volatile("bar.sync %0, %1;" ::"n"(Id), "n"(Threads) : "memory"); }

  /// A barrier that returns whether any thread's `condition` is true.
  WINNOW_DEVICE static bool any(bool condition) {
    int result;
    asm volatile("{ .reg .pred p; setp.ne.s32 p, %1, 0; bar.red.or.pred p, %2, %3, p; selp.s32 %0, 1, 0, p; }"
                 : "=r"(result)
                 : "r"(int{condition}), "n"(Id), "n"(Threads)
                 : "memory");
    return result != 0;
  }
};

/// Orders this thread's ordinary stores to shared memory before later wgmma reads and bulk copies.
WINNOW_DEVICE void fence_proxy_async() { cuda::ptx::fence_proxy_async(cuda::ptx::space_shared); }

/// Changes a warpgroup's registers per thread. An increase blocks until other warpgroups have released theirs.
template <int Count, int AtLaunch>
WINNOW_DEVICE void set_registers() {
  if constexpr (Count > AtLaunch) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
  if constexpr (Count < AtLaunch) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}

}  // namespace winnow::detail::sm90
