// Asynchronous copies into scratch (`cp.async`), and prefetches. On the host the copies are synchronous.
#pragma once

#include "primitives/pack.hpp"

namespace winnow::detail {

/// Starts copying 16 bytes to scratch, or zero-fills them unless `is_valid`. Both addresses are aligned to 16.
WINNOW_INLINE void copy_async_16(void* target, const void* source, bool is_valid) {
  const int count = is_valid ? 16 : 0;
#ifdef __CUDA_ARCH__
  asm volatile(
      "cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(static_cast<unsigned>(__cvta_generic_to_shared(target))),
      "l"(source), "r"(count)
      : "memory");
#else
  store_pack(target, load_pack<std::uint8_t, 16>(source, count));
#endif
}

#ifdef __CUDACC__
/// The same for one float.
__device__ inline void copy_async_float(float* target, const float* source, bool is_valid = true) {
  asm volatile(
      "cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(static_cast<unsigned>(__cvta_generic_to_shared(target))),
      "l"(source), "r"(is_valid ? 4 : 0)
      : "memory");
}
#endif

/// Waits for all of this thread's copies.
WINNOW_INLINE void wait_for_copies() {
#ifdef __CUDA_ARCH__
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

/// Commits this thread's uncommitted copies as one group.
WINNOW_INLINE void commit_copies() {
#ifdef __CUDA_ARCH__
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/// Waits for all but the latest `Pending` of this thread's groups.
template <int Pending>
WINNOW_INLINE void wait_for_copy_groups() {
#ifdef __CUDA_ARCH__
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#endif
}

/// Hints that the cache line at `address` is needed soon.
WINNOW_INLINE void prefetch(const void* address) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#else
  __builtin_prefetch(address, 0, 2);
#endif
}

/// The same into a GPU's L1 cache, in place of a load for which no registers are free.
WINNOW_INLINE void prefetch_into_l1([[maybe_unused]] const void* address) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
#endif
}

/// Prefetches `bytes` at `address`, divided among the lanes of a warp. A `SerialTeam` does nothing.
template <class Team>
WINNOW_INLINE void prefetch(const Team& team, const void* address, int bytes) {
  constexpr int stride = 64;
  WINNOW_UNROLL_BY(1)
  for (int offset = team.lane() * stride; Team::is_simt && offset < bytes; offset += Team::warp_size * stride) {
    prefetch(static_cast<const std::uint8_t*>(address) + offset);
  }
}

/// Prefetches `bytes` at `address` with one TMA instruction. Both are multiples of 16.
WINNOW_INLINE void prefetch_bulk(const void* address, [[maybe_unused]] int bytes) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(__cvta_generic_to_global(address)), "r"(bytes));
#else
  prefetch(address);
#endif
}

}  // namespace winnow::detail
