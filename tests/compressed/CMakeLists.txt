winnow_add_test(compressed caches.cpp arguments.cpp attention.cpp compression.cpp formats.cpp)
