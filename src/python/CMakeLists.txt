find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

# nvcc takes no -Os.
nanobind_add_module(winnow_python NOMINSIZE NB_SUPPRESS_WARNINGS
  array.cpp context.cpp cuda_call.cpp cuda_device.cpp module.cpp runtime.cpp tensors.cpp
  cache.cpp compressed.cpp frequency.cpp masks.cpp mla.cpp prefill.cpp sampling.cpp selection.cpp)
target_link_libraries(winnow_python PRIVATE winnow winnow_flags)
winnow_use_unity_build(winnow_python)
target_compile_definitions(winnow_python PRIVATE WINNOW_VERSION="${PROJECT_VERSION}")
if(WINNOW_MARCH MATCHES "^x86-64-v")
  target_compile_definitions(winnow_python PRIVATE WINNOW_X86_LEVEL="${WINNOW_MARCH}")
endif()

# The extension is the package's __init__, since only a package can carry type stubs.
set(package_directory ${PROJECT_BINARY_DIR}/python/winnow)
set_target_properties(winnow_python PROPERTIES
  OUTPUT_NAME __init__
  LIBRARY_OUTPUT_DIRECTORY ${package_directory}
  INSTALL_RPATH_USE_LINK_PATH ON)

if(NOT SKBUILD)
  return()
endif()

# The stub generator imports the module. That makes no CUDA call, but Kokkos links the driver library, which a machine
# with no GPU lacks. There FindCUDAToolkit finds the toolkit's stub library.
set(stub_environment "")
if(WINNOW_NVCC)
  set(stub_environment LD_PRELOAD=${CUDA_cuda_driver_LIBRARY})
endif()
add_custom_command(TARGET winnow_python POST_BUILD VERBATIM
  COMMAND ${CMAKE_COMMAND} -E env ${stub_environment} ${Python_EXECUTABLE} -m nanobind.stubgen --quiet
    --module winnow --import ${PROJECT_BINARY_DIR}/python --pattern-file ${CMAKE_CURRENT_SOURCE_DIR}/stub_patterns.txt
    --output-file ${package_directory}/__init__.pyi --marker-file ${package_directory}/py.typed)

install(TARGETS winnow_python LIBRARY DESTINATION winnow COMPONENT python)
install(FILES ${package_directory}/__init__.pyi ${package_directory}/py.typed DESTINATION winnow COMPONENT python)
