winnow_add_test(sampling
  cases.cpp rows.cpp ../frequency/cases.cpp
  arguments.cpp large.cpp large_batches.cpp logits.cpp planners.cpp probs.cpp properties.cpp random.cpp streams.cpp)
target_compile_options(sampling_tests PRIVATE -fopenmp-simd)  # planners.cpp includes the kernels.
