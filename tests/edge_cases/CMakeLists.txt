winnow_add_test(edge_cases
  devices.cpp element_types.cpp large_batches.cpp lifetimes.cpp mask_layouts.cpp non_finite.cpp overlap.cpp tails.cpp
  threads.cpp token_ids.cpp)

find_package(Threads REQUIRED)
target_link_libraries(edge_cases_tests PUBLIC Threads::Threads)
