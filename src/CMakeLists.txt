# Compiles the library's sources into `target`. Directories named sm80 need warps, and those named sm90 need sm_90a.
function(winnow_add_library_sources target has_warps)
  set(root ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${root} ${root}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "^python/")
  if(NOT has_warps)
    list(FILTER sources EXCLUDE REGEX "/sm80/")
  endif()
  if(NOT WINNOW_HOPPER)
    list(FILTER sources EXCLUDE REGEX "/sm90/")
  endif()

  # All but the large kernels compile in a few groups.
  winnow_use_unity_build(${target} UNITY_BUILD_MODE GROUP)
  foreach(source IN LISTS sources)
    target_sources(${target} PRIVATE ${root}/${source})
    if(source MATCHES "/(portable|decode)[.]cpp$")
      # Matrix products have accuracy bounds, not exact bits, and run twice as fast with fused multiply-adds.
      set_property(SOURCE ${root}/${source} PROPERTY COMPILE_OPTIONS -ffp-contract=fast)
    elseif(source MATCHES "^(core|arch|launch|primitives|cache|frequency)/")
      set_property(SOURCE ${root}/${source} PROPERTY UNITY_GROUP base)
    elseif(source MATCHES "/instances/([a-z0-9]+)")
      set_property(SOURCE ${root}/${source} PROPERTY UNITY_GROUP instances_${CMAKE_MATCH_1})
    elseif(NOT source MATCHES "/sm[89]0/launch[.]cpp$")
      string(REGEX MATCH "^[a-z_]+" directory ${source})
      set_property(SOURCE ${root}/${source} PROPERTY UNITY_GROUP ${directory})
    endif()
  endforeach()

  target_include_directories(${target} PRIVATE ${root})
  target_compile_definitions(${target} PRIVATE WINNOW_VERSION="${PROJECT_VERSION}")
  target_link_libraries(${target} PRIVATE $<BUILD_INTERFACE:winnow_flags>)
  winnow_link_kokkos(${target})
  # No contraction: fused multiply-adds are explicit, so that every back end rounds alike.
  target_compile_options(${target} PRIVATE -ffp-contract=off -fno-math-errno -fno-trapping-math -fopenmp-simd)
  if(WINNOW_MARCH)
    target_compile_options(${target} PRIVATE -march=${WINNOW_MARCH})
    # GCC would copy a pack with 16-byte stores, which cannot be forwarded to the next 32-byte load.
    # From GCC 16, -mmove-max implies -mstore-max.
    if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
      target_compile_options(${target} PRIVATE
        -mmove-max=256 $<$<VERSION_LESS:$<CXX_COMPILER_VERSION>,16>:-mstore-max=256>)
    endif()
  endif()
endfunction()

add_library(winnow)
add_library(winnow::winnow ALIAS winnow)
set_target_properties(winnow PROPERTIES
  POSITION_INDEPENDENT_CODE ON
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
  DEFINE_SYMBOL "")
target_compile_features(winnow PUBLIC cxx_std_20)
file(GLOB_RECURSE public_headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/*.hpp)
target_sources(winnow PUBLIC FILE_SET HEADERS BASE_DIRS ${PROJECT_SOURCE_DIR}/include FILES ${public_headers})
set_target_properties(winnow PROPERTIES VERIFY_INTERFACE_HEADER_SETS ${WINNOW_BUILD_TESTS})
winnow_add_library_sources(winnow "${WINNOW_NVCC}")
