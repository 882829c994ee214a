winnow_add_test(selection
  problems.cpp runner.cpp checks.cpp
  arguments.cpp caches.cpp mxfp4.cpp planners.cpp properties.cpp scores.cpp top_k.cpp)
