find_package(MPI COMPONENTS CXX QUIET)
if(NOT MPI_CXX_FOUND)
  message(STATUS "Skipped examples/mpi: MPI was not found")
  return()
endif()

add_executable(winnow_mpi main.cpp)
target_link_libraries(winnow_mpi PRIVATE winnow::winnow winnow_flags winnow_oracle MPI::MPI_CXX)
target_include_directories(winnow_mpi PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_compile_definitions(winnow_mpi PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)

if(WINNOW_BUILD_TESTS)
  # Open MPI would refuse root, as in a container, and more ranks than cores.
  set(environment OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
    PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe OMP_NUM_THREADS=1 OMP_PROC_BIND=false)
  foreach(ranks 1 2 3)
    add_test(NAME mpi_${ranks} COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} ${ranks} $<TARGET_FILE:winnow_mpi>)
    set_tests_properties(mpi_${ranks} PROPERTIES ENVIRONMENT "${environment}" TIMEOUT 120)
  endforeach()
endif()
