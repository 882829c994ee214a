winnow_add_test(attention
  masked_problem.cpp runner.cpp
  arguments.cpp attention.cpp hard_cases.cpp index_mask.cpp mla.cpp planners.cpp properties.cpp random.cpp)

add_library(unmapped_mask OBJECT EXCLUDE_FROM_ALL unmapped_mask.cpp)
target_link_libraries(unmapped_mask PRIVATE winnow)
set_target_properties(unmapped_mask PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
add_test(NAME unmapped_mask COMMAND ${CMAKE_COMMAND} --build ${CMAKE_BINARY_DIR} --target unmapped_mask)
set_tests_properties(unmapped_mask PROPERTIES PASS_REGULAR_EXPRESSION "winnow: pass make_tile_map" RESOURCE_LOCK build_tree)
