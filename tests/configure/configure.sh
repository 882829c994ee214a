#!/usr/bin/env bash
# Usage: configure.sh CMAKE COMPILER FMT_DIRECTORY
# Configures Winnow with supported and unsupported configurations of Kokkos.
set -euo pipefail
cmake=$1 compiler=$2 fmt_directory=$3
[[ $compiler != *nvcc_wrapper ]] || compiler=${NVCC_WRAPPER_DEFAULT_COMPILER:-g++}
source "$(dirname "$0")/mock_kokkos.sh"

# Usage: make_compiler NAME [OPTION...]
make_compiler() {
  write_script "$1" <<<"exec $compiler ${*:2} \"\$@\""
}

# Usage: configure PREFIX [OPTION...]. Most cases share the build directory, so that CMake detects the compiler once.
configure() {
  "$cmake" -S "$source_directory" -B build -Wno-unused-cli -U '*Kokkos*' -U 'WINNOW_*' -DCMAKE_PREFIX_PATH="$PWD/$1" \
    -Dfmt_DIR="$fmt_directory" -DCMAKE_EXPORT_COMPILE_COMMANDS=ON -DWINNOW_BUILD_{TESTS,EXAMPLES,PERF}=OFF \
    -DCMAKE_UNITY_BUILD=OFF "${@:2}"
}

# Usage: make_kokkos_kernels PREFIX COMPONENT...
make_kokkos_kernels() {
  mkdir -p "$1/include" "$1/lib/cmake/KokkosKernels"
  printf '#define KOKKOSKERNELS_ENABLE_COMPONENT_%s\n' "${@:2}" >"$1/include/KokkosKernels_config.h"
  cat >"$1/lib/cmake/KokkosKernels/KokkosKernelsConfig.cmake" <<TEXT
add_library(Kokkos::kokkoskernels INTERFACE IMPORTED)
target_include_directories(Kokkos::kokkoskernels INTERFACE $PWD/$1/include)
TEXT
}

commands=build/compile_commands.json
make_compiler recorded
make_compiler named
make_compiler too_new
make_compiler too_old -w -U__clang__ -U__GNUC__ -D__GNUC__=12

# The host compiler: Kokkos's by default, and otherwise the one that the user names.
make_cuda_kokkos hopper 90 "$PWD/recorded"
CXX=$PWD/too_new expect_status 1 configure hopper --fresh
expect_match 'supports GCC up to 15, and CMAKE_CXX_COMPILER is [^ ]*too_new.*Set CXX to GCC 13 to 15'
CXX=$PWD/named expect_status 0 configure hopper --fresh
expect_match "$PWD/named " $commands
expect_no_match "$PWD/recorded" $commands
expect_status 1 configure hopper --fresh -DCMAKE_CXX_COMPILER="$PWD/too_old"
expect_match 'needs GCC 13 or later.*too_old is GNU 12'
expect_status 0 configure hopper --fresh
expect_match "$PWD/recorded " $commands

# Architectures and language standards.
expect_no_match Warning
expect_match '-std=c\+\+20 .*code=sm_90a' $commands
expect_no_match '-arch=sm_90 ' $commands
for architecture in 80 100 120; do
  make_cuda_kokkos sm_$architecture $architecture "$PWD/recorded" 4.7.02
  expect_status 0 configure sm_$architecture
  expect_match "-arch=sm_$architecture " $commands
  expect_no_match 'sm_90a|WINNOW_HOPPER' $commands
done
make_cuda_kokkos turing 75 "$PWD/recorded"
expect_status 1 configure turing
expect_match 'built for sm_75, but Winnow needs sm_80.*Kokkos_ARCH_AMPERE80=ON'
make_cuda_kokkos newer_than_nvcc 130 "$PWD/recorded"
expect_status 1 configure newer_than_nvcc
expect_match 'nvcc cannot compile C\+\+20 for sm_130.*Unsupported gpu architecture'
make_kokkos openmp 5.3.1 'OPENMP;SERIAL'
expect_status 0 configure openmp
expect_match '-std=c\+\+23 ' $commands

# Back ends and options.
for back_end in THREADS HPX HIP SYCL; do
  make_kokkos $back_end 5.3.1 "SERIAL;$back_end"
  expect_status 1 configure $back_end
  expect_match "has the $back_end back end.*Kokkos_ENABLE_$back_end=OFF"
