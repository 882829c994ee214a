# The installed package and its archive. Every path in them is relative, so the prefix can move.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/winnow)

install(TARGETS winnow EXPORT winnowTargets FILE_SET HEADERS)
install(EXPORT winnowTargets NAMESPACE winnow:: DESTINATION ${package_dir})

configure_file(${CMAKE_CURRENT_LIST_DIR}/winnowConfig.cmake.in winnowConfig.cmake @ONLY)
write_basic_package_version_file(winnowConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES
  ${PROJECT_BINARY_DIR}/winnowConfig.cmake
  ${PROJECT_BINARY_DIR}/winnowConfigVersion.cmake
  ${CMAKE_CURRENT_LIST_DIR}/find_kokkos.cmake
  DESTINATION ${package_dir})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_SOURCE_IGNORE_FILES /build/ /\\.git/)
  set(CPACK_VERBATIM_VARIABLES ON)
  include(CPack)
endif()
