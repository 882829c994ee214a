# Model-sized inputs for perf/ and examples/, made on the default execution space, with spot checks by the oracle.
add_library(winnow_synthetic STATIC cache.cpp indexer.cpp layer.cpp)
set_target_properties(winnow_synthetic PROPERTIES UNITY_BUILD ON)
target_link_libraries(winnow_synthetic PUBLIC winnow winnow_flags winnow_oracle)
