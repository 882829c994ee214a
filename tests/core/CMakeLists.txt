winnow_add_test(core described_calls.cpp advance.cpp context.cpp limits.cpp page_allocator.cpp tensor.cpp types.cpp)

function(winnow_add_compile_error_test name view_type message)
  add_library(${name} OBJECT EXCLUDE_FROM_ALL wrong_view.cpp)
  target_link_libraries(${name} PRIVATE winnow)
  target_compile_definitions(${name} PRIVATE "VIEW_TYPE=${view_type}")
  set_target_properties(${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} --build ${CMAKE_BINARY_DIR} --target ${name})
  set_tests_properties(${name} PROPERTIES PASS_REGULAR_EXPRESSION "winnow: ${message}" RESOURCE_LOCK build_tree)
endfunction()

winnow_add_compile_error_test(wrong_element_type "float*" "the argument does not take this element type")
winnow_add_compile_error_test(wrong_rank "int**" "this View's rank is not the argument's")
