# What needs no Kokkos is built once, by the host compiler. Catch2's runner is slow to compile.
add_library(winnow_catch STATIC batches.cpp catch_session.cpp property.cpp)
target_include_directories(winnow_catch PUBLIC .. PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(winnow_catch PUBLIC Catch2::Catch2 winnow_oracle PRIVATE fmt::fmt-header-only)
target_compile_options(winnow_catch PRIVATE -O0)
set_property(SOURCE catch_session.cpp PROPERTY COMPILE_OPTIONS -fno-sanitize=all)
# The headers must be those of the package that is linked, also if another version is on the include path.
target_compile_definitions(winnow_catch PUBLIC WINNOW_CATCH2_VERSION_MAJOR=${Catch2_VERSION_MAJOR})
# In a unity build, another file could include Catch2 2's header before CATCH_CONFIG_RUNNER is defined.
set_target_properties(winnow_catch PROPERTIES UNITY_BUILD OFF)

# What every test program compiles against. It links no build of the library, so that a program can choose one.
add_library(winnow_test_support STATIC guarded_memory.cpp)
target_include_directories(winnow_test_support PUBLIC ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(winnow_test_support PUBLIC Kokkos::kokkos winnow_flags winnow_catch)
target_compile_options(winnow_test_support PRIVATE -O1)  # It fills and compares every argument, also in debug builds.

add_library(winnow_test_main STATIC main.cpp)
target_link_libraries(winnow_test_main PUBLIC winnow winnow_test_support)
