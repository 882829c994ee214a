winnow_add_test(mla
  problems.cpp runner.cpp checks.cpp
  arguments.cpp attention.cpp cache.cpp decode.cpp expanded_heads.cpp fp8_products.cpp graphs.cpp indices.cpp
  merge.cpp properties.cpp shared_keys.cpp splits.cpp)
set_tests_properties(mla PROPERTIES COST 100)  # The longest test starts first.
