find_package(Catch2 REQUIRED)

# Tests spend their time in the library and the oracle, so they are built for compile speed. With the sanitizers, -Og
# compiles as fast as -O0.
set(CMAKE_CXX_FLAGS_RELEASE -O1)
string(APPEND CMAKE_CXX_FLAGS_DEBUG " -Og")

add_subdirectory(support)
if(WINNOW_BUILD_MULTI_LANE_TESTS)
  add_subdirectory(multi_lane)
endif()

# Most of what a test file costs to compile is its headers, so a topic's files compile as one.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)  # It takes each file for a header.
endif()

# Adds the executable test_<topic> and registers it with CTest as <topic>.
function(winnow_add_test topic)
  add_library(${topic}_tests OBJECT ${ARGN})
  target_link_libraries(${topic}_tests PUBLIC winnow_test_support)
  add_executable(test_${topic})
  target_link_libraries(test_${topic} PRIVATE ${topic}_tests winnow_test_main)
  add_test(NAME ${topic} COMMAND test_${topic})
  set_tests_properties(${topic} PROPERTIES ENVIRONMENT "OMP_PROC_BIND=false;OMP_WAIT_POLICY=passive")
endfunction()

add_subdirectory(core)
add_subdirectory(mla)
add_subdirectory(compressed)
add_subdirectory(prefill)
add_subdirectory(attention)
add_subdirectory(frequency)
add_subdirectory(sampling)
add_subdirectory(selection)
add_subdirectory(edge_cases)
add_subdirectory(step)
add_subdirectory(manual)
add_subdirectory(configure)
if(WINNOW_BUILD_MULTI_LANE_TESTS)
  foreach(topic mla compressed prefill attention frequency sampling selection)
    add_executable(test_${topic}_multi_lane)
    target_link_libraries(test_${topic}_multi_lane PRIVATE ${topic}_tests winnow_multi_lane_main)
    add_test(NAME ${topic}_multi_lane COMMAND test_${topic}_multi_lane [property] --cases 50)
  endforeach()
endif()
if(WINNOW_INSTALL)
  add_subdirectory(install)
endif()