done
make_cuda_kokkos cuda_threads 90 "$PWD/recorded" 5.3.1 'set(Kokkos_ENABLE_THREADS ON)'
expect_status 0 configure cuda_threads
expect_status 1 configure cuda_threads -DWINNOW_BUILD_PYTHON=ON
expect_match 'Kokkos_ENABLE_THREADS=OFF'
make_cuda_kokkos old 90 "$PWD/recorded" 4.7.1
expect_status 1 configure old
expect_match 'needs Kokkos 4.7.02 or later.*has 4.7.1'
make_kokkos clang 5.3.1 'SERIAL;CUDA' Clang '-x;cuda;--cuda-gpu-arch=sm_90'
expect_status 1 configure clang
expect_match 'compiles CUDA with Clang.*needs nvcc'
make_kokkos language 5.3.1 'SERIAL;CUDA' NVIDIA -extended-lambda 'set(Kokkos_COMPILE_LANGUAGE CUDA)'
expect_status 1 configure language
expect_match 'Kokkos_ENABLE_COMPILE_AS_CMAKE_LANGUAGE=OFF'
make_cuda_kokkos relocatable 90 "$PWD/recorded" 5.3.1 'set(Kokkos_ENABLE_CUDA_RELOCATABLE_DEVICE_CODE ON)'
expect_status 0 configure relocatable
expect_match 'Warning.*Kokkos_ENABLE_CUDA_RELOCATABLE_DEVICE_CODE=OFF'

# A package that exports an archive which it does not install, as Debian's libkokkos-dev does. CMake writes this mock.
mkdir package_source
touch package_source/empty.cpp
cat >package_source/CMakeLists.txt <<'TEXT'
cmake_minimum_required(VERSION 4.4)
project(mock LANGUAGES CXX)
add_library(kokkoscore STATIC empty.cpp)
add_library(kokkossimd STATIC empty.cpp)
add_library(kokkos INTERFACE)
target_link_libraries(kokkos INTERFACE kokkoscore kokkossimd)
install(TARGETS kokkos kokkoscore kokkossimd EXPORT KokkosConfig DESTINATION lib)
install(EXPORT KokkosConfig NAMESPACE Kokkos:: DESTINATION lib/cmake/Kokkos)
TEXT
expect_status 0 "$cmake" -S package_source -B package_build -DCMAKE_BUILD_TYPE=None \
  -DCMAKE_CXX_COMPILER="$PWD/recorded" -DCMAKE_INSTALL_PREFIX="$PWD/incomplete"
expect_status 0 "$cmake" --build package_build --target install
rm incomplete/lib/libkokkossimd.a
expect_status 0 configure incomplete --graphviz=dependencies.dot
expect_match 'Kokkos::kokkos -> Kokkos::kokkoscore' dependencies.dot
expect_no_match 'Kokkos::kokkos -> Kokkos::kokkossimd' dependencies.dot

# Position-independent code. Python is disabled, which stops the configuration after this check.
echo 'int count; int get_count() { return count; }' >core.cpp
./recorded -fno-pic -c core.cpp && ar rc openmp/lib/libkokkoscore.a core.o
expect_status 1 configure openmp -DWINNOW_BUILD_PYTHON=ON
expect_match 'not position-independent.*CMAKE_POSITION_INDEPENDENT_CODE=ON'
./recorded -fPIC -c core.cpp && ar rc openmp/lib/libkokkoscore.a core.o
expect_status 1 configure openmp -DWINNOW_BUILD_PYTHON=ON -DCMAKE_DISABLE_FIND_PACKAGE_Python=ON
expect_match 'src/python/CMakeLists.txt'
expect_no_match 'position-independent'

# Kokkos Kernels: absent, incomplete and complete. The programs are not built, so CLI11 is a mock too.
mkdir -p openmp/lib/cmake/CLI11
echo 'add_library(CLI11::CLI11 INTERFACE IMPORTED)' >openmp/lib/cmake/CLI11/CLI11Config.cmake
expect_status 0 configure openmp -DWINNOW_BUILD_PERF=ON
expect_match 'Kokkos Kernels was not found'
expect_no_match perf/projections.cpp $commands
make_kokkos_kernels openmp BLAS
expect_status 0 configure openmp -DWINNOW_BUILD_PERF=ON
expect_match 'Warning.*KokkosKernels_ENABLE_COMPONENT_BATCHED=ON'
expect_no_match perf/projections.cpp $commands
make_kokkos_kernels openmp BLAS BATCHED
expect_status 0 configure openmp -DWINNOW_BUILD_PERF=ON
expect_no_match Warning
expect_match perf/projections.cpp $commands
