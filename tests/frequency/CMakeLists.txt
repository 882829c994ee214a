winnow_add_test(frequency cases.cpp penalties.cpp properties.cpp tables.cpp update.cpp)
