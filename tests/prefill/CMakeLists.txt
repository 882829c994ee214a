winnow_add_test(prefill
  problems.cpp runner.cpp
  append.cpp arguments.cpp attention.cpp gather.cpp large.cpp plan.cpp properties.cpp)
