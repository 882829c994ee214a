// Function attributes and loop hints, for the host and for CUDA.
#pragma once

#include <Kokkos_Macros.hpp>

// Forced inlining multiplies the time that the sanitizers' instrumentation takes to compile.
#ifdef __SANITIZE_ADDRESS__
#define WINNOW_INLINE KOKKOS_INLINE_FUNCTION
#else
#define WINNOW_INLINE KOKKOS_FORCEINLINE_FUNCTION
#endif

/// For code that needs 32-lane warps: a GPU's, or those that the tests emulate if they define `WINNOW_MULTI_LANE`.
#ifdef __CUDACC__
#define WINNOW_DEVICE __device__ __forceinline__
#else
#define WINNOW_DEVICE inline
#endif

/// Defined in a compiler pass whose teams have such warps.
#if defined(__CUDA_ARCH__) || defined(WINNOW_MULTI_LANE)
#define WINNOW_SIMT
#endif
/// Defined in every pass of a build that has such teams.
#if defined(__CUDACC__) || defined(WINNOW_MULTI_LANE)
#define WINNOW_HAS_SIMT
#endif

#define WINNOW_PRAGMA(text) _Pragma(#text)
#ifdef __CUDA_ARCH__
#define WINNOW_UNROLL _Pragma("unroll")
#define WINNOW_UNROLL_BY(count) WINNOW_PRAGMA(unroll count)
#define WINNOW_SIMD
#define WINNOW_SIMD_SUM(sum)
#else
#define WINNOW_UNROLL
#define WINNOW_UNROLL_BY(count)
/// Marks a loop whose iterations are independent.
#define WINNOW_SIMD _Pragma("omp simd")
/// Marks a loop whose iterations are independent apart from adding to `sum`.
#define WINNOW_SIMD_SUM(sum) WINNOW_PRAGMA(omp simd reduction(+ : sum))  // NOLINT(bugprone-macro-parentheses)
#endif
