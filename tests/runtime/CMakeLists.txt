muster_ranks_test(runtime_test
  SOURCES checkpoint_test.cpp data_loader_test.cpp device_test.cpp engine_test.cpp parallel_test.cpp sync_batch_norm_test.cpp
  WORLDS 1-auto 2-shm 3-shm 3-gloo)

muster_test(order_test SOURCES order_test.cpp)
target_include_directories(order_test PRIVATE "${PROJECT_SOURCE_DIR}/runtime/include")
