cmake_minimum_required(VERSION 3.25)
project(winnow VERSION 0.1.0 LANGUAGES CXX)

option(WINNOW_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(WINNOW_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(WINNOW_BUILD_PERF "Build winnow_perf" ${PROJECT_IS_TOP_LEVEL})
option(WINNOW_BUILD_PYTHON "Build the Python module" OFF)
set(WINNOW_MARCH "" CACHE STRING "-march for the library's host code, such as native or x86-64-v3")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

include(cmake/kokkos.cmake)
include(cmake/ccache.cmake)
find_package(fmt REQUIRED)

# What the project's own targets share. fmt is header-only, so that the library brings no further dependency.
add_library(winnow_flags INTERFACE)
target_compile_options(winnow_flags INTERFACE -Wall -Wextra)
target_link_libraries(winnow_flags INTERFACE fmt::fmt-header-only)
if(Kokkos_CXX_COMPILER_ID STREQUAL "NVIDIA")
  target_compile_options(winnow_flags INTERFACE --expt-relaxed-constexpr)
  # fmt 9 drops constexpr under nvcc, yet its C++20 code relies on it.
  target_compile_definitions(winnow_flags INTERFACE FMT_USE_CONSTEXPR=1)
endif()

add_subdirectory(src)

if(WINNOW_BUILD_TESTS OR WINNOW_BUILD_EXAMPLES OR WINNOW_BUILD_PERF)
  add_subdirectory(tests/oracle)
  add_subdirectory(tests/synthetic EXCLUDE_FROM_ALL)
endif()
if(WINNOW_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(WINNOW_BUILD_PERF)
  add_subdirectory(perf)
endif()
