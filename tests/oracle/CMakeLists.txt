# Plain double-precision references: no Kokkos, and nothing from the library.
add_library(winnow_oracle STATIC attention.cpp cache_rows.cpp decode.cpp formats.cpp linear.cpp paging.cpp)
target_sources(winnow_oracle PRIVATE frequency.cpp sampling.cpp)
target_sources(winnow_oracle PRIVATE regions.cpp selection.cpp)
target_sources(winnow_oracle PRIVATE masked.cpp block_rows.cpp compressed.cpp)
target_include_directories(winnow_oracle PUBLIC ..)
target_link_libraries(winnow_oracle PRIVATE fmt::fmt-header-only)
target_compile_options(winnow_oracle PRIVATE -Wall -Wextra -ffp-contract=off)
# It touches no memory of the library's, and under the sanitizers it would take longer than the code under test.
target_compile_options(winnow_oracle PRIVATE $<$<CONFIG:Debug>:-O2> -fno-sanitize=all)
winnow_use_unity_build(winnow_oracle)
