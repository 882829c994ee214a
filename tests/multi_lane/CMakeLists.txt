# A second build of the library, whose host teams have 32-lane warps of fibers and run the code paths of a GPU.
find_package(Boost CONFIG REQUIRED COMPONENTS context)

add_library(winnow_multi_lane STATIC)
# The headers in replacements/ take precedence over the library's headers of the same names.
target_include_directories(winnow_multi_lane PRIVATE replacements PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(winnow_multi_lane PRIVATE WINNOW_MULTI_LANE)
# Device code reads memory through vector types, which nvcc permits.
target_compile_options(winnow_multi_lane PRIVATE -Og -fno-strict-aliasing -Wno-unknown-pragmas -Wno-sign-compare)
set_target_properties(winnow_multi_lane PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
winnow_add_library_sources(winnow_multi_lane TRUE)
target_include_directories(winnow_multi_lane PRIVATE ..)

# The scheduler runs between any two collectives, so it is optimized and not instrumented.
add_library(winnow_fibers STATIC fibers.cpp)
target_compile_options(winnow_fibers PRIVATE -O2 -fno-sanitize=all)
target_link_libraries(winnow_fibers PRIVATE Boost::context winnow_flags)
target_link_libraries(winnow_multi_lane PRIVATE winnow_fibers)

add_library(winnow_multi_lane_main STATIC main.cpp)
target_link_libraries(winnow_multi_lane_main PUBLIC winnow_multi_lane winnow_test_support)
