add_executable(winnow_prefill main.cpp)
target_link_libraries(winnow_prefill PRIVATE winnow::winnow winnow_flags winnow_oracle winnow_example_options)

if(WINNOW_BUILD_TESTS)
  add_test(NAME example_prefill COMMAND winnow_prefill --batch 3 --tokens 30 --context 300 --topk 8 --layers 2)
endif()
