winnow_add_test(step dependent_launch.cpp soak.cpp step.cpp)
target_link_libraries(step_tests PUBLIC winnow_synthetic)
