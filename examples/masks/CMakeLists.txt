add_executable(winnow_masks main.cpp)
target_link_libraries(winnow_masks PRIVATE winnow::winnow)

if(WINNOW_BUILD_TESTS)
  add_test(NAME masks_example COMMAND winnow_masks)
endif()
