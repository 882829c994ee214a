find_package(CLI11 REQUIRED)

# CLI11 is slow to compile and needs no Kokkos, so the host compiler takes it.
add_library(winnow_example_options STATIC options.cpp)
target_include_directories(winnow_example_options PUBLIC .)
target_link_libraries(winnow_example_options PRIVATE CLI11::CLI11)
target_compile_options(winnow_example_options PRIVATE -O0 -Wall -Wextra)
