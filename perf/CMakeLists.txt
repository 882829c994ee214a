find_package(CLI11 REQUIRED)

# CLI11 is slow to compile and needs no Kokkos, so the host compiler takes it.
add_library(winnow_perf_cli STATIC options.cpp results.cpp)
target_link_libraries(winnow_perf_cli PRIVATE CLI11::CLI11 fmt::fmt-header-only)
target_compile_options(winnow_perf_cli PRIVATE -O0 -Wall -Wextra)

add_executable(winnow_perf bench.cpp eager.cpp main.cpp variant.cpp)
target_link_libraries(winnow_perf PRIVATE winnow_perf_cli winnow_synthetic Kokkos::kokkoskernels)

# Kokkos's headers take longer to compile than most files.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set_target_properties(winnow_perf PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 6)
  target_compile_options(winnow_perf PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
endif()

# Each file that follows defines families of cases.
target_sources(winnow_perf PRIVATE mla.cpp merge.cpp prompt.cpp projections.cpp)
target_sources(winnow_perf PRIVATE masked.cpp tile_map.cpp)
target_sources(winnow_perf PRIVATE frequency.cpp sampling.cpp slabs.cpp)
target_sources(winnow_perf PRIVATE caches.cpp compressed.cpp prefill.cpp)
target_sources(winnow_perf PRIVATE index_cache.cpp selection.cpp region_selection.cpp step.cpp)
